"""Brings a service's schema to its revision, or finds that a newer release has been there."""

import asyncio
import logging
from pathlib import Path

from sqlalchemy import Connection, text
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_shared import versions
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.settings import SettingError

log = logging.getLogger(__name__)

RESTORING = "skybus_restoring"  # An empty schema, which every role can see.
IS_RESTORING = f"SELECT true FROM pg_namespace WHERE nspname = '{RESTORING}'"
UNFINISHED = "A restore has not finished. If it was interrupted, run `skybus admin restore` again."
_LOCK = text("SELECT pg_advisory_xact_lock(hashtext('skybus.' || :schema))")
_HAS_SCHEMA = text("SELECT true FROM pg_namespace WHERE nspname = :schema")
_HAS_HISTORY = text(
    "SELECT true FROM pg_tables WHERE schemaname = :schema AND tablename = 'alembic_version'"
)
# The comment is the oldest revision whose code can still use the schema.
_FOUND = text("""
    SELECT version_num, obj_description('alembic_version'::regclass, 'pg_class')
    FROM alembic_version
""")
_ALEMBIC = Path(__file__).parent / "migrating"
_one_upgrade_at_a_time = asyncio.Lock()  # Alembic keeps the running migration in a global.


async def migrate(pool: Pool, schema: str, migrations: Path) -> None:
    """Brings the schema to the newest revision. Replicas that start together take turns."""
    ours = revisions(migrations)[-1]
    async with pool.transaction() as connection:
        await lock(connection, schema)
        # From the catalog's tables: its cached view may predate the replica that we waited for.
        if await connection.scalar(text(IS_RESTORING)):
            raise SettingError(UNFINISHED)
        if not await connection.scalar(_HAS_SCHEMA, {"schema": schema}):
            await connection.execute(text(f'CREATE SCHEMA "{schema}"'))
        if await connection.scalar(_HAS_HISTORY, {"schema": schema}):
            found, needed = (await connection.execute(_FOUND)).one()
            newer = (
                f"The {schema} tables are at revision {found}, from a newer Skybus than this "
                f"{versions.RELEASE}, which knows them up to {ours}."
            )
            if (needed or found) > ours:
                raise SettingError(f"{newer} Upgrade it, or restore a backup of this version.")
            if found > ours:
                log.warning("%s They were only added to, so it goes on.", newer)
            if found >= ours:
                return
        await upgrade(connection, migrations)


async def lock(connection: AsyncConnection, schema: str) -> None:
    await connection.execute(_LOCK, {"schema": schema})


def revisions(migrations: Path) -> list[str]:
    """Oldest first. Each file's name starts with its revision."""
    return sorted(path.name.partition("_")[0] for path in migrations.glob("[0-9]*.py"))


async def upgrade(connection: AsyncConnection, migrations: Path, revision: str = "head") -> None:
    """Of the schema that is first on the connection's search path."""
    async with _one_upgrade_at_a_time:
        await connection.run_sync(_upgrade, migrations, revision)


def _upgrade(connection: Connection, migrations: Path, revision: str) -> None:
    # Imported here: Alembic is slow to load, and a restart seldom needs it.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("path_separator", "newline")
    for option, path in ("script_location", _ALEMBIC), ("version_locations", migrations):
        config.set_main_option(option, str(path).replace("%", "%%"))
    command.upgrade(config, revision)
    # A migration must say that older code can live with it.
    applied = ScriptDirectory.from_config(config).walk_revisions(head=revision)
    needed = max(each.revision for each in applied if not getattr(each.module, "additive", False))
    connection.execute(text(f"COMMENT ON TABLE alembic_version IS '{needed}'"))
