"""Finding something for a fault to bite, and signalling it."""

import signal
import time
from contextlib import suppress

import psutil

from skybus_shared.link.leftovers import Family
from tests.waiting import alive

HUNT_SECONDS = 6  # How much longer a fault waits for something to bite.


def moments(seconds):
    ends_at = time.monotonic() + seconds
    yield
    while time.monotonic() < ends_at:
        time.sleep(0.1)
        yield


def hunt(look, seconds=HUNT_SECONDS):
    return next(filter(None, (look() for _ in moments(seconds))), None)


def send(processes, number):
    """Says whether any got it."""
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached


def freeze(processes, seconds):
    try:
        is_frozen = send(processes, signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        send(processes, signal.SIGCONT)
    return is_frozen


def founder(home, family):
    """As a list: the first process of one of a node's families, if it lives."""
    with suppress(psutil.NoSuchProcess, OSError):
        for pid, _ in sorted(Family(home, family).roots, key=lambda root: int(root[1]))[:1]:
            process = psutil.Process(pid)
            if alive(pid) and process.cwd().startswith(str(home)):  # Its id may be another's now.
                return [process]
    return []
