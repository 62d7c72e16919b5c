"""What a node remembers of the attempts that it has had: their epochs, and how they ended.

Each is a file of JSON lines. Both are set aside when they are full, in place of the ones before.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator

from skybus_agent.journal import Identity, State

JOBS_KEPT = 20_000  # At least, and at most twice as many.
_EPOCHS, _ENDINGS, _OLDER = "epochs", "endings", ".older"


def claim_epoch(state_folder: Path, identity: Identity) -> None:
    """Survives a power cut, and the attempt being forgotten."""
    path = state_folder / _EPOCHS
    is_new = not path.exists()
    with path.open("a") as file:
        file.write("\n" + json.dumps([identity.job, identity.epoch]))
        file.flush()
        os.fsync(file)
    if is_new:
        folder = os.open(state_folder, os.O_RDONLY)
        with suppress(OSError):  # Some file systems cannot sync a folder.
            os.fsync(folder)
        os.close(folder)


class Past:
    def __init__(self, state_folder: Path, jobs_kept: int = JOBS_KEPT) -> None:
        self._folder, self._jobs_kept = state_folder, jobs_kept
        self._older, self._newer = self._epochs_in(_EPOCHS + _OLDER), self._epochs_in(_EPOCHS)

    def highest_epoch(self, job: str) -> int | None:
        return max((each[job] for each in (self._older, self._newer) if job in each), default=None)

    def note(self, identity: Identity) -> None:
        """In memory. It is on disk once it has been claimed."""
        self._newer[identity.job] = max(identity.epoch, self.highest_epoch(identity.job) or 0)

    def make_room(self, live: Iterable[Identity]) -> None:
        """An attempt that outlasts very many others must still not start again."""
        if len(self._newer) < self._jobs_kept:
            return
        self._older, self._newer = self._newer, {}
        for name in _EPOCHS, _ENDINGS:
            with suppress(OSError):
                (self._folder / name).replace(self._folder / (name + _OLDER))
        for identity in live:
            self.note(identity)
            with suppress(OSError):
                claim_epoch(self._folder, identity)

    def keep_ending(self, identity: Identity, state: State, size: int) -> None:
        """For a server that is restored from a backup in which the job had not ended."""
        with (self._folder / _ENDINGS).open("a") as file:
            file.write("\n" + json.dumps([identity.job, identity.epoch, size, state]))

    def last_ending(self, identity: Identity) -> tuple[State, int] | None:
        """How this epoch of the job or a later one ended, and the size of this epoch's output."""
        found, start = None, json.dumps([identity.job])[:-1].encode()
        for line in self._lines_of(_ENDINGS + _OLDER, _ENDINGS):
            if line.startswith(start):
                with suppress(ValueError):
                    _, epoch, size, fields = json.loads(line)
                    if epoch >= identity.epoch:
                        state = State(*fields[: len(State._fields)])
                        found = state, size if epoch == identity.epoch else 0
        return found

    def _epochs_in(self, name: str) -> dict[str, int]:
        highest: dict[str, int] = {}
        for line in self._lines_of(name):
            with suppress(ValueError):
                job, epoch = json.loads(line)
                highest[job] = max(epoch, highest.get(job, epoch))
        return highest

    def _lines_of(self, *names: str) -> Iterator[bytes]:
        for name in names:
            with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                yield from file
