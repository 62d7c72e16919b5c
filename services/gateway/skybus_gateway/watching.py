"""Holds an answer back until there is news."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.waiting import woken

Found = TypeVar("Found")

_LOOK_AGAIN_SECONDS = 1  # In case a signal was lost.


async def awaited(
    bus: Bus,
    signal: tuple[str, str],
    read: Callable[[], Awaitable[Found]],
    is_news: Callable[[Found], bool],
    seconds: float,
) -> Found:
    """Reads anew at each signal. When the time is up, it returns what there is."""
    if not seconds:
        return await read()
    until = time.monotonic() + seconds
    async with bus.watching(*signal) as changed:
        while not is_news(found := await read()) and (left := until - time.monotonic()) > 0:
            await woken(changed, min(left, _LOOK_AGAIN_SECONDS))
    return found
