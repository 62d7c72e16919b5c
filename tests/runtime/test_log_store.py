"""The log-aggregator, given chunks as a bad day would deliver them."""

import random
from datetime import UTC, datetime
from itertools import pairwise

import sqlalchemy as sa

from skybus_logs import store
from skybus_logs.app import build_app
from skybus_shared.contracts.logs import CloseLog, LogChunk, ReadLogs
from tests.waiting import eventually

LOG = {"owner": "tester", "workspace": "default", "job_uid": "job", "attempt": 1}


async def test_chunks_that_repeat_overlap_and_overtake_give_each_byte_once(settings, jetstream):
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

    async def read(**address):
        return await service.bus.ask(ReadLogs(**LOG | address, offsets={0: 0}))

    async def is_whole():
        page = await read()
        data = b"".join(span.data for span in page.spans)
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
