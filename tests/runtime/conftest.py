"""A small service of the tests' own, on the real runtime, Postgres and NATS."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import nats
import pytest
import sqlalchemy as sa

import skybus_optimizer
from skybus_shared.home import Home
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings
from tests.backends import Backends

# The tests' service borrows the optimizer's name and schema.
MIGRATIONS = Path(skybus_optimizer.__file__).parent / "migrations"


@pytest.fixture(scope="session")
def backends(server_folder):
    with Backends(server_folder("runtime")) as backends:
        yield backends


@pytest.fixture
def settings(backends, tmp_path):
    environ = {
        "SKYBUS_NATS_URL": backends.nats_url,
        "SKYBUS_DATABASE_URL": backends.admin_database_url,
        "SKYBUS_SECRET_KEY": "a key for tests",
    }
    return lambda instance="only": Settings(Home(tmp_path), instance, environ)


@pytest.fixture
async def jetstream(backends):
    async with await nats.connect(backends.nats_url, reconnect_time_wait=0.1) as connection:
        jetstream = connection.jetstream()
        for stream in await jetstream.streams_info():
            await jetstream.delete_stream(stream.config.name)
        yield jetstream


@pytest.fixture
async def start(settings, jetstream):
    """`await start(wire)` runs a service once `wire` has given it its handlers."""
    stopping, tasks = asyncio.Event(), []

    async def run(service, started):
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(service.running())
            started.set()
            await stopping.wait()

    async def start(wire, instance="only"):
        service, started = (
            Service("optimizer", settings(instance), migrations=MIGRATIONS),
            asyncio.Event(),
        )
        wire(service)
        if not tasks:
            async with service.connection() as db:
                await db.execute(sa.text("DROP SCHEMA IF EXISTS optimizer CASCADE"))
                await db.execute(sa.text("CREATE SCHEMA optimizer CREATE TABLE done (word text)"))
        tasks.append(asyncio.create_task(run(service, started)))
        waiting = asyncio.create_task(started.wait())
        await asyncio.wait([tasks[-1], waiting], return_when=asyncio.FIRST_COMPLETED)
        return service

    yield start
    stopping.set()
    await asyncio.gather(*tasks)
