"""What an attempt keeps on disk: its state, its output, and how much of that is acknowledged."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from skybus_shared.link.leftovers import read_json, write_json
from skybus_shared.link.protocol import Outcome

SEGMENT_BYTES = 4 * 2**20
MAX_SEGMENTS = 256
MAX_REASON = 600
_SLOT_BYTES = 4096


class Identity(NamedTuple):
    id: str
    job: str
    epoch: int


class State(NamedTuple):
    step: int = 0
    waiting: bool = False
    outcome: Outcome | None = None
    exit_code: int | None = None
    reason: str | None = None
    changed_at: float = 0
    started_at: float | None = None
    ran_at: float | None = None
    restoring: bool = False
    saving: bool = False
    saves: int = 0
    saved_at: float | None = None
    warned: bool = False
    timed_out: bool = False
    begun: bool = True
    ports: Sequence[int] = ()
    proof_port: int | None = None
    marks: Sequence[tuple[str, float]] = ()  # What it began, and when.
    is_log_cut: bool = False  # Its last output found no room.

    @property
    def is_working(self) -> bool:
        """Waiting for the provisioner is not work."""
        return self.outcome is None and not (self.waiting or self.saving)


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segment: int | None = None
        self._written = 0

    def create(self, identity: Identity) -> None:
        self.folder.mkdir(parents=True)
        _write_slot(self.folder / "acknowledged", 0)
        _write_slot(self.folder / "state", None)
        write_json(self.folder / "identity", identity)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / "identity").unlink()  # From here on, what is left is only litter.
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def socket_path(self) -> str:
        """Relative to the state folder, where the agent runs, to stay within the length limit."""
        return f"{self.folder.parent.name}/{self.folder.name}/runner.sock"

    @property
    def last_save_path(self) -> Path:
        """What a new runner needs to make the last save."""
        return self.folder / "last-save"

    def identity(self) -> Identity | None:
        fields = read_json(self.folder / "identity")
        return Identity(*fields) if fields else None

    def rename(self, attempt_id: str) -> None:
        write_json(self.folder / "renamed", attempt_id)

    def renamed(self) -> str | None:
        name: str | None = read_json(self.folder / "renamed")
        return name

    def created_ns(self) -> int:
        """By the file system's clock, which lags the system's."""
        return (self.folder / "identity").stat().st_mtime_ns

    def state(self) -> State | None:
        """None until a runner has taken the attempt on."""
        fields = _read_slot(self.folder / "state")
        return State(*fields[: len(State._fields)]) if fields else None

    def save(self, state: State) -> None:
        reason = state.reason and state.reason[:MAX_REASON]
        _write_slot(self.folder / "state", state._replace(reason=reason))

    def leave_last_words(self, reason: str) -> None:
        """For a runner that cannot go on. The agent gives the outcome, once all of it is gone."""
        state = self.state() or State(begun=False)
        if state.outcome is None:
            self.save(state._replace(reason=reason))

    def reopen(self) -> None:
        """For a runner that goes on where another has stopped."""
        self._written = max(self.size(), self.acknowledged())

    def append(self, data: bytes, *, past_limit: bool = False) -> int:
        """Returns how much was stored. None is, while a full backlog awaits acknowledgement."""
        room = -self._written % SEGMENT_BYTES or SEGMENT_BYTES
        if self._segment is None:
            if not past_limit and len(self._segments()) >= MAX_SEGMENTS:
                return 0
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            start = self._written - self._written % SEGMENT_BYTES
            self._segment = os.open(self._segment_path(start), flags, 0o600)
        count = os.write(self._segment, data[:room])
        self._written += count
        if count == room:
            self.close()
        return count

    def close(self) -> None:
        if self._segment is not None:
            os.close(self._segment)
            self._segment = None

    def read(self, offset: int, limit: int) -> bytes:
        starts = self._segments()
        start = offset - offset % SEGMENT_BYTES
        data = b""
        with suppress(FileNotFoundError), self._segment_path(start).open("rb") as file:
            file.seek(offset - start)
            data = file.read(limit)
        if starts and start < starts[-1]:  # A power cut can leave an earlier segment short.
            data = data.ljust(min(limit, start + SEGMENT_BYTES - offset), b"\0")
        return data

    def size(self) -> int:
        """The end of the stored output, or 0 if all of it has been freed."""
        with suppress(FileNotFoundError):  # A job can delete it between the two looks.
            if starts := self._segments():
                return starts[-1] + self._segment_path(starts[-1]).stat().st_size
        return 0

    def acknowledged(self) -> int:
        return max([_read_slot(self.folder / "acknowledged") or 0, *self._segments()[:1]])

    def acknowledge(self, offset: int, *, final: bool) -> None:
        """Frees the output before `offset`. The last segment goes only once nothing can follow."""
        _write_slot(self.folder / "acknowledged", offset, create=False)
        for start in self._segments():
            if final or start + SEGMENT_BYTES <= offset:
                self._segment_path(start).unlink()

    def _segments(self) -> list[int]:
        names: list[str] = []
        with suppress(FileNotFoundError):  # A job can delete it.
            names = os.listdir(self.folder)
        return sorted(int(name[7:]) for name in names if name[:7] == "output.")

    def _segment_path(self, start: int) -> Path:
        return self.folder / f"output.{start}"


def _write_slot(path: Path, value: object, *, create: bool = True) -> None:
    """Overwrites one block in place, so that it works after a job has filled the disk."""
    data = json.dumps(value, ensure_ascii=False).encode(errors="replace").ljust(_SLOT_BYTES)
    flags = os.O_WRONLY | (os.O_CREAT if create else 0)
    with open(os.open(path, flags, 0o600), "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(data)


def _read_slot(path: Path) -> Any:
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return json.loads(file.read())
    return None
