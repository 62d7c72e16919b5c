"""Waiting on a condition, with a limit that only a broken run reaches."""

import asyncio
import inspect
import time

import psutil

LIMIT_SECONDS = 60


def until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + LIMIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        time.sleep(0.03)
    return value


async def eventually(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
