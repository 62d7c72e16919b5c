"""Collects garbage in short pauses.

Python goes by how many more objects there are, and links only replace theirs. With 10,000 of them,
what had gathered by then took 0.2 s to look through, and each needless full collection 2 s.
"""

import asyncio
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_YOUNG_OBJECTS = 10_000  # A batch of rows is gone again before that many are made.
_NEVER = 2**31 - 1
_LOOK_SECONDS = 5.0
_YOUNG_ROUNDS = 20
_LARGE_BLOCKS = 2_000_000  # Over a thousand links.
_LITTLE, _MUCH = 1.02, 1.25
_SHARE_OF_TIME = 0.002


@contextmanager
def loading() -> Iterator[None]:
    """Loading allocates much and frees little, so collecting meanwhile only slows the start."""
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()


def is_full_one_due(growth: float, *, seconds_since: float, last_pause: float) -> bool:
    """`growth` is the heap's size, where the least since the last full collection is 1."""
    return growth >= _MUCH or (growth >= _LITTLE and last_pause <= _SHARE_OF_TIME * seconds_since)


async def _look_after_the_young(*, is_large: bool) -> None:
    """Each round makes old what the calls of that moment hold, so a small heap is spared them."""
    if not is_large:
        await asyncio.sleep(_LOOK_SECONDS)
        return
    for _ in range(_YOUNG_ROUNDS):
        await asyncio.sleep(_LOOK_SECONDS / _YOUNG_ROUNDS)
        gc.collect(1)


async def collect() -> NoReturn:
    usual = gc.get_threshold()
    gc.set_threshold(*usual[:2], _NEVER)
    least, ended_at, pause = sys.getallocatedblocks(), time.monotonic(), 0.0
    try:
        while True:
            await _look_after_the_young(is_large=least >= _LARGE_BLOCKS)
            blocks, moment = sys.getallocatedblocks(), time.monotonic()
            least = min(least, blocks)
            # Without Python's own allocator nothing is counted, and only the time decides.
            growth = blocks / least if least else _LITTLE
            if is_full_one_due(growth, seconds_since=moment - ended_at, last_pause=pause):
                gc.collect()
                least, ended_at = sys.getallocatedblocks(), time.monotonic()
                pause = ended_at - moment
    finally:
        gc.set_threshold(*usual)
