"""Reads the files of an upload, and remembers their hashes between commands."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from skybus._errors import from_os_error
from skybus._scan import UNREADABLE_HINT, Found

BLOCK_BYTES = 1024 * 1024
# File times are coarse. A file this new could change again and keep them, so it is not cached.
SETTLE_NANOSECONDS = 2 * 10**9
FORGET_AFTER_SECONDS = 30 * 24 * 3600


class FileChanged(Exception):
    """The file is no longer what the scan saw."""


def read_blocks(file: Found) -> Iterator[bytes]:
    """Stops at the size that the scan saw, so a log that is still growing does no harm."""
    left = file.status.st_size
    try:
        with open(file.source, "rb", buffering=0) as stream:
            while left and (block := stream.read(min(left, BLOCK_BYTES))):
                left -= len(block)
                yield block
    except FileNotFoundError:
        raise FileChanged(file.source) from None
    except OSError as error:
        error.filename = file.source
        raise from_os_error(error, "read", UNREADABLE_HINT) from None
    if left:
        raise FileChanged(file.source)


class HashCache:
    """One file for each uploaded path. If it is lost or damaged, files are just read again."""

    def __init__(self, cache: Path, root: str) -> None:
        self._path = cache / "hashes" / hashlib.sha256(os.fsencode(root)).hexdigest()
        self._settled_before = time.time_ns() - SETTLE_NANOSECONDS
        self._known: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes()))

    def digest(self, file: Found) -> str:
        status = file.status
        key = (
            f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} "
            + file.path
        )
        digest = self._known.get(key)
        if digest is None:
            hasher = hashlib.sha256()
            for block in read_blocks(file):
                hasher.update(block)
            digest = hasher.hexdigest()
        if status.st_ctime_ns < self._settled_before:
            self._used[key] = digest
        return digest

    def save(self) -> None:
        if self._used == self._known:
            return
        draft = self._path.with_suffix(f".{os.urandom(4).hex()}")
        with suppress(OSError):
            for folder in reversed(self._path.parents[:3]):
                folder.mkdir(mode=0o700, exist_ok=True)
            draft.write_text(json.dumps(self._used))
            draft.replace(self._path)
            for other in self._path.parent.iterdir():
                if other.stat().st_mtime < time.time() - FORGET_AFTER_SECONDS:
                    other.unlink()

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()
