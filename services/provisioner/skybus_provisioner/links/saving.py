"""Takes a save from a node into the object store, believing nothing that it says.

A file that goes straight to the bucket is checked here for its size, and for its hash when read.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from skybus_provisioner import saves
from skybus_provisioner.links.parts import Parts, Refused, reply
from skybus_provisioner.links.translation import SaveHeader
from skybus_provisioner.metrics import TRANSFERS
from skybus_provisioner.records import Assignment
from skybus_shared import manifest
from skybus_shared.contracts.base import now
from skybus_shared.contracts.saves import Save, save_key
from skybus_shared.link.mux import Channel, ChannelClosed
from skybus_shared.link.protocol import MAX_SAVE_ENTRIES
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import PATIENCE_SECONDS, ObjectStore, StoreError, deleting
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import through_outages

log = logging.getLogger(__name__)

_BATCH_BYTES = 2**20  # Small files share a trip to the disk.
_BATCH_FILES = 64
_OVER = "its attempt has ended"


class Contents(NamedTuple):
    sizes: dict[str, int]  # By digest.
    files: int
    size: int


def contents_of(listing: bytes, max_bytes: int) -> Contents:
    if listing.count(b"\n") > MAX_SAVE_ENTRIES:
        raise Refused(f"there are over {MAX_SAVE_ENTRIES} files and folders")
    sizes: dict[str, int] = {}
    files = size = 0
    try:
        if b"\r" in listing:  # Readers would not agree on where its lines end.
            raise manifest.ManifestError("it holds a carriage return")
        for entry in manifest.decode(listing.splitlines()):
            if (
                entry.path == manifest.ROOT
                or entry.size < 0
                or (entry.kind != "file" and entry.size)
            ):
                raise manifest.ManifestError(f"{entry.path[:100]!r} cannot be part of a save")
            if entry.kind == "file" and sizes.setdefault(entry.digest, entry.size) != entry.size:
                raise manifest.ManifestError("one hash has two sizes")
            files, size = files + (entry.kind == "file"), size + entry.size
    except manifest.ManifestError as error:
        raise Refused(f"its manifest is not valid: {str(error)[:200]}") from None
    if size > max_bytes:
        raise Refused(f"it is over the limit of {max_bytes / 1e9:g} GB (jobs.max_save_gb)")
    return Contents(sizes, files, size)


class Receiver:
    """One for each link."""

    def __init__(self, service: Service, objects: ObjectStore, lease: Lease) -> None:
        self._service, self._objects, self._lease = service, objects, lease
        self._busy: set[str] = set()
        self._failing_since: dict[str, float] = {}  # By attempt.

    async def receive(
        self, channel: Channel, header: SaveHeader, assignment: Assignment | None, max_bytes: int
    ) -> None:
        if header.attempt in self._busy:
            return  # The node tries again, once we have seen that it gave the other one up.
        self._busy.add(header.attempt)
        try:
            if not (assignment and assignment.script and assignment.script.keeping):
                raise Refused(_OVER)
            channel.widen()
            await self._take(channel, header, assignment, max_bytes)
            self._failing_since.pop(header.attempt, None)
            await reply(channel, {"lacking": []})
        except Refused as refusal:
            await reply(channel, {"refused": f"the server refuses it: {refusal}"})
        except OSError as error:
            if isinstance(error, StoreError) and self._may_wait(header.attempt, error):
                await asyncio.sleep(1)
                return  # With no reply, the node tries again.
            await reply(channel, {"refused": f"the server cannot store it: {error.strerror}"})
        finally:
            self._busy.discard(header.attempt)

    def _may_wait(self, attempt: str, error: StoreError) -> bool:
        if attempt not in self._failing_since:
            log.warning("A save waits: %s", error)
        since = self._failing_since.setdefault(attempt, time.monotonic())
        return time.monotonic() - since < PATIENCE_SECONDS

    async def _take(
        self, channel: Channel, header: SaveHeader, assignment: Assignment, max_bytes: int
    ) -> None:
        listing = b"".join([piece async for piece in _exactly(channel, header.manifest_bytes)])
        contents = await asyncio.to_thread(contents_of, listing, max_bytes)
        name = hashlib.sha256(listing).hexdigest()
        folder = save_key(
            assignment.workspace, assignment.job_uid, header.save, assignment.rank, ""
        )
        wanted = {folder + digest: size for digest, size in contents.sizes.items()}
        found = await self._objects.under(folder)
        if any(found.get(key, size) != size for key, size in wanted.items()):
            raise Refused("its manifest is not valid: one hash has two sizes")
        wanted[folder + name] = len(listing)
        spare = found.keys() - wanted.keys()
        is_read = partial(self._is_read_by_others, assignment)
        if len(spare) > 0 and await through_outages(is_read):
            spare = set()
        if spare:  # What is left of saves that were given up must not pile up.
            task = assignment.workspace, assignment.job_uid
            in_use = partial(saves.keys_in_use, self._service, self._objects, *task, folder)
            await self._delete(spare - await through_outages(in_use))
        lacking = {key: size for key, size in contents.sizes.items() if folder + key not in found}
        may_write = partial(self._require_open, assignment)
        async with Parts(channel, self._objects, header.save, folder, may_write) as parts:
            rest = await parts.take(lacking, is_wanted=header.direct)
            await self._store(channel, folder, rest, {folder + name: listing})
        TRANSFERS.labels(header.save, "from_node", "link").inc(len(listing) + sum(rest.values()))
        await self._check_stored(wanted)
        save = Save(
            kind=header.save,
            rank=assignment.rank,
            attempt=assignment.epoch,
            manifest=name,
            files=contents.files,
            size=contents.size,
            saved_at=now(),
        )
        if not await through_outages(partial(self._commit, assignment, save)):
            raise Refused(_OVER)
        if spare:
            await self._delete(spare)

    async def _require_open(self, assignment: Assignment) -> None:
        if not await through_outages(partial(saves.is_open, self._service, assignment)):
            raise Refused(_OVER)

    async def _check_stored(self, wanted: dict[str, int]) -> None:
        stored = await self._objects.sizes(wanted)
        if wrong := [key for key, size in stored.items() if size != wanted[key]]:
            await self._objects.delete_all(wrong)  # They are new, so no save has them.
            raise Refused("a file has reached the object store with another size")
        if stored != wanted:
            raise ChannelClosed("a sweep has crossed this save")

    async def _delete(self, spare: set[str]) -> None:
        """What a backup holds goes with a later save, or with the task."""
        await deleting.delete_unless_held(self._service, self._objects, spare)

    async def _store(
        self, channel: Channel, folder: str, lacking: dict[str, int], batch: dict[str, bytes]
    ) -> None:
        for digest, size in lacking.items():
            content = _verified(_exactly(channel, size), digest)
            if size > _BATCH_BYTES:
                await self._objects.put_stream(folder + digest, content, size)
                continue
            batch[folder + digest] = b"".join([piece async for piece in content])
            if len(batch) >= _BATCH_FILES or sum(map(len, batch.values())) > _BATCH_BYTES:
                await self._objects.put(batch)
                batch = {}
        await self._objects.put(batch)

    async def _is_read_by_others(self, assignment: Assignment) -> bool:
        async with self._service.connection() as db:
            return await saves.may_be_restoring(db, assignment)

    async def _commit(self, assignment: Assignment, save: Save) -> bool:
        async with self._lease.transaction() as tx:
            return await saves.commit(tx, assignment, save)


async def _exactly(channel: Channel, size: int) -> AsyncIterator[bytes]:
    while size:
        if not (piece := await channel.receive(min(size, _BATCH_BYTES))):
            raise Refused("it is cut short")
        size -= len(piece)
        yield piece


async def _verified(pieces: AsyncIterator[bytes], digest: str) -> AsyncIterator[bytes]:
    seen = hashlib.sha256()
    async for piece in pieces:
        seen.update(piece)
        yield piece
    if seen.hexdigest() != digest:
        raise Refused("a file does not match its hash")
