"""What the forwarder needs of an outside store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from skybus_logs.forwarding.lines import Line, Tags


class Undelivered(Exception):
    """The lines are sent again later. Its words are logged, so they hold no secret."""

    def __init__(self, why: str, *, wait: float = 0) -> None:
        super().__init__(why)
        self.wait = wait  # How many seconds the store asked for.


class Target(Protocol):
    """Making one and calling it both block. Several threads call it at once."""

    def send(self, tags: Tags, lines: Sequence[Line]) -> int:
        """Lines of one log. Returns how many the store rejected for good."""


@dataclass(frozen=True)
class Unusable:
    """Stands for a store that lacks a setting or credentials, and fails as one that is down."""

    why: str

    def send(self, tags: Tags, lines: Sequence[Line]) -> int:
        raise Undelivered(self.why)
