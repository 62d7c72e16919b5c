"""How a standalone server tells commands where it is.

The supervisor keeps the record's file locked. The kernel drops that lock however the supervisor
ends, so a record is never mistaken for a live one after a kill or a reboot.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import IO, NamedTuple

from skybus_shared.home import Home, open_private


class Options(NamedTuple):
    """None leaves the choice to the server."""

    separate: bool | None = None
    host: str | None = None
    port: int | None = None


class Record(NamedTuple):
    endpoint: str
    pids: dict[str, int]
    asked: Options
    chosen: Options
    install: str


def this_install() -> str:
    """Differs after an upgrade or a reinstall, which rewrites this file."""
    return f"{os.path.realpath(__file__)}@{os.stat(__file__).st_mtime_ns}"


def publish(home: Home, record: Record) -> IO[str]:
    """The record is live until the returned file is closed."""
    draft = home.run / "server.json.new"
    file = open(draft, "w", opener=open_private)  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_EX)
    json.dump(record._asdict(), file)
    file.flush()
    draft.replace(_path(home))
    return file


def remove(home: Home) -> None:
    _path(home).unlink(missing_ok=True)


def live(home: Home) -> Record | None:
    record, locked = _read(home)
    return record if locked else None


def left_by_crash(home: Home) -> Record | None:
    record, locked = _read(home)
    return None if locked else record


def _read(home: Home) -> tuple[Record | None, bool]:
    try:
        while True:
            with open(_path(home), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return _parse(file), True
                # Otherwise a newer record took its place just now.
                if os.path.samestat(os.fstat(file.fileno()), os.stat(_path(home))):
                    return _parse(file), False
    except (FileNotFoundError, NotADirectoryError):
        return None, False


def _parse(file: IO[bytes]) -> Record | None:
    try:
        saved = json.load(file)
        asked, chosen = Options(*saved["asked"]), Options(*saved["chosen"])
        return Record(saved["endpoint"], saved["pids"], asked, chosen, saved["install"])
    except (ValueError, KeyError, TypeError):  # A power cut can leave anything.
        return None


def _path(home: Home) -> Path:
    return home.run / "server.json"
