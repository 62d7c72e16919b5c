"""Takes in a large file a part at a time, so that a break loses little.

Each part is an object. When the last has come, a reconciler on any replica joins them into one,
and that counts only if it has the promised hash.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field
from sqlalchemy.dialects.postgresql import insert

from skybus_gateway.records import REQUEST_SIGNAL
from skybus_gateway.tables import partial_uploads
from skybus_gateway.uploads.register import Register
from skybus_gateway.watching import awaited
from skybus_shared.contracts.base import Model, Owned, Refusal, new_id
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import ObjectStore, upload_key
from skybus_shared.runtime.objects.deleting import delete_unless_held
from skybus_shared.runtime.queries import problem_of
from skybus_shared.runtime.service import Service

JOIN = "join"
MAX_WAITING = 10_000  # They wait with their leases held: a due one that is left is ill health.
MIN_PART_BYTES = 2**20
MAX_PART_BYTES = 64 * 2**20
_JOINS_AT_ONCE = 4
_NOTE_SECONDS = 1

_Row = sa.Row[*tuple[Any, ...]]
_STANDING = partial_uploads.c["id", "size", "received", "verified", "damaged", "trouble"]


class UploadedFile(Model):
    status: Literal["incomplete", "verifying", "stored", "damaged"] = Field(
        description="`damaged`: the parts did not have this hash, and were dropped."
    )
    received: int = Field(description="In bytes. The next part starts here.")
    verified: int


class _WrongHash(Exception):
    pass


class Parts:
    def __init__(self, service: Service, register: Register, objects: ObjectStore) -> None:
        self._service = service
        self._register = register
        self._objects = objects
        self._room = asyncio.Semaphore(_JOINS_AT_ONCE)

    async def standing(self, caller: Owned, digest: str, wait: float = 0) -> UploadedFile:
        """Waits only while it is being verified."""
        bus, signal = self._service.bus, (REQUEST_SIGNAL, digest)
        read = partial(self._standing, caller, digest)
        return await awaited(bus, signal, read, lambda file: file.status != "verifying", wait)

    async def _standing(self, caller: Owned, digest: str) -> UploadedFile:
        row = await self._find(caller, digest)  # First, since it goes after the file is stored.
        if stored := (await self._register.use(caller.workspace, [digest])).get(digest):
            return UploadedFile(status="stored", received=stored.size, verified=stored.size)
        if row is None or row.damaged:
            return UploadedFile(status="damaged" if row else "incomplete", received=0, verified=0)
        if row.trouble:
            raise Refusal(row.trouble.code, row.trouble.detail, row.trouble.hint)
        status: Any = "verifying" if row.received == row.size else "incomplete"
        return UploadedFile(status=status, received=row.received, verified=row.verified)

    async def add(
        self, caller: Owned, digest: str, size: int, offset: int, body: AsyncIterator[bytes]
    ) -> UploadedFile:
        """Takes as much as the body gives, so a body that was cut off is not wasted."""
        row = await self._find(caller, digest)
        if offset == 0 and (row is None or row.damaged or row.size != size):
            row = await self._begin(caller, digest, size, in_place_of=row)
        if row is None or row.damaged or (row.size, row.received) != (size, offset):
            raise _out_of_step(digest)
        suffix, length = os.urandom(8).hex(), 0

        async def measured() -> AsyncIterator[bytes]:
            nonlocal length
            async for piece in body:
                if offset + (length := length + len(piece)) > size:
                    raise Refusal("invalid", f"The part goes past the file's {size} bytes.")
                yield piece
            if length < max(min(MIN_PART_BYTES, size - offset), 1):
                least = f"{MIN_PART_BYTES >> 20} MiB"
                raise Refusal("invalid", f"Each part but the last must have at least {least}.")

        key = upload_key(caller.workspace, f"{digest}.{suffix}")
        await self._objects.put_stream(key, measured())
        adding = _change(row.id).filter_by(received=offset)
        async with self._service.transaction() as tx:
            parts = sa.func.array_append(partial_uploads.c.parts, suffix)
            added = await tx.db.execute(adding.values(received=offset + length, parts=parts))
            if added.rowcount and offset + length == size:
                tx.wake(JOIN, row.id)
        if not added.rowcount:
            await self._discard([key])
            raise _out_of_step(digest)
        return await self._standing(caller, digest)

    async def join(self, lease: Lease) -> None:
        async with self._room:
            async with self._service.connection() as db:
                found = await db.execute(sa.select(partial_uploads).filter_by(id=lease.key))
            if (row := found.first()) is None or row.damaged:
                return
            ending: sa.Executable = sa.delete(partial_uploads).filter_by(id=row.id)
            try:
                await self._store(row)
            except (_WrongHash, FileNotFoundError):
                ending = _change(row.id).values(damaged=True, parts=[], trouble=None)
            except OSError as error:
                await self._note(row.id, trouble=problem_of(error, "gateway"))
                raise
        async with lease.transaction() as tx:
            await tx.db.execute(ending)
            tx.signal(REQUEST_SIGNAL, row.digest)
        await self._discard(_keys(row))

    async def _store(self, row: _Row) -> None:
        async def verified() -> AsyncIterator[bytes]:
            hashed, length, noted_at = hashlib.sha256(), 0, time.monotonic()
            async for piece in self._objects.stream(_keys(row)):
                hashed.update(piece)
                length += len(piece)
                yield piece
                if time.monotonic() - noted_at >= _NOTE_SECONDS:
                    await self._note(row.id, verified=length, trouble=None)
                    noted_at = time.monotonic()
            if hashed.hexdigest() != row.digest:
                raise _WrongHash

        if not await self._register.use(row.workspace, [row.digest]):
            who = Owned(owner=row.owner, workspace=row.workspace)
            async with self._register.adding(who, {row.digest: row.size}):
                key = upload_key(row.workspace, row.digest)
                await self._objects.put_stream(key, verified(), row.size)

    async def forget_abandoned(self, since: datetime) -> None:
        """And keeps the parts of the others, which the collector takes for strays."""
        is_abandoned = partial_uploads.c.used_at < since
        async with self._service.connection() as db:
            forgetting = sa.delete(partial_uploads).where(is_abandoned)
            abandoned = (await db.execute(forgetting.returning(partial_uploads))).all()
            others = (await db.execute(sa.select(partial_uploads))).all()
        for row in others:
            await self._register.keep(row.workspace, _names(row))
        for row in abandoned:
            await self._discard(_keys(row))

    async def _find(self, caller: Owned, digest: str) -> _Row | None:
        finding = sa.select(*_STANDING).filter_by(**caller.ownership(), digest=digest)
        async with self._service.connection() as db:
            return (await db.execute(finding)).first()

    async def _begin(
        self, caller: Owned, digest: str, size: int, in_place_of: _Row | None
    ) -> _Row | None:
        new = insert(partial_uploads).values(
            **caller.ownership(), id=new_id(), digest=digest, size=size
        )
        async with self._service.connection() as db:
            if in_place_of:
                await db.execute(sa.delete(partial_uploads).filter_by(id=in_place_of.id))
            await db.execute(new.on_conflict_do_nothing())
        return await self._find(caller, digest)

    async def _note(self, upload_id: str, **values: object) -> None:
        async with self._service.connection() as db:
            await db.execute(_change(upload_id).values(values))

    async def _discard(self, keys: list[str]) -> None:
        with suppress(OSError):  # The collector finds whatever is left.
            await delete_unless_held(self._service, self._objects, keys)


def _change(upload_id: str) -> sa.Update:
    return sa.update(partial_uploads).filter_by(id=upload_id).values(used_at=sa.func.now())


def _names(row: _Row) -> list[str]:
    return [f"{row.digest}.{suffix}" for suffix in row.parts]


def _keys(row: _Row) -> list[str]:
    return [upload_key(row.workspace, name) for name in _names(row)]


def _out_of_step(digest: str) -> Refusal:
    detail = "The part does not start where the file's last one ended, or gives another size."
    return Refusal("conflict", detail, f"GET /v1/uploads/{digest} says how much has come.")
