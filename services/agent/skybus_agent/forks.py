"""Forked children, which start far faster than a new interpreter and share its memory.

The agent has no threads, which is what makes this safe.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import Callable, Container

try:
    import ctypes
except ImportError:  # Some minimal Pythons are built without it.
    LIBC = None
else:
    LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = [number for number in range(1, 32) if number not in (signal.SIGKILL, signal.SIGSTOP)]


def fork(body: Callable[[], int], keep: Container[int] = ()) -> int:
    """Runs `body` in a new session, with default signals and only the descriptors to keep."""
    # The wrappers in `signal` would turn each result into an enum, which takes as long as the fork.
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _be_child(body, keep)
        return pid
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_child(body: Callable[[], int], keep: Container[int]) -> None:
    status = 1
    try:
        gc.freeze()  # Collecting the parent's objects would close descriptors that are now ours.
        os.setsid()
        signal.set_wakeup_fd(-1)
        for descriptor in open_descriptors():
            if descriptor not in keep:
                os.close(descriptor)
        for number in _SIGNALS:
            _signal.signal(number, _signal.SIG_DFL)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        _signal.pthread_sigmask(signal.SIG_SETMASK, [])
        status = body()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def open_descriptors() -> list[int]:
    """All but the three standard ones."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd" if LIBC else "/dev/fd")):
        with suppress(OSError):  # One of them was the listing's own.
            os.get_inheritable(descriptor)
            found.append(descriptor)
    return [descriptor for descriptor in found if descriptor > 2]


def set_title(title: str) -> None:
    """Keeps us clear of the `pkill python` that training scripts like to start with."""
    if LIBC:
        LIBC.prctl(_PR_SET_NAME, title.encode(), 0, 0, 0)


def adopt_orphans(*, adopt: bool = True) -> None:
    if LIBC:
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)
