"""Reads every service's tables as of one moment, by Postgres's catalog and not by our code.

So a release can back up a database that is older or newer than itself.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import asyncpg

from skybus_shared.runtime import database
from skybus_standalone.backups import archive
from skybus_standalone.backups.archive import BackupError, Schema, Table, Writer

if TYPE_CHECKING:
    Connection = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection

HISTORY = "alembic_version"
# COPY's text is the same on every Postgres, once these are fixed.
SESSION = {
    "application_name": "backup of skybus",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}
_PART_BYTES = 8 * 2**20
_PAUSE_TRIES = 10
_KEY_ROWS = {("provisioner", "remembered"): "path = 'ssh-seed'"}  # They are not encrypted.
_COLUMNS = """
    SELECT relname, array_agg(attname::text ORDER BY attnum) FROM pg_class
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_attribute ON attrelid = pg_class.oid
    WHERE nspname = $1 AND relkind = 'r' AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    GROUP BY relname ORDER BY relname
"""
_SEQUENCES = """
    SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = $1 AND last_value > 0
"""


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Connection]:
    db = await asyncpg.connect(url, timeout=10, server_settings=SESSION)
    try:
        yield db
    finally:
        db.terminate()


async def tables_of(db: Connection, schema: str) -> dict[str, list[str]]:
    """With their columns."""
    return {row[0]: row[1] for row in await db.fetch(_COLUMNS, schema)}


@asynccontextmanager
async def paused(db: Connection) -> AsyncIterator[None]:
    """No service can take in or send out a message, so none slips between NATS and a snapshot."""
    gates = []
    for schema in database.SCHEMAS.values():
        found = await tables_of(db, schema)
        # In the order that a transaction writes them. Output has no row in the inbox.
        gates += [quoted(schema, name) for name in ("inbox", "pieces", "outbox") if name in found]
    if not gates:
        raise BackupError("The database has no Skybus data. Check its URL.")
    for _ in range(_PAUSE_TRIES):
        # If this process freezes, Postgres lets the services go on.
        await db.execute("""
            BEGIN; SET LOCAL lock_timeout = '2s';
            SET LOCAL idle_in_transaction_session_timeout = '60s'
        """)
        try:
            await db.execute(f"LOCK {', '.join(gates)} IN EXCLUSIVE MODE")
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            await db.execute("ROLLBACK")
            await asyncio.sleep(1)
        else:
            yield
            await db.execute("ROLLBACK")
            return
    raise BackupError("A service keeps a transaction open, so no moment could be fixed. Try again.")


async def fix_moment(db: Connection) -> None:
    """All that this connection reads from here on is as of now."""
    await db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    await db.execute("SELECT 1")


async def has_keys(db: Connection, schemas: dict[str, Schema]) -> bool:
    for (schema, name), condition in _KEY_ROWS.items():
        is_there = schema in schemas and name in schemas[schema].tables
        if is_there and await db.fetchval(
            f"SELECT true FROM {quoted(schema, name)} WHERE {condition}"
        ):
            return True
    return False


def _rows(schema: str, name: str, keys: bool) -> str:
    left_out = None if keys else _KEY_ROWS.get((schema, name))
    return f"FROM ONLY {quoted(schema, name)}" + f" WHERE NOT ({left_out})" * bool(left_out)


async def describe(db: Connection, *, keys: bool) -> dict[str, Schema]:
    """Counting a table's rows also keeps a migration from changing it."""
    schemas = {}
    for schema in database.SCHEMAS.values():
        found = await tables_of(db, schema)
        if found.pop(HISTORY, None):
            count = "SELECT count(*) "
            schemas[schema] = Schema(
                revision=await db.fetchval(f"SELECT version_num FROM {quoted(schema, HISTORY)}"),
                tables={
                    name: Table(
                        columns=columns, rows=await db.fetchval(count + _rows(schema, name, keys))
                    )
                    for name, columns in found.items()
                },
                sequences={row[0]: row[1] for row in await db.fetch(_SEQUENCES, schema)},
            )
    return schemas


async def dump(
    db: Connection, schema: str, name: str, table: Table, writer: Writer, *, keys: bool
) -> None:
    """In parts, since a tar file needs each size beforehand."""
    held, parts = bytearray(), 0

    def add_part() -> None:
        nonlocal parts
        writer.add(f"{archive.TABLES}/{schema}/{name}/{parts:06}.tsv", bytes(held))
        held.clear()
        parts += 1

    async def take(rows: bytes) -> None:
        held.extend(rows)
        if len(held) >= _PART_BYTES:
            add_part()

    columns = ", ".join(map(quoted, table.columns))
    await db.copy_from_query(f"SELECT {columns} {_rows(schema, name, keys)}", output=take)
    if held:
        add_part()
