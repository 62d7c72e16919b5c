"""Each service's migrations build the tables that its code describes."""

import asyncio
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from skybus_shared.runtime import schemas, tables
from skybus_shared.runtime.pool import Pool
from skybus_standalone.packages import PACKAGES


@pytest.mark.parametrize("package", PACKAGES.values())
async def test_migrations_match_the_tables_also_when_replicas_race(backends, package):
    migrations = Path(import_module(package).__file__).parent / "migrations"
    metadata = [tables.metadata]
    if find_spec(f"{package}.tables"):
        import_module(f"{package}.app")  # A part of a service may have tables of its own.
        metadata.append(import_module(f"{package}.tables").metadata)
    pool = Pool(backends.admin_database_url, package)
    try:
        await asyncio.gather(*(schemas.migrate(pool, package, migrations) for _ in range(3)))
        async with pool.connection() as db:
            differences = await db.run_sync(
                lambda sync: compare_metadata(MigrationContext.configure(sync), metadata)
            )
            revision = await db.scalar(sa.text("SELECT version_num FROM alembic_version"))
    finally:
        await pool.close()
    assert differences == []
    assert max(path.name for path in migrations.glob("*.py")).startswith(f"{revision}_")
