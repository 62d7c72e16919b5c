"""Replaces every service's schema with a backup's, in one transaction."""

from collections.abc import AsyncIterator, Iterable
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import asyncpg
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from skybus_shared.contracts.base import ServiceName
from skybus_shared.runtime import database, lease_table, schemas
from skybus_shared.runtime.transaction import Transaction
from skybus_standalone.backups import archive
from skybus_standalone.backups.archive import BackupError, Manifest, Schema
from skybus_standalone.backups.dumping import HISTORY, SESSION, Connection, quoted, tables_of
from skybus_standalone.backups.site import Site
from skybus_standalone.packages import migrations_in
from skybus_standalone.services import ROLES

# A server that nobody has used has rows in these.
_FILLED_BY_ITSELF = {
    *(HISTORY, "inbox", "outbox", "leases", "installation", "beginning", "keyring", "audit"),
    *("price_lists", "downloads", "holders", "marks", "remembered"),
}
_RUNNING = """
    SELECT DISTINCT substr(application_name, 8) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'skybus-%' ORDER BY 1
"""
_FOREIGN_KEYS = """
    SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE contype = 'f' AND connamespace = $1::text::regnamespace
"""


def migrations_of(service: str) -> Path:
    return migrations_in(ROLES[service])


def require_known(manifest: Manifest) -> None:
    services = {schema: service for service, schema in database.SCHEMAS.items()}
    for name, schema in manifest.schemas.items():
        if name not in services:
            raise archive.too_new(manifest, f"there is no service here for its {name} tables")
        if schema.revision not in schemas.revisions(migrations_of(services[name])):
            raise archive.too_new(manifest, f"its {name} tables are at revision {schema.revision}")


async def require_stopped(db: Connection) -> None:
    await db.execute("SELECT pg_stat_clear_snapshot()")
    if running := {row[0] for row in await db.fetch(_RUNNING)}:
        names = ", ".join(name for name, schema in database.SCHEMAS.items() if schema in running)
        raise BackupError(f"These services are running: {names}. Stop every replica first.")


async def require_empty(db: Connection) -> None:
    for schema in database.SCHEMAS.values():
        for table in sorted((await tables_of(db, schema)).keys() - _FILLED_BY_ITSELF):
            if await db.fetchval(f"SELECT true FROM {quoted(schema, table)} LIMIT 1"):
                raise BackupError(
                    f"This server has been used: it has {table.replace('_', ' ')} of its own. "
                    "Back it up, and add --replace to put this backup in place of all of it."
                )


async def load(site: Site, file: IO[bytes], manifest: Manifest) -> list[str]:
    """Leaves the mark that keeps services from starting. Returns what they have to tell."""

    async def connect() -> Connection:
        return await asyncpg.connect(site.database_url, timeout=10, server_settings=SESSION)

    engine, notes = create_async_engine("postgresql+asyncpg://", async_creator=connect), []
    try:
        async with engine.begin() as connection:
            for schema in database.SCHEMAS.values():
                await schemas.lock(connection, schema)
            db: Any = (await connection.get_raw_connection()).driver_connection
            await require_stopped(db)
            await db.execute(f"CREATE SCHEMA IF NOT EXISTS {schemas.RESTORING}")
            for service, name in database.SCHEMAS.items():
                await _start_afresh(db, site, service)
                if saved := manifest.schemas.get(name):
                    await schemas.upgrade(connection, migrations_of(service), saved.revision)
                    await _fill(db, name, saved, archive.members(file, f"{archive.TABLES}/{name}"))
                await schemas.upgrade(connection, migrations_of(service))
                notes += await _bring_up_to_date(connection, service)
                await db.execute("RESET ROLE")
    finally:
        await engine.dispose()
    return notes


async def _start_afresh(db: Connection, site: Site, service: ServiceName) -> None:
    """What follows is done as the service's role, which must own its tables."""
    schema = quoted(database.SCHEMAS[service])
    user = unquote(urlsplit(site.settings.database_url(service)).username or "")
    role = quoted(user) if user else "CURRENT_USER"
    await db.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
    await db.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {role}")
    await db.execute(f"SET LOCAL search_path = {schema}" + f"; SET LOCAL ROLE {role}" * bool(user))


async def _fill(
    db: Connection, schema: str, saved: Schema, parts: Iterable[tuple[str, int, IO[bytes]]]
) -> None:
    present = await tables_of(db, schema)
    for name, table in saved.tables.items():
        if lacking := set(table.columns) - set(present.get(name, ())):
            raise BackupError(
                f"The backup has {schema}.{name}.{min(lacking)}, which revision {saved.revision} "
                "of this build does not. Restore it with the build that made it."
            )
    # Without them the tables can come in any order. Adding them again checks every row.
    foreign_keys = await db.fetch(_FOREIGN_KEYS, schema)
    for owner, name, _ in foreign_keys:
        await db.execute(f"ALTER TABLE {owner} DROP CONSTRAINT {quoted(name)}")
    await db.execute(f"TRUNCATE {', '.join(map(quoted, saved.tables))}")
    loaded = dict.fromkeys(saved.tables, 0)
    for name, own in groupby(parts, lambda part: part[0].partition("/")[0]):
        columns = saved.tables[name].columns
        done = await db.copy_to_table(name, source=_pieces(own), columns=columns)
        loaded[name] += int(done.split()[-1])
    if loaded != {name: table.rows for name, table in saved.tables.items()}:
        raise BackupError(f"The backup is damaged: it lacks rows of the {schema} tables.")
    for owner, name, definition in foreign_keys:
        await db.execute(f"ALTER TABLE {owner} ADD CONSTRAINT {quoted(name)} {definition}")
    for name, last in saved.sequences.items():
        await db.execute("SELECT setval($1::text::regclass, $2)", quoted(name), last)


async def _pieces(parts: Iterable[tuple[str, int, IO[bytes]]]) -> AsyncIterator[bytes]:
    for _, _, content in parts:
        while piece := content.read(archive.PIECE_BYTES):
            yield piece


async def _bring_up_to_date(connection: AsyncConnection, service: str) -> list[str]:
    """A service with a `restored` module allows there for all that has happened since."""
    await connection.execute(text(lease_table.FREE_ALL))
    if not find_spec(module := f"{ROLES[service]}.restored"):
        return []
    tx = Transaction(connection)
    notes: list[str] = await import_module(module).after_restore(tx)
    await tx.finish()
    return notes
