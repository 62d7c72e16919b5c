"""Finds the files that processes have open for writing, by inode."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Container, Iterable, Iterator, NamedTuple

from skybus_agent.files import look
from skybus_shared.link import processes
from skybus_shared.link.processes import Process

_STOP_SECONDS = 0.5
_SHARED_MAPPING = re.compile(rb" .w.s \S+ \S+ (\d+) +(/.*)")
# Our own processes. Their long lists of mappings are most of a look's cost on a shared host.
_NEVER_MAP = {b"skybus-%b\n" % name for name in (b"agent", b"runner", b"saver", b"warden")}


class Hold(NamedTuple):
    pid: int
    inode: int
    is_log: bool  # Appended to, or a process's standard output or error.
    device: int | None  # Not known of a mapping: layered file systems show another one there.
    name: str  # Of a mapping.
    signature: list[int] | None


class Cut(NamedTuple):
    """A file whose writer was signalled. It is unfinished for as long as it looks like this."""

    inode: int
    is_log: bool
    signature: list[int] | None  # None: however it looks.


def everyone() -> list[int]:
    return (
        [int(name) for name in os.listdir("/proc") if name.isdigit()] if processes.HAS_PROC else []
    )


def marked(marks: Container[int | None]) -> list[int]:
    return [pid for pid in everyone() if processes.mark_of(Process(pid, "", 0, 0)) in marks]


def holds(pids: Iterable[int], inodes: Container[int] | None = None) -> list[Hold]:
    found: list[Hold] = []
    for pid in pids:
        with suppress(OSError):
            found += [*_descriptors(pid, inodes), *_mappings(pid, inodes)]
    return found


def cuts(stopped: list[Process], number: int) -> list[Cut]:
    """What this signal is about to interrupt. A process that handles it may yet finish a file."""
    pids = [process.pid for process in stopped]
    deadline = time.monotonic() + _STOP_SECONDS
    # SIGSTOP lets a write that has begun run to its end.
    while (moving := {hold.pid for hold in holds(pids) if not _is_stopped(hold.pid)}) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.002)
    handling = {process.pid for process in stopped if process.catches(number)}
    return [
        Cut(hold.inode, hold.is_log, None if hold.pid in moving else hold.signature)
        for hold in holds(pids)
        if hold.signature or hold.pid not in handling
    ]


def _descriptors(pid: int, inodes: Container[int] | None) -> Iterator[Hold]:
    for name in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{name}"
        with suppress(OSError):
            if not os.lstat(path).st_mode & stat.S_IWUSR:  # The link shows how it was opened.
                continue
            file = os.stat(path)
            if stat.S_ISREG(file.st_mode) and (inodes is None or file.st_ino in inodes):
                flags = re.search(r"flags:\s*(\d+)", Path(f"/proc/{pid}/fdinfo/{name}").read_text())
                is_log = name in ("1", "2") or bool(flags and int(flags[1], 8) & os.O_APPEND)
                yield Hold(pid, file.st_ino, is_log, file.st_dev, "", look(file))


def _mappings(pid: int, inodes: Container[int] | None) -> Iterator[Hold]:
    if _read(pid, "comm") in _NEVER_MAP:
        return
    for inode, path in _SHARED_MAPPING.findall(_read(pid, "maps")):
        if not path.endswith(b" (deleted)") and (inodes is None or int(inode) in inodes):
            yield Hold(pid, int(inode), False, None, os.fsdecode(os.path.basename(path)), None)


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()


def _is_stopped(pid: int) -> bool:
    with suppress(OSError):
        threads = Path(f"/proc/{pid}/task").iterdir()
        states = [(thread / "stat").read_bytes().rpartition(b") ")[2][:1] for thread in threads]
        return all(state in b"TtZX" for state in states)
    return True
