"""Waiting on a condition, with a limit that only a broken run reaches."""

import asyncio
import inspect
import time

import psutil

LIMIT_SECONDS = 60


def until(condition):
    """Returns the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        time.sleep(_pause(began, condition))
    return value


async def eventually(condition):
    began = time.monotonic()
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        await asyncio.sleep(_pause(began, condition))


def _pause(began, condition):
    """A long wait asks less often, which leaves the cores to what it waits for."""
    waited = time.monotonic() - began
    assert waited < LIMIT_SECONDS, f"never came true: {inspect.getsource(condition)}"
    return min(max(waited / 4, 0.025), 0.25)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
