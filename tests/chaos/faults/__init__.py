"""The faults. Each lasts its blow's seconds, heals, and returns what it bit, or None."""

import random

from tests.chaos.faults.cloud import CloudFaults
from tests.chaos.faults.nodes import NodeFaults
from tests.chaos.faults.server import ServerFaults


class Faults:
    def __init__(self, bus, records):
        self._groups = ServerFaults(bus), NodeFaults(bus), CloudFaults(bus, records)

    def strike(self, blow):
        """By the method ACTION_TARGET, or else ACTION."""
        names = f"{blow.action}_{blow.target}", blow.action
        fault = next(getattr(g, name) for name in names for g in self._groups if hasattr(g, name))
        return fault(blow, random.Random(blow.seed))
