"""When garbage is collected."""

import asyncio
import gc
import sys
import weakref

import pytest

from skybus_standalone import garbage
from tests.waiting import eventually

# The heap's growth, the seconds since the last full collection and in it, and the verdict.
CASES = {
    "a steady heap, however long": (1.01, 10**6, 0.05, False),
    "a small heap that has grown a little": (1.03, 30, 0.05, True),
    "a large one, so soon": (1.03, 30, 2, False),
    "a large one, much later": (1.03, 1200, 2, True),
    "one that has grown much": (1.3, 5, 2, True),
}


@pytest.mark.parametrize(("growth", "since", "pause", "is_due"), CASES.values(), ids=list(CASES))
def test_when_all_is_looked_through(growth, since, pause, is_due):
    assert garbage.is_full_one_due(growth, seconds_since=since, last_pause=pause) is is_due


class Knot:
    def __init__(self, size):
        self.itself, self.load = self, [str(number) for number in range(size)]


@pytest.mark.parametrize("large_from", [0, 10**12])
async def test_old_garbage_goes_once_the_heap_has_grown(monkeypatch, large_from):
    monkeypatch.setattr(garbage, "_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(garbage, "_LARGE_BLOCKS", large_from)
    usual, collecting = gc.get_threshold(), asyncio.create_task(garbage.collect())
    await asyncio.sleep(0)
    knot = Knot(sys.getallocatedblocks() // 10)
    gc.collect(1)  # It is now old.
    left = weakref.ref(knot)
    del knot
    assert left()
    await eventually(lambda: left() is None)
    collecting.cancel()
    await asyncio.wait([collecting])
    assert gc.get_threshold() == usual
