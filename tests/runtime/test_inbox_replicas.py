"""Two replicas that each have a batch about the same rows."""

import asyncio

import sqlalchemy as sa

from skybus_shared.runtime.inbox import _Delivery
from tests.runtime.small_service import WHO, Say, column
from tests.waiting import eventually


async def test_batches_that_lock_rows_in_opposite_orders_do_not_deadlock(start):
    async def lock(tx, command):
        await tx.db.execute(sa.text("SELECT pg_advisory_xact_lock(:n)"), {"n": int(command.word)})
        locked[command.word].set()
        await eventually(has_other_a_row_or_waits)

    async def has_other_a_row_or_waits():
        waiting = await column(replicas[0], "SELECT pid FROM pg_locks WHERE NOT granted")
        return waiting or all(each.is_set() for each in locked.values())

    def batch(words):
        return [_Delivery(None, None, [Say(**WHO, word=word)], lock) for word in words]

    locked = {"1": asyncio.Event(), "2": asyncio.Event()}
    replicas = [await start(lambda _: None, name) for name in ("a", "b")]
    results = await asyncio.gather(
        replicas[0].inbox._commit(batch("12")), replicas[1].inbox._commit(batch("21"))
    )
    assert results == [["handled"] * 2] * 2
