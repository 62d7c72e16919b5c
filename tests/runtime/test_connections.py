"""Prepared statements, transactions, and the closing of idle connections."""

import asyncio
from decimal import Decimal

import pytest
import sqlalchemy as sa

from skybus_shared.contracts.base import Problem, new_id, now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.runtime import database
from skybus_shared.runtime.pool import SIZE, Pool
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.tables import Json, named
from tests.waiting import eventually

PID = sa.select(sa.func.pg_backend_pid())
OPEN = sa.text("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'skybus-spare'")


@pytest.fixture
async def pool(backends):
    pool = Pool(backends.admin_database_url, "spare")
    yield pool
    await pool.close()


async def test_a_prepared_statement_takes_fixed_values_lists_and_those_of_each_call(pool):
    n = sa.func.generate_series(1, 9).column_valued("n")
    read = Prepared(
        sa.select(n.label("n")).where(n.in_([2, 4, 6]), n > sa.bindparam("least", type_=sa.Integer))
    )
    async with pool.connection() as db:
        assert await read.rows(db, {"least": 2}) == [(4,), (6,)]
        assert (await read.one(db, {"least": 5})).n == 6
        with pytest.raises(sa.exc.InvalidRequestError, match="least"):
            await read.rows(db)


async def test_a_prepared_statement_on_a_lost_connection_is_an_outage(pool):
    async with pool.connection() as db, pool.connection() as other:
        await other.execute(sa.select(sa.func.pg_terminate_backend(await db.scalar(PID), 60_000)))
        for _ in range(2):  # As it learns of the loss, and once it knows.
            with pytest.raises(sa.exc.DisconnectionError) as failure:
                await Prepared(PID).rows(db)
            assert database.is_outage(failure.value)
    async with pool.connection() as db:
        assert await Prepared(PID).rows(db)


@pytest.fixture
async def things(pool):
    table = sa.Table(
        f"things_{new_id()}",
        sa.MetaData(schema="public"),
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("status", named(ClusterStatus)),
        sa.Column("problem", Json(Problem)),
        sa.Column("price", sa.Numeric),
    )
    async with pool.connection() as db:
        await db.run_sync(table.create)
    yield table
    async with pool.connection() as db:
        await db.run_sync(table.drop)


async def test_prepared_statements_write_and_read_what_sqlalchemy_would(pool, things):
    problem = Problem(code="conflict", detail="'); DROP é")
    full = {"id": 1, "status": ClusterStatus.UP, "problem": problem, "price": Decimal("0.10")}
    empty = dict.fromkeys(full) | {"id": 2}
    change = Prepared(sa.update(things).where(things.c.id == sa.bindparam("thing")))
    listing = sa.select(things).order_by(things.c.id)
    async with pool.connection() as db:
        await Prepared(sa.insert(things)).run(db, full, empty)
        await change.run(db, {"thing": 1, "price": Decimal("0.25")})
        await change.run(db, {"thing": 2, "status": ClusterStatus.STOPPED})
        rows = await Prepared(listing).rows(db)
        assert rows == (await db.execute(listing)).all()
        assert await Prepared(listing.where(things.c.problem.is_(None))).rows(db) == rows[1:]
        assert await Prepared(listing.filter_by(status=ClusterStatus.UP)).rows(db) == rows[:1]
    assert rows[0]._asdict() == full | {"price": Decimal("0.25")}
    assert rows[1].status is ClusterStatus.STOPPED


async def test_a_default_that_would_be_skipped_is_refused(pool):
    table = sa.Table("t", sa.MetaData(), sa.Column("a"), sa.Column("at", onupdate=now))
    async with pool.connection() as db:
        with pytest.raises(TypeError, match="has a default"):
            await Prepared(sa.update(table)).run(db, {"a": 1})


@pytest.mark.parametrize("ending", ["raises", "is cancelled", "is cancelled in a statement"])
async def test_a_transaction_that_does_not_finish_leaves_nothing(pool, things, ending):
    add, written = Prepared(sa.insert(things)), asyncio.Event()

    async def write():
        async with pool.transaction() as db:
            await add.run(db, {"id": 1})
            await db.execute(sa.insert(things), {"id": 2})
            written.set()
            if ending == "raises":
                raise ZeroDivisionError
            sleep = Prepared(sa.select(sa.func.pg_sleep(3600))).rows
            await (sleep(db) if "statement" in ending else asyncio.Event().wait())

    writing = asyncio.create_task(write())
    await written.wait()
    if ending != "raises":
        writing.cancel()
    with pytest.raises((ZeroDivisionError, asyncio.CancelledError)):
        await writing
    async with pool.transaction() as db:
        await add.run(db, {"id": 1, "price": 1})  # It would wait for a lock that was left.
    async with pool.connection() as db:
        assert (await db.execute(sa.select(*things.c["id", "price"]))).all() == [(1, 1)]


async def test_a_query_gets_a_connection_however_many_passes_wait_for_one(start):
    begun, inside, go_on = [], [], asyncio.Event()

    async def hold(lease):
        begun.append(lease.key)
        async with lease.transaction():
            inside.append(lease.key)
            await go_on.wait()

    service = await start(lambda service: service.reconcile("thing", hold))
    async with service.transaction() as tx:
        for number in range(20):
            tx.wake("thing", str(number))
    await eventually(lambda: len(begun) == 20 and len(inside) >= SIZE - 1)
    async with service.connection() as db:
        assert await db.scalar(PID)
    assert len(inside) == SIZE - 1
    go_on.set()
    await eventually(lambda: len(inside) == 20)


async def test_idle_connections_are_closed_and_one_in_use_is_not(pool):
    pool.idle_seconds = 0.05

    async def use():
        async with pool.connection() as db:
            return await db.scalar(PID)

    await asyncio.gather(use(), use(), use())
    async with pool.connection() as held:

        async def is_alone():
            return await held.scalar(OPEN) == 1

        await eventually(is_alone)
        await held.execute(sa.select(sa.func.pg_sleep(0.1)))
        assert await held.scalar(PID) not in await asyncio.gather(use(), use())
