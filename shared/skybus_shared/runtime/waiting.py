"""Waiting to be woken, and going on after a failure."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sized
from contextlib import suppress
from typing import NoReturn, TypeVar

from skybus_shared.runtime.bus import BUS_ERRORS
from skybus_shared.runtime.database import is_outage

log = logging.getLogger(__name__)
Result = TypeVar("Result")


async def woken(event: asyncio.Event, within: float | None) -> bool:
    """Waits for the event or the time, and clears the event. Read state only after this."""
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


class Pace:
    """Makes a busy loop take its work in batches, and leaves a quiet one as quick as it was.

    A transaction costs about the same for one item as for ten.
    """

    def __init__(self, *, per_second: float = 12, burst: int = 12) -> None:
        self._interval = 1 / per_second
        self._credit = burst * self._interval
        self._free_at = 0.0
        self._idle_pauses = 0
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        """Someone is known to be waiting: the pause ends, or the next is left out."""
        self._hurried.set()

    async def turn(self, waiting: Sized) -> None:
        """If pauses bring no more work, someone is waiting on this, and they stop."""
        moment = time.monotonic()
        self._free_at = max(self._free_at, moment - self._credit) + self._interval
        before = len(waiting)
        if self._free_at <= moment:
            self._hurried.clear()
        elif await woken(self._hurried, self._free_at - moment):
            self._free_at = time.monotonic()
        else:
            self._idle_pauses = self._idle_pauses + 1 if len(waiting) == before else 0
            if self._idle_pauses == 2:
                self._free_at, self._idle_pauses = 0, 0


def backoff(failures: int, *, longest: float) -> float:
    return float(min(0.1 * 2 ** min(failures, 20), longest))


def _pause_for(outage: Exception) -> float:
    """An election in NATS takes up to nine seconds, and little may be added to that."""
    return 0.2 if isinstance(outage, BUS_ERRORS) else 1


async def forever(name: str, step: Callable[[], Awaitable[None]]) -> NoReturn:
    """Repeats a step, which does its own waiting. A run of failures is logged once."""
    failures = 0
    while True:
        try:
            await step()
            failures = 0
        except Exception as error:
            expected = is_outage(error) or isinstance(error, BUS_ERRORS)
            if not failures:
                log.warning("%s failed and will be retried: %r", name, error, exc_info=not expected)
            await asyncio.sleep(backoff(failures, longest=_pause_for(error) if expected else 10))
            failures += 1


async def through_outages(step: Callable[[], Awaitable[Result]]) -> Result:
    """Repeats a step for as long as Postgres or NATS is what makes it fail."""
    failures = 0
    while True:
        try:
            return await step()
        except Exception as error:
            if not (is_outage(error) or isinstance(error, BUS_ERRORS)):
                raise
            await asyncio.sleep(backoff(failures, longest=_pause_for(error)))
            failures += 1
