"""Prepared reads, and the closing of idle connections."""

import asyncio

import pytest
import sqlalchemy as sa

from skybus_shared.runtime import database
from skybus_shared.runtime.idle_connections import close_when_idle
from skybus_shared.runtime.prepared import PreparedRead
from tests.waiting import eventually

PID = sa.select(sa.func.pg_backend_pid())
OPEN = sa.text("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'skybus-spare'")


@pytest.fixture
async def engine(backends):
    engine = database.create_engine(backends.admin_database_url, "spare")
    yield engine.execution_options(isolation_level="AUTOCOMMIT")
    await engine.dispose()


async def test_a_prepared_read_takes_fixed_values_lists_and_those_of_each_call(engine):
    n = sa.func.generate_series(1, 9).column_valued("n")
    read = PreparedRead(
        sa.select(n.label("n")).where(n.in_([2, 4, 6]), n > sa.bindparam("least", type_=sa.Integer))
    )
    async with engine.connect() as db:
        assert await read.rows(db, least=2) == [{"n": 4}, {"n": 6}]
        assert await read.rows(db, least=5) == [{"n": 6}]
        with pytest.raises(KeyError, match="least"):
            await read.rows(db)


async def test_a_prepared_read_on_a_lost_connection_is_an_outage(engine):
    async with engine.connect() as db, engine.connect() as other:
        await other.execute(sa.select(sa.func.pg_terminate_backend(await db.scalar(PID), 60_000)))
        for _ in range(2):  # As it learns of the loss, and once it knows.
            with pytest.raises(sa.exc.DisconnectionError) as failure:
                await PreparedRead(PID).rows(db)
            assert database.is_outage(failure.value)
    async with engine.connect() as db:
        assert await PreparedRead(PID).rows(db)


async def test_idle_connections_are_closed_and_one_in_use_is_not(engine):
    close_when_idle(engine, seconds=0.05)

    async def use():
        async with engine.connect() as db:
            return await db.scalar(PID)

    await asyncio.gather(use(), use(), use())
    async with engine.connect() as held:

        async def is_alone():
            return await held.scalar(OPEN) == 1

        await eventually(is_alone)
        await held.execute(sa.select(sa.func.pg_sleep(0.1)))
        assert await held.scalar(PID) not in await asyncio.gather(use(), use())
