"""A busy loop's pauses, and what cuts them short."""

import asyncio

from skybus_shared.runtime.waiting import Pace


def hourly():
    return Pace(per_second=1 / 3600, burst=0)


async def test_a_pause_ends_once_someone_is_known_to_wait():
    pace = hourly()
    pausing = asyncio.create_task(pace.turn([]))
    await asyncio.sleep(0)
    assert not pausing.done()
    pace.hurry()
    await asyncio.wait_for(pausing, 30)


async def test_a_hurry_spares_one_pause_and_no_more():
    pace = hourly()
    pace.hurry()
    await asyncio.wait_for(pace.turn([]), 30)
    pausing = asyncio.create_task(pace.turn([]))
    await asyncio.sleep(0)
    assert not pausing.done()
    pausing.cancel()
