"""What is sent, and how sending fails, as plain values."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Notice:
    """An alert, as it is sent."""

    id: str
    condition: str
    summary: str
    owner: str
    workspace: str
    raised_at: datetime
    event: str | None  # JSON. Only a webhook's has it.


@dataclass(frozen=True)
class Letter:
    """A message. Its id and its alerts are the same at every try."""

    id: str
    created_at: datetime
    notices: list[Notice]
    tries: int = 0
    reached: Collection[str] = ()  # The addresses that have it already.


class Undelivered(Exception):
    """Its text is stored, logged and shown, so it holds no secret."""


class Unreachable(Undelivered):
    """No other message would fare better, so all of the destination's wait."""

    def __init__(self, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class Rejected(Undelivered):
    """The fault may be this message's own, so others go ahead of it."""

    def __init__(self, why: str, reached: Collection[str] = ()) -> None:
        super().__init__(why)
        self.reached = reached
