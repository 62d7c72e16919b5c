"""Deletes the uploads that nothing has needed for `uploads.keep_days`.

Each pass counts whatever is needed as used, so a thing that is between two services when they are
asked is safe: the pass before saw it, or its launch was recent.
"""

import logging
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime, timedelta

import sqlalchemy as sa

from skybus_gateway.tables import commands, requests
from skybus_gateway.uploads.manifests import files_in
from skybus_gateway.uploads.parts import Parts
from skybus_gateway.uploads.register import LAG, Register
from skybus_shared.contracts.base import SERVER, Command, Refusal
from skybus_shared.contracts.uploads import (
    ListJobManifests,
    ListProvisionerManifests,
    ListServeManifests,
    NeededManifest,
    manifests_in,
)
from skybus_shared.manifest import ManifestError
from skybus_shared.runtime import wire
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

COLLECT = "collect"
FIRST_PASS_SECONDS = 600
PASS_SECONDS = 3600
# In the order in which work is handed on, so that none slips from the later to the earlier.
_QUESTIONS = ListServeManifests, ListJobManifests, ListProvisionerManifests
_SHARDS = [f"{number:02x}" for number in range(256)]
_OUR_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-z.]+)?")


class Collector:
    def __init__(
        self,
        service: Service,
        config: LiveFile[Config],
        register: Register,
        parts: Parts,
        objects: ObjectStore,
    ) -> None:
        self._service = service
        self._config = config
        self._register = register
        self._parts = parts
        self._objects = objects

    async def schedule(self) -> None:
        async with self._service.transaction() as tx:
            tx.wake(COLLECT, "uploads", delay=FIRST_PASS_SECONDS)

    async def collect(self, _: Lease) -> float:
        await self._register.finish_deleting()
        try:
            # With a mistake in the file, the default could be shorter than what the admin wrote.
            keep = timedelta(days=self._config.current().uploads.keep_days)
            since = await self._register.now() - keep - LAG
            async for needed in self._needed():
                await self._keep(needed)
        except Refusal as refusal:
            log.warning("No upload is collected this time: %s", refusal)
            return FIRST_PASS_SECONDS
        await self._parts.forget_abandoned(since)
        await self._register.stop_vouching(since)
        await self._keep_files(since)
        count = size = 0
        async for each in self._register.delete_unused(since - LAG):
            count, size = count + 1, size + each
        if count:
            log.info("Deleted %d unused uploaded files, of %d bytes", count, size)
        await self._compare_with_store()
        return PASS_SECONDS

    async def _needed(self) -> AsyncIterator[Iterable[NeededManifest]]:
        async with self._service.connection() as db:
            held = sa.select(*requests.c["workspace", "route"]).filter_by(finished_at=None)
            holders = [(row.workspace, row.route) for row in await db.execute(held)]
            for row in await db.execute(sa.select(*commands.c["workspace", "subject", "body"])):
                holders.append((row.workspace, _command(row.subject, row.body)))
        yield [NeededManifest(where, each) for where, it in holders for each in manifests_in(it)]
        for question in _QUESTIONS:
            after = None
            while True:
                page = await self._service.bus.ask(question(**SERVER, after=after))
                yield page.items
                if (after := page.next) is None:
                    break

    async def _keep(self, needed: Iterable[NeededManifest]) -> None:
        by_workspace = defaultdict(set)
        for workspace, digest in needed:
            by_workspace[workspace].add(digest)
        for workspace, digests in by_workspace.items():
            await self._register.keep_manifests(workspace, digests)

    async def _keep_files(self, since: datetime) -> None:
        """So a manifest that stays in use is read once in `keep_days`, and not in each pass."""
        for workspace, digest, used_at in await self._register.overdue_manifests(since):
            try:
                async for files in files_in(self._objects, workspace, digest):
                    await self._register.keep(workspace, {file.digest for file in files}, used_at)
            except (FileNotFoundError, ManifestError) as error:
                log.warning("The list of files %s is lost or damaged: %r", digest, error)
                await self._register.note_lost(workspace, [digest])
            else:
                await self._register.note_checked(workspace, digest, used_at)

    async def _compare_with_store(self) -> None:
        """Finds objects with no row, which a kill leaves, and rows whose object has been lost."""
        in_store = {name for name in await self._objects.names_in("uploads") if name[0] != "."}
        for workspace in sorted(in_store | await self._register.workspaces()):
            shards = set(await self._objects.names_in(f"uploads/{workspace}"))
            for shard in _SHARDS:
                # The rows first: the object of a stored one was there before the listing.
                rows = await self._register.starting_with(workspace, shard)
                if rows or shard in shards:
                    await self._compare_shard(workspace, shard, rows)

    async def _compare_shard(self, workspace: str, shard: str, rows: dict[str, bool]) -> None:
        folder = f"uploads/{workspace}/{shard}"
        listed = await self._objects.under(folder)
        sizes = {key.removeprefix(f"{folder}/"): size for key, size in listed.items()}
        ours = (name for name in sizes if name.startswith(shard) and _OUR_NAME.fullmatch(name))
        if strays := {name: sizes[name] for name in ours if name not in rows}:
            await self._register.adopt(workspace, strays)
        if lost := [name for name, is_stored in rows.items() if is_stored and name not in sizes]:
            log.warning("The object store has lost %d files in %s", len(lost), folder)
            await self._register.note_lost(workspace, lost)


def _command(subject: str, body: bytes) -> Command:
    for kind in _kinds_of(Command):
        if kind.route == subject:
            return wire.decode(kind, body)
    raise Refusal("unsupported", f"A newer gateway has accepted {subject}, which may need some.")


def _kinds_of(parent: type[Command]) -> Iterator[type[Command]]:
    for kind in parent.__subclasses__():
        yield kind
        yield from _kinds_of(kind)
