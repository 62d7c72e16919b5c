"""A replica that is told to stop leaves no query unanswered."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.service import Service
from tests.runtime.conftest import MIGRATIONS
from tests.runtime.small_service import WHO, Ask, Echo
from tests.runtime.test_slow_queries import Ponder
from tests.waiting import eventually


@pytest.fixture
def replica(settings):
    @asynccontextmanager
    async def replica(query, answerer):
        service = Service("optimizer", settings("leaving"), migrations=MIGRATIONS)
        service.answer(query, answerer)
        async with service.running():
            yield

    return replica


async def test_no_query_is_lost_as_replicas_come_and_go(start, replica):
    heard, done = Counter(), asyncio.Event()

    def answerer(name):
        async def answer(_):
            await asyncio.sleep(0.01)  # So that some are in hand at any moment.
            return Echo(word=name)

        return answer

    async def keep_asking():
        while not done.is_set():
            heard[(await bus.ask(Ask(**WHO, word=""), patience=0)).word] += 1

    bus = (await start(lambda service: service.answer(Ask, answerer("staying")))).bus
    askers = asyncio.gather(*(keep_asking() for _ in range(20)))
    try:
        for name in "abc":
            async with replica(Ask, answerer(name)):
                await eventually(lambda name=name: heard[name] > 20 or askers.done())
    finally:
        done.set()
        await askers
    assert heard.keys() == {"staying", "a", "b", "c"}


async def test_a_query_that_it_cannot_finish_goes_to_another_replica(start, replica):
    taken = asyncio.Event()

    async def never(_):
        taken.set()
        await asyncio.Future()

    async def answer(_):
        return Echo(word="from the other")

    other = await start(lambda service: service.answer(Ponder, answer))
    async with replica(Ponder, never):
        while not taken.is_set():  # NATS picks either.
            asking = asyncio.create_task(other.bus.ask(Ponder(**WHO), patience=0))
            await eventually(lambda asking=asking: taken.is_set() or asking.done())
    assert await asking == Echo(word="from the other")


async def test_with_no_other_replica_the_asker_is_told_so(start, replica):
    taken = asyncio.Event()

    async def never(_):
        taken.set()
        await asyncio.Future()

    asker = await start(lambda _: None)
    await asker.queries.stop()
    async with replica(Ponder, never):
        asking = asyncio.create_task(asker.bus.ask(Ponder(**WHO), patience=0))
        await eventually(taken.is_set)
    with pytest.raises(Refusal, match="optimizer is not answering"):
        await asking
