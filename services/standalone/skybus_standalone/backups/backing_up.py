"""Writes a backup, while the server runs or not."""

from contextlib import suppress
from typing import IO

from skybus_shared import versions
from skybus_shared.contracts.base import now
from skybus_shared.runtime import schemas
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.objects import ObjectStore, deleting, open_store
from skybus_shared.runtime.objects.folder import PARTIAL
from skybus_standalone.backups import archive, dumping, home_files, messages
from skybus_standalone.backups.archive import BackupError, Manifest, Writer
from skybus_standalone.backups.site import Site

_PASSING = "imports/"  # Price lists on their way into the database.


async def back_up(site: Site, file: IO[bytes], *, objects: bool, keys: bool) -> list[str]:
    """Returns what the operator should know of it."""
    store = open_store(site.settings)
    if objects and not site.knows_objects:
        raise BackupError("Set SKYBUS_OBJECT_STORE as the services have it, or add --no-objects.")
    async with dumping.connected(site.database_url) as guard, Bus.as_admin(site.nats) as bus:
        if await guard.fetchval(schemas.IS_RESTORING):
            raise BackupError(schemas.UNFINISHED)
        await guard.execute(deleting.HOLD)
        jetstream = bus.client.jetstream()
        async with dumping.connected(site.database_url) as db:
            async with dumping.paused(guard):
                # NATS first: what leaves it meanwhile has been handled, and is in the snapshot.
                waiting = await messages.queued(jetstream)
                events = await messages.unhandled_events(jetstream)
                await dumping.fix_moment(db)
                created_at = now()
            files = home_files.read(site.settings.home, keys=keys) if site.is_standalone else {}
            manifest = Manifest(
                format=archive.FORMAT,
                release=versions.RELEASE,
                created_at=created_at,
                schemas=await dumping.describe(db, keys=keys),
                has_objects=objects,
                home_files=list(files),
            )
            has_seed = keys and await dumping.has_keys(db, manifest.schemas)
            writer = Writer(file, manifest)
            for name, content in files.items():
                writer.add(f"{archive.HOME}/{name}", content)
            for schema, described in manifest.schemas.items():
                for name, table in described.tables.items():
                    await dumping.dump(db, schema, name, table, writer, keys=keys)
        waiting += [event async for event in messages.events(jetstream, events)]
        writer.add(f"{archive.MESSAGES}/waiting.jsonl", b"".join(each.line() for each in waiting))
        copied = await _add_objects(store, writer) if objects else None
        await guard.execute("SELECT 1")  # If it has broken, objects may have been deleted.
        writer.finish()
    return _summary(manifest, len(waiting), copied, writer.size, has_seed)


async def _add_objects(store: ObjectStore, writer: Writer) -> int:
    count = 0
    for key, size in sorted((await store.under("")).items()):
        if key.endswith(PARTIAL) or key.startswith(_PASSING):
            continue
        pieces = store.stream([key], patience=30)
        first = None
        with suppress(FileNotFoundError):  # It was on its way out already.
            first = await anext(pieces, b"")
        if first is not None:
            with writer.adding(f"{archive.OBJECTS}/{key}", size):
                writer.write(first)
                async for piece in pieces:
                    writer.write(piece)
            count += 1
    return count


def _summary(
    manifest: Manifest, waiting: int, objects: int | None, size: int, has_seed: bool
) -> list[str]:
    rows = sum(t.rows for schema in manifest.schemas.values() for t in schema.tables.values())
    stored = "no objects" if objects is None else f"{objects:,} objects (uploads, saves, logs)"
    notes = [
        f"Backed up the state of {manifest.created_at:%F %T} UTC, in {size / 1e6:,.1f} MB: "
        f"{rows:,} rows, {waiting:,} waiting messages and {stored}."
    ]
    if manifest.home_files:
        notes.append(f"From the home, it holds {', '.join(manifest.home_files)}.")
    notes.append("It is not encrypted, and has users' tasks, files and output.")
    if set(manifest.home_files) & set(home_files.KEYS):
        notes.append(
            "Whoever reads it also has your stored secrets, the administrator's token and the keys "
            "to your cloud machines. --no-keys leaves those out."
        )
    elif has_seed:
        notes.append(
            "Whoever reads it also has the keys to your cloud machines, which --no-keys leaves "
            "out. It lacks the secret key: keep that apart, as a restore needs it."
        )
    else:
        notes.append("It has no keys. Keep the secret key and the SSH seed, which a restore needs.")
    return notes
