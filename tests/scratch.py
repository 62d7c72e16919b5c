"""Folders for servers, in memory where there is room.

Postgres and NATS sync at every step, which on a disk takes much of a test's time. Tests kill
processes and never the machine, so a sync is the same to them in either place.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 6 * 2**30


def has_room():
    if not os.access(_MEMORY, os.W_OK):
        return False
    found = os.statvfs(_MEMORY)
    return found.f_bavail * found.f_frsize > _ROOM_BYTES and not found.f_flag & os.ST_NOEXEC


@contextmanager
def in_memory(keep_logs_in):
    """Gives a folder, which is removed but for its logs."""
    with tempfile.TemporaryDirectory(prefix="skybus-tests-", dir=_MEMORY) as name:
        try:
            yield Path(name)
        finally:
            for log in Path(name).glob("*/*.log"):
                copy = keep_logs_in / log.relative_to(name)
                copy.parent.mkdir(exist_ok=True)
                shutil.copy(log, copy)
