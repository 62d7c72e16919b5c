"""Keeps in the database the few files of providers that every replica needs, and no home may lose.

Providers read and write plain files, which an operator can also edit. Each replica compares its
own with the database, line by line, and passes on whatever either side has changed since last time.
"""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_provisioner.providers.vm.keys import SEED_FILE, SEED_VARIABLE
from skybus_provisioner.tables import remembered
from skybus_shared.home import open_private, read_or_create_secret
from skybus_shared.runtime.service import Service

Line = tuple[str, str]  # A path in `providers/`, and a line of that file, or "" for the file.

COMPARE_SECONDS = 10
# The host keys that were accepted, and the marks of Kubernetes contexts to sweep.
_PATTERNS = ("*/known_hosts", "*/used/*")
_LONGEST_LINE = 2500  # What an index takes. A key of 8,192 bits has 1,400.
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtext('skybus.remembered'))")


def merge(last: set[Line], ours: set[Line], stored: set[Line]) -> set[Line]:
    """Pure. A line goes only if it was taken out of a file that is still there."""
    deleted = {(path, text) for path, text in last - ours if (path, "") in ours}
    is_new_database = not stored
    return ((stored - deleted) | (ours - last)) | (ours if is_new_database else set())


class Memory:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._folder = service.settings.home.providers
        self._last_file = self._folder / "remembered.json"

    async def recall(self) -> None:
        """Before any provider is used."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._service.settings.environ.get(SEED_VARIABLE):
            await self._agree_on_seed()
        await self.compare()

    async def compare(self) -> None:
        async with self._service.connection() as db:
            rows = await db.execute(sa.select(remembered).where(remembered.c.path != SEED_FILE))
            stored = {(row.path, row.line) for row in rows}
            last, ours = self._read_last(), self._read_ours()
            merged = merge(last, ours, stored)
            if merged != ours:  # With no pause since the reading, so no provider has added to them.
                self._write_ours(ours, merged)
            if added := [{"path": path, "line": line} for path, line in merged - stored]:
                await db.execute(insert(remembered).on_conflict_do_nothing(), added)
            if gone := list(stored - merged):
                await db.execute(sa.delete(remembered).where(sa.tuple_(*remembered.c).in_(gone)))
        if merged != last:
            await asyncio.to_thread(_replace, self._last_file, json.dumps(sorted(merged)))

    async def _agree_on_seed(self) -> None:
        """The first replica's is everyone's."""
        file = self._folder / SEED_FILE
        ours = read_or_create_secret(file)
        async with self._service.transaction() as tx:
            await tx.db.execute(_LOCK)
            seed = await tx.db.scalar(sa.select(remembered.c.line).filter_by(path=SEED_FILE))
            if seed is None:
                await tx.db.execute(sa.insert(remembered).values(path=SEED_FILE, line=ours))
        if seed not in (None, ours):
            _replace(file, f"{seed}\n")

    def _read_last(self) -> set[Line]:
        with suppress(OSError, ValueError, TypeError):
            return {(path, line) for path, line in json.loads(self._last_file.read_text())}
        return set()

    def _read_ours(self) -> set[Line]:
        return {
            (str(file.relative_to(self._folder)), line.strip())
            for pattern in _PATTERNS
            for file in self._folder.glob(pattern)
            if file.is_file() and file.suffix != ".new"
            for line in ["", *file.read_text(errors="replace").replace("\0", "").splitlines()]
            if len(line) <= _LONGEST_LINE
        }

    def _write_ours(self, ours: set[Line], merged: set[Line]) -> None:
        for path in {path for path, _ in ours ^ merged}:
            lines = sorted(line for where, line in merged if where == path and line)
            _replace(self._folder / path, "".join(f"{line}\n" for line in lines))


def _replace(file: Path, text: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.{os.getpid()}.new")  # Replicas may share a home.
    with open(draft, "w", opener=open_private) as writing:
        writing.write(text)
    draft.replace(file)
