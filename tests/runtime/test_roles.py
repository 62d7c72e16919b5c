"""`skybus run init` on a Postgres whose administrator is no superuser, as on a managed one."""

import asyncio
from itertools import permutations
from urllib.parse import urlsplit

import asyncpg
import pytest

from skybus_shared.home import Home
from skybus_shared.runtime.database import SCHEMAS
from skybus_shared.runtime.settings import Settings
from skybus_standalone import preparing
from skybus_standalone.packages import PACKAGES
from skybus_standalone.services import database_variable


async def test_each_role_has_its_own_schema_and_no_right_to_another(backends, tmp_path):
    def url(role):
        return (
            f"postgresql://{role}:{role}-pw@/managed?{urlsplit(backends.admin_database_url).query}"
        )

    root = await asyncpg.connect(backends.admin_database_url)
    await root.execute("CREATE ROLE steward LOGIN CREATEROLE PASSWORD 'steward-pw'")
    await root.execute("CREATE DATABASE managed OWNER steward")
    await root.close()
    urls = {service: url(f"managed_{schema}") for service, schema in SCHEMAS.items()}
    environ = {database_variable(service): url for service, url in urls.items()}
    settings = Settings(
        Home(tmp_path), "init", environ | {"SKYBUS_ADMIN_DATABASE_URL": url("steward")}
    )

    async def init():
        await preparing.create_roles(settings, list(PACKAGES))
        await preparing.migrate(settings, PACKAGES)

    await asyncio.gather(init(), init())

    connections = {service: await asyncpg.connect(urls[service]) for service in SCHEMAS}
    try:
        for service, db in connections.items():
            assert await db.fetchval(f"SELECT count(*) FROM {SCHEMAS[service]}.outbox") == 0
            for statement in "CREATE TABLE public.mine ()", "CREATE ROLE x", "SET ROLE steward":
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    await db.execute(statement)
        for service, other in permutations(SCHEMAS, 2):
            theirs = SCHEMAS[other]
            for statement in (
                f"SELECT * FROM {theirs}.outbox",
                f"CREATE TABLE {theirs}.mine ()",
                f"SET ROLE managed_{theirs}",
            ):
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    await connections[service].execute(statement)
    finally:
        for db in connections.values():
            await db.close()
