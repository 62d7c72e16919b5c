"""Waiting to be woken, and going on after a failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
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


def backoff(failures: int, *, longest: float) -> float:
    return float(min(0.1 * 2 ** min(failures, 20), longest))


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
            await asyncio.sleep(backoff(failures, longest=1 if expected else 10))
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
            await asyncio.sleep(backoff(failures, longest=1))
            failures += 1
