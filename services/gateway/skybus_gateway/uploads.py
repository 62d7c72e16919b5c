"""Users' files, stored by the hash of their content."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Iterable

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_gateway.submissions import WORKDIR
from skybus_gateway.tables import uploads
from skybus_shared import manifest
from skybus_shared.contracts.attempts import Upload
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.runtime.objects import open_store, upload_key
from skybus_shared.runtime.service import Service

MAX_FILES_A_CALL = 100_000
_FILES_AT_ONCE = 500
_SMALL_FILE_BYTES = 32 * 1024
_HEADER = re.compile(rb"([0-9a-f]{64}) ([0-9]{1,18})\n")
_LONGEST_HEADER = 64 + 1 + 18 + 1
_STORED = sa.select(*uploads.c["digest", "size", "describes"]).where(
    uploads.c.workspace == sa.bindparam("workspace"),
    uploads.c.digest == sa.any_(sa.bindparam("digests", type_=sa.ARRAY(sa.Text))),
)


class Uploads:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._objects = open_store(service.settings)

    async def missing(self, caller: Owned, digests: list[str]) -> list[str]:
        stored = await self._stored(caller, digests)
        return [digest for digest in dict.fromkeys(digests) if digest not in stored]

    async def receive(
        self, caller: Owned, body: AsyncIterator[bytes], file_gib: float
    ) -> list[str]:
        """Stores each file in the stream. Those that came before a break are kept."""
        stream = _Stream(body)
        digests: list[str] = []
        sizes: dict[str, int] = {}  # Of the files that are not yet recorded...
        small: dict[str, bytes] = {}  # ...and those of them that are not yet written.
        try:
            while header := await stream.header():
                digest, size = header
                if size > file_gib * 2**30 or len(digests) >= MAX_FILES_A_CALL:
                    limits = f"{file_gib:g} GiB a file and {MAX_FILES_A_CALL} files a call"
                    raise Refusal("too-large", f"Uploads are limited to {limits}.")
                key, content = upload_key(caller.workspace, digest), stream.file(digest, size)
                if size <= _SMALL_FILE_BYTES:
                    small[key] = b"".join([piece async for piece in content])
                else:
                    await self._objects.put_stream(key, content, size)
                digests.append(digest)
                sizes[digest] = size
                if len(sizes) >= _FILES_AT_ONCE:
                    await self._record(caller, sizes, small)
                    sizes, small = {}, {}
        finally:
            await self._record(caller, sizes, small)
        return digests

    async def check(self, caller: Owned, upload: Upload) -> None:
        """Refuses a manifest that is malformed, or that names files which are not here."""
        row = (await self._stored(caller, [upload.manifest])).get(upload.manifest)
        if row is None or row.size > manifest.MAX_MANIFEST_BYTES:
            cause = (
                f"is over {manifest.MAX_MANIFEST_BYTES >> 20} MiB" if row else "was not uploaded"
            )
            raise Refusal("invalid", f"The list of files for {upload.destination} {cause}.")
        describes = row.describes or await self._check_manifest(caller, upload)
        if upload.destination == WORKDIR and describes == "file":
            raise Refusal("invalid", "workdir must be a folder.", "Copy one file with file_mounts.")

    async def _check_manifest(self, caller: Owned, upload: Upload) -> str:
        content = await self._objects.read(upload_key(caller.workspace, upload.manifest))
        try:
            entries = await asyncio.to_thread(list, manifest.decode(content.splitlines()))
        except manifest.ManifestError as error:
            raise Refusal(
                "invalid", f"The list of files for {upload.destination}, {error}."
            ) from None
        files = [entry for entry in entries if entry.kind == "file"]
        stored = await self._stored(caller, {file.digest for file in files})
        for file in files:
            if file.digest not in stored or stored[file.digest].size != file.size:
                raise Refusal(
                    "invalid", f"{file.path!r} for {upload.destination} was not uploaded."
                )
        describes = "file" if files and files[0].path == manifest.ROOT else "folder"
        checked = sa.update(uploads).filter_by(workspace=caller.workspace, digest=upload.manifest)
        async with self._service.connection() as db:
            await db.execute(checked, {"describes": describes})
        return describes

    async def _stored(
        self, caller: Owned, digests: Iterable[str]
    ) -> dict[str, sa.Row[str, int, str | None]]:
        async with self._service.connection() as db:
            rows = await db.execute(
                _STORED, {"workspace": caller.workspace, "digests": list(digests)}
            )
        return {row.digest: row for row in rows}

    async def _record(self, caller: Owned, sizes: dict[str, int], small: dict[str, bytes]) -> None:
        if not sizes:
            return
        await self._objects.put(small)
        # In order, so that two uploads of the same files cannot deadlock.
        rows = [{**caller.ownership(), "digest": d, "size": sizes[d]} for d in sorted(sizes)]
        async with self._service.transaction() as tx:
            await tx.db.execute(insert(uploads).on_conflict_do_nothing(), rows)


class _Stream:
    def __init__(self, body: AsyncIterator[bytes]) -> None:
        self._body = body
        self._buffer = bytearray()

    async def header(self) -> tuple[str, int] | None:
        while not (match := _HEADER.match(bytes(self._buffer[:_LONGEST_HEADER]))):
            if len(self._buffer) >= _LONGEST_HEADER or not await self._fill():
                if not self._buffer:
                    return None
                raise Refusal("invalid", "Each file must start with the line '<sha256> <size>'.")
        del self._buffer[: match.end()]
        return match[1].decode(), int(match[2])

    async def file(self, digest: str, size: int) -> AsyncIterator[bytes]:
        hashed = hashlib.sha256()
        while size:
            if not self._buffer and not await self._fill():
                raise Refusal("invalid", f"The upload ended {size} bytes short of file {digest}.")
            piece = bytes(self._buffer[:size])
            del self._buffer[:size]
            hashed.update(piece)
            size -= len(piece)
            yield piece
        if hashed.hexdigest() != digest:
            hint = "If the file was being written to, try again."
            raise Refusal("invalid", f"The content sent as {digest} has another hash.", hint)

    async def _fill(self) -> bool:
        async for piece in self._body:
            if piece:
                self._buffer += piece
                return True
        return False
