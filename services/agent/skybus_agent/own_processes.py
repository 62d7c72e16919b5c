"""What a node's own processes use, on a host that others use too."""

from __future__ import annotations

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from skybus_agent import containers
from skybus_shared.link.leftovers import Family

TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MARK = re.compile(rb"^Max file locks +(\d+) ", re.MULTILINE)  # Unlike prlimit, also for root's.
_LOOKS = 2  # At a stranger. The first may have come just before it was marked.


class Use(NamedTuple):
    started: str
    parent: int
    ticks: int
    reaped_ticks: int  # Of the children that it has waited for, and theirs.
    pages: int


def ticks_between(before: dict[int, Use], after: dict[int, Use]) -> int:
    """A process that ends hands all its time to its parent, though we have counted most of it."""
    same = {
        pid for pid, use in before.items() if pid in after and after[pid].started == use.started
    }
    counted: Counter[int] = Counter()
    for pid in before.keys() - same:
        heir, passed = before[pid].parent, {pid}
        while heir in before and heir not in same and heir not in passed:
            passed.add(heir)
            heir = before[heir].parent
        counted[heir] += before[pid].ticks + before[pid].reaped_ticks
    total = 0
    for pid, use in after.items():
        if pid in same:
            total += use.ticks - before[pid].ticks
            total += max(use.reaped_ticks - before[pid].reaped_ticks - counted[pid], 0)
        else:
            total += use.ticks + use.reaped_ticks
    return total


class OwnProcesses:
    """Strangers are remembered, so a reading costs little more than a listing of /proc."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._own: dict[int, Use] = {}
        self._looks: dict[tuple[int, int], int] = {}  # By pid and inode: pids are used again.
        self._ticks = 0

    def read(self) -> tuple[float, int]:
        """CPU seconds so far, and resident bytes."""
        own = self._find()
        self._ticks += ticks_between(self._own, own)
        self._own = own
        return self._ticks / TICKS_A_SECOND, _PAGE_BYTES * sum(use.pages for use in own.values())

    def _find(self) -> dict[int, Use]:
        with os.scandir("/proc") as entries:
            present = [(int(each.name), each.inode()) for each in entries if each.name.isdigit()]
        looks = {key: self._looks.get(key, 0) for key in present}
        uses = {key[0]: use for key in present if looks[key] < _LOOKS and (use := _use_of(key[0]))}
        known = {(pid, use.started) for pid, use in self._own.items()}
        roots, marks = self._on_record()
        own = {}
        for pid, use in sorted(
            uses.items(), key=lambda item: int(item[1].started)
        ):  # Parents first.
            identity = pid, use.started
            if identity in known or identity in roots or use.parent in own or _mark(pid) in marks:
                own[pid] = use
        self._looks = {key: count + 1 for key, count in looks.items() if key[0] not in own}
        return own

    def _on_record(self) -> tuple[set[tuple[int, str]], set[int]]:
        roots: set[tuple[int, str]] = set()
        marks: set[int] = set()
        for family in Family.recorded(self._home):
            roots |= family.roots
            marks.update([family.mark] if family.mark else [])
            with suppress(ValueError):  # The agent's own family starts nothing in a container.
                marks.update(containers.marks_of(family.name))
        return roots, marks


def _use_of(pid: int) -> Use | None:
    if len(field := _read(pid, "stat").rpartition(b")")[2].split()) < 22:
        return None
    user, system, reaped_user, reaped_system = map(int, field[11:15])
    ticks = user + system, reaped_user + reaped_system
    return Use(field[19].decode(), int(field[1]), *ticks, int(field[21]))


def _mark(pid: int) -> int | None:
    found = _MARK.search(_read(pid, "limits"))
    return int(found[1]) if found else None


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read(4096)
    return b""
