"""The files, streams and words of the two commands. Standard output may be the backup itself."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import asyncpg
from sqlalchemy.exc import DBAPIError

from skybus_shared.home import Home
from skybus_shared.runtime.bus import BUS_ERRORS, BusError
from skybus_shared.runtime.settings import SettingError
from skybus_shared.runtime.topology import TopologyError
from skybus_standalone.backups import archive, backing_up, loading, restoring, site
from skybus_standalone.backups.archive import BackupError
from skybus_standalone.program import CannotStart

STREAM = "-"
_EXPECTED = (
    *(BackupError, SettingError, CannotStart, TopologyError, BusError, OSError, *BUS_ERRORS),
    *(asyncpg.PostgresError, asyncpg.InterfaceError, DBAPIError),
)


def backup(home: Home, target: str, *, objects: bool, keys: bool) -> int:
    def run() -> list[str]:
        with _written(target) as file, site.reach(home, to_restore=False) as reached:
            return asyncio.run(backing_up.back_up(reached, file, objects=objects, keys=keys))

    return _told("No backup was made.", run)


def restore(home: Home, source: str, *, replace: bool, check: bool) -> int:
    def run() -> list[str]:
        with _read(source) as file:
            loading.require_known(manifest := archive.verify(file))
            if check:
                made = f"{manifest.created_at:%F %T} UTC, from Skybus {manifest.release}"
                return [f"The backup of {made}, is whole, and this release can restore it."]
            with site.reach(home, to_restore=True) as reached:
                return asyncio.run(restoring.restore(reached, file, manifest, replace=replace))

    return _told("It cannot be restored." if check else "It was not restored.", run)


def _told(failure: str, run: Callable[[], list[str]]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        print(*run(), sep="\n", file=sys.stderr)
    except KeyboardInterrupt:
        print(f"Interrupted. {failure}", file=sys.stderr)
        return 130
    except _EXPECTED as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        # Postgres's later lines quote the row.
        words = str(cause).partition("\nDETAIL")[0] or type(cause).__name__
        print(f"Error: {words}\n{failure}", file=sys.stderr)
        return 1
    return 0


@contextmanager
def _written(target: str) -> Iterator[IO[bytes]]:
    """A file is private, and gets its name only once it is whole."""
    if target == STREAM:
        if sys.stdout.isatty():
            raise BackupError("Standard output is a terminal. Redirect it, and use no TTY.")
        yield sys.stdout.buffer
        return
    path = Path(target)
    if path.exists():
        raise BackupError(f"{path} exists. Name a new file.")
    if not path.parent.is_dir():
        raise BackupError(f"There is no folder {path.parent}.")
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".skybus-", delete=False) as file:
        try:
            yield file
            os.fsync(file)
            os.replace(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


@contextmanager
def _read(source: str) -> Iterator[IO[bytes]]:
    """A pipe is copied first, since nothing may change before all of it has been checked."""
    if source == STREAM and sys.stdin.isatty():
        raise BackupError("Standard input is a terminal. Redirect it, and use no TTY.")
    with sys.stdin.buffer if source == STREAM else open(source, "rb") as given:
        if given.seekable():
            yield given
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(given, copy)
            yield copy
