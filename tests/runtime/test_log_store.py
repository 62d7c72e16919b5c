"""The log-aggregator, given chunks as a bad day would deliver them."""

import random
from datetime import UTC, datetime
from itertools import pairwise

import sqlalchemy as sa

from skybus_logs import handlers, reconciler, store
from skybus_logs.app import build_app
from skybus_logs.policy import Policy
from skybus_shared.contracts.logs import CloseLog, LogChunk, ReadLogs
from tests.runtime.aggregator import aggregator as aggregator
from tests.waiting import eventually

LOG = {"owner": "tester", "workspace": "default", "job_uid": "job", "attempt": 1}


async def test_chunks_that_repeat_overlap_and_overtake_give_each_byte_once(
    settings, aggregator, monkeypatch
):
    # These are even published out of order, so on a slow day a gap would be given up as lost.
    monkeypatch.setattr(handlers, "GAP_AFTER_SECONDS", 3600)
    chance = random.Random(5)
    content = chance.randbytes(50_000)
    messages = [CloseLog(**LOG, rank=0, size=len(content))]
    for _ in range(3):  # As three links would, each cutting the output at other places.
        cuts = [0, *sorted(chance.sample(range(1, len(content)), 40)), len(content)]
        messages += [
            LogChunk(**LOG, rank=0, offset=start, time=datetime.now(UTC), data=content[start:stop])
            for start, stop in pairwise(cuts)
        ]
    chance.shuffle(messages)
    service = build_app(settings())

    async def read(offset=0, **address):
        return await service.bus.ask(ReadLogs(**LOG | address, offsets={0: offset}))

    async def is_whole():
        data, page = b"", None
        while page is None or page.more:  # A page holds only so many unpacked pieces.
            page = await read(len(data))
            assert page.spans or not page.more
            data += b"".join(span.data for span in page.spans)
        assert content.startswith(data)
        assert data == content or not page.closed
        return page.closed

    async def is_packed():
        async with service.transaction() as tx:
            tx.wake(store.PACK, "1")
            return not await tx.db.scalar(sa.text("SELECT count(data) FROM pieces"))

    async with service.running():
        for number, message in enumerate(messages):
            async with service.transaction() as tx:
                tx.send(message)
                if number % 10 == 9 and await tx.db.scalar(sa.text("SELECT id FROM logs")):
                    tx.wake(store.PACK, "1")
            await is_whole()
        await eventually(is_whole)
        await eventually(is_packed)
        assert await is_whole()
        assert (await read(workspace="other")).spans == []


async def test_the_room_that_packed_chunks_took_is_given_back(settings, jetstream):
    service = build_app(settings())

    async def ask(statement):
        async with service.connection() as db:
            return await db.scalar(sa.text(statement))

    async def is_small_again():
        await reconciler.free_room(service)
        return await ask("SELECT pg_total_relation_size('pieces')") < 2**20

    data, address = random.Random(1).randbytes(100_000), LOG | {"job_uid": "flood", "rank": 0}
    async with service.running():
        async with service.transaction() as tx:
            for offset in range(0, 50 * len(data), len(data)):
                chunk = LogChunk(**address, offset=offset, time=datetime.now(UTC), data=data)
                await handlers.store_chunk(Policy(settings()), tx, chunk)
            assert await tx.db.scalar(sa.text("SELECT pg_total_relation_size('pieces')")) > 2**22
        async with service.transaction() as tx:
            await tx.db.execute(sa.text("DELETE FROM pieces WHERE data IS NOT NULL"))
        await eventually(is_small_again)
