"""The moment of a job's work that a checkpoint stands for. Deadlines are planned by it."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from skybus_agent.files import sha256
from skybus_agent.snapshots import Snapshot
from skybus_shared.manifest import Entry

_LARGEST_LOG_BYTES = 10**8
_CHUNK = 2**20


class Dating:
    """A file that only grows may be a log beside a far older checkpoint, so it does not count."""

    def __init__(self) -> None:
        self._logs: set[str] = set()
        self._moment = time.time()

    def moment_of(self, snapshot: Snapshot, before: dict[str, Entry]) -> float:
        files = {name: item for name, item in snapshot.tree.items() if item.kind == "file"}
        for name in files.keys() & before.keys():
            now, then = snapshot.entries[name], before[name]
            if now.size > then.size and _starts_with(files[name].source, then):
                self._logs.add(name)
            elif now.digest != then.digest:
                self._logs.discard(name)
        written = [item.modified_ns / 1e9 for name, item in files.items() if name not in self._logs]
        self._moment = max(min(max(written, default=self._moment), time.time()), 0)
        return self._moment


def _starts_with(path: str, earlier: Entry) -> bool:
    if not 0 < earlier.size <= _LARGEST_LOG_BYTES:
        return False
    digest, left = sha256(), earlier.size
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        while chunk := file.read(min(left, _CHUNK)):
            digest.update(chunk)
            left -= len(chunk)
    return digest.hexdigest() == earlier.digest
