"""Watches a checkpoint folder for a moment at which it can be saved."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Collection

from skybus_agent import snapshots, writers
from skybus_agent.snapshots import Item, Tree
from skybus_agent.writers import Cut, Hold
from skybus_shared.link import processes

QUIET_SECONDS = 1.0
BLIND_QUIET_SECONDS = 5.0
TICK_SECONDS = 0.02  # A write after this long gets a new timestamp.
_LOG_SECONDS = 1  # `echo 7 >step` has its file as standard output too, but not for so long.
_GAP_MEMORY_SECONDS = 3
_EVERYONE_SECONDS = 0.5


def quiet_needed(
    *, restless_for: float, longest_gap: float, interval: float, notice: float | None, blind: bool
) -> float:
    """A folder that never rests is taken in the longer of the pauses that it does make."""
    quiet = BLIND_QUIET_SECONDS if blind else QUIET_SECONDS
    patience = min(max(interval, 2), 30)
    if notice is not None:
        patience = min(patience, notice / 4)
        quiet = min(quiet, max(notice / 4, QUIET_SECONDS if blind else 0))
    if restless_for > patience and not blind:
        quiet = min(quiet, longest_gap / 2)
    return max(quiet, TICK_SECONDS)


class Watch:
    def __init__(self, folder: Path, marks: Collection[int | None]) -> None:
        self.tree: Tree = {}  # Without the logs.
        self.logs: Tree = {}
        self.unfinished: list[str] = []
        self.cuts: list[Cut] = []
        self.looked_at = self.quiet_since = self.unsettled_since = self.free_at = time.monotonic()
        self.restless_for = 0.0  # Since it last rested, less the time that long writes took.
        self._folder, self._marks = folder, marks
        self._found: Tree = {}
        self._holds: list[Hold] = []
        self._log_since: dict[str, float] = {}
        self._gaps: list[tuple[float, float]] = []  # When each ended, and its length.
        self._asked_everyone_at = 0.0

    @property
    def quiet_for(self) -> float:
        """How long it has been seen to stay the same, with no writer."""
        return self.looked_at - self.quiet_since

    @property
    def longest_gap(self) -> float:
        return max((length for _, length in self._gaps), default=0)

    @property
    def is_blind(self) -> bool:
        """Another user's open files are hidden from us."""
        owners = {item.owner for item in self._found.values() if item.kind == "file"}
        return not processes.HAS_PROC or (os.geteuid() != 0 and bool(owners - {os.geteuid()}))

    def look(self, *, closely: bool = False) -> None:
        """A close look also asks processes that are not the job's, which takes longer."""
        found = snapshots.scan(self._folder)
        now = time.monotonic()
        files = {name: item for name, item in found.items() if item.kind == "file"}
        is_time = closely and now - self._asked_everyone_at > _EVERYONE_SECONDS
        if is_time or found != self._found or self._holds:
            known = {hold.pid for hold in self._holds}
            pids = writers.everyone() if is_time else {*writers.marked(self._marks), *known}
            self._holds = writers.holds(pids, {item.inode for item in files.values()})
            self._asked_everyone_at = time.monotonic() if is_time else self._asked_everyone_at
        self._found = found
        was_unfinished = bool(self.unfinished)
        self._sort_out(files, now)
        if not (was_unfinished and self.unfinished):
            self.restless_for += now - self.looked_at
            self.free_at = now
        tree = {name: item for name, item in found.items() if name not in self.logs}
        if tree != self.tree or self.unfinished or was_unfinished:
            self._note_change(now)
            self.tree = tree
        self.looked_at = now

    def _sort_out(self, files: Tree, now: float) -> None:
        inodes = {hold.inode for hold in self._holds} | {cut.inode for cut in self.cuts}
        since, self._log_since = self._log_since, {}
        self.logs, self.unfinished = {}, []
        for name, item in files.items():
            if item.inode not in inodes:
                continue
            held, cut = _uses(item, self._holds, self.cuts)
            if any(held):
                self._log_since[name] = since.get(name, now)
            if any(cut) or now - self._log_since.get(name, now) >= _LOG_SECONDS:
                self.logs[name] = item
            elif held or cut:
                self.unfinished.append(name)

    def _note_change(self, now: float) -> None:
        if self.quiet_for >= QUIET_SECONDS:
            self.unsettled_since, self.restless_for, self._gaps = now, 0, []
        else:
            recent = [gap for gap in self._gaps if now - gap[0] < _GAP_MEMORY_SECONDS]
            self._gaps = [*recent, (now, self.quiet_for)]
        self.quiet_since = now


def unfinished_in(tree: Tree, cuts: list[Cut]) -> list[str]:
    """The files that are being written, or whose writing was cut short. Logs are neither."""
    files = {name: item for name, item in tree.items() if item.kind == "file"}
    holds = writers.holds(writers.everyone(), {item.inode for item in files.values()})
    uses = {name: _uses(item, holds, cuts) for name, item in files.items()}
    return [name for name, (held, cut) in uses.items() if (held or cut) and not any(held + cut)]


def _uses(item: Item, holds: list[Hold], cuts: list[Cut]) -> tuple[list[bool], list[bool]]:
    """Whether each is that of a log. One decides, as a shell keeps spares of its descriptors."""
    same = (cut for cut in cuts if cut.inode == item.inode)
    return (
        [hold.is_log for hold in holds if _is_on(hold, item)],
        [cut.is_log for cut in same if cut.signature in (None, item.signature)],
    )


def _is_on(hold: Hold, item: Item) -> bool:
    is_same = hold.device == item.device or hold.name == os.path.basename(item.source)
    return hold.inode == item.inode and is_same
