"""Runs the pumps of a two-way stream, which is over when any of them is."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def until_one_ends(*pumps: Coroutine[Any, Any, None]) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(pump) for pump in pumps]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
