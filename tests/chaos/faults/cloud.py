"""Faults of the simulated cloud."""

import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress

from skybus_shared.contracts.base import Refusal
from tests.chaos.evidence import Run
from tests.chaos.faults.hunting import HUNT_SECONDS, founder, hunt
from tests.chaos.work import LONG_MANAGED_JOB


class CloudFaults:
    def __init__(self, bus, records):
        self._bus, self._records = bus, records
        self._machines = bus.home.providers / "sim/machines"
        self._turns = defaultdict(threading.Lock)

    def cloud(self, blow, _):
        with self._turns["cloud", blow.target]:
            before = self._times_struck(blow.target)
            self._bus.set_cloud_fault(blow.target, on=True)
            try:
                time.sleep(blow.seconds)
                return hunt(lambda: self._times_struck(blow.target) > before and blow.target)
            finally:
                self._bus.set_cloud_fault(blow.target, on=False)

    def preempt_any(self, blow, dice):
        def take():
            spot = [m.id for m in self._bus.machines() if m.use_spot and not m.reclaim_at]
            return spot and self._take(dice.choice(spot), dice.choice([0, 0, blow.seconds]))

        return hunt(take)

    def preempt_warned(self, blow, _):
        """The notice runs out only once the next machine is up, so that both could be at work."""

        def warn():
            runs = filter(None, map(Run.read, self._records.glob(f"{LONG_MANAGED_JOB}*")))
            latest = max(runs, key=lambda run: run.began, default=None)
            return latest and latest.last_seen > time.time() - 1 and self._take(latest.machine, 60)

        def is_replaced():
            machines = [m for m in self._bus.machines() if m.name.startswith(LONG_MANAGED_JOB)]
            linked = [m for m in machines if founder(self._machines / m.id / "home", "agent")]
            return len({each.name for each in linked}) > 1

        with self._turns["warned"]:
            if machine := hunt(warn):
                hunt(is_replaced, 2 * HUNT_SECONDS)
                time.sleep(1 + blow.seconds / 2)
                self._take(machine, 0)
        return machine

    def _take(self, machine, notice):
        with suppress(Refusal, OSError):  # It has just gone, or has no room for the notice.
            self._bus.simulate(lambda sim: sim.preempt([machine], notice))
            return machine

    def _times_struck(self, fault):
        books = self._bus.home.providers / "sim/cloud.sqlite"
        with closing(sqlite3.connect(books, timeout=60)) as db:
            return sum(n for [n] in db.execute("SELECT count FROM rolls WHERE fault = ?", [fault]))
