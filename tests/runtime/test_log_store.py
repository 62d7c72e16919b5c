"""The log-aggregator, given chunks as a bad day would deliver them."""

import asyncio
import random
from datetime import UTC, datetime
from itertools import pairwise
from types import SimpleNamespace

import sqlalchemy as sa

from skybus_logs import gaps, handlers, reconciler, store
from skybus_logs.app import build_app
from skybus_logs.policy import Policy
from skybus_shared.contracts.logs import CloseLog, LogChunk, ReadLogs
from skybus_shared.runtime import wire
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


async def test_a_log_that_is_cut_short_ends_only_after_the_chunks_on_their_way(
    settings, aggregator
):
    service, let_in = build_app(settings()), asyncio.Event()
    receive = service.inbox.receive

    async def receive_chunks_late(raw):
        if raw.subject == LogChunk.route:
            await let_in.wait()
        await receive(raw)

    async def is_known():
        async with service.connection() as db:
            return await db.scalar(sa.text("SELECT id FROM logs"))

    async def read_if_closed():
        page = await service.bus.ask(ReadLogs(**LOG, offsets={0: 0}))
        return page.closed and page

    service.inbox.receive = receive_chunks_late
    async with service.running():
        chunk = LogChunk(**LOG, rank=0, offset=0, time=datetime.now(UTC), data=b"last words")
        await service.bus.publish(
            chunk.route, wire.encode(chunk), message_id=None, traceparent=None
        )
        async with service.transaction() as tx:
            tx.send(CloseLog(**LOG, rank=0, size=None))
        await eventually(is_known)
        assert not await read_if_closed()
        let_in.set()
        page = await eventually(read_if_closed)
        assert ([span.data for span in page.spans], page.cut_short) == ([b"last words"], [0])


async def test_those_who_wait_for_the_backlog_share_a_look_that_began_after_they_came():
    looks = []

    async def worked_off(*_, **__):
        looks.append(look := asyncio.Future())
        return await look

    backlog = gaps.Backlog(SimpleNamespace(name="", bus=SimpleNamespace(worked_off=worked_off)))
    first = asyncio.create_task(backlog.is_worked_off())
    await eventually(lambda: looks)
    later = asyncio.gather(*(backlog.is_worked_off() for _ in range(20)))
    await asyncio.sleep(0)
    looks[0].set_result(True)
    await eventually(lambda: looks[1:])
    looks[1].set_result(False)
    assert (await first, await later, len(looks)) == (True, [False] * 20, 2)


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
