"""A query that may take long is waited for only while its owner lives."""

import asyncio

import pytest

from skybus_shared.contracts.base import Query, Refusal
from tests.runtime.small_service import WHO, Echo
from tests.waiting import eventually


class Ponder(Query[Echo], to="optimizer", name="ponder"):
    seconds = 3600


async def test_a_slow_owner_says_that_it_is_working_and_is_waited_for(start, monkeypatch):
    monkeypatch.setattr("skybus_shared.runtime.queries._WORKING_SECONDS", 0.01)
    signs = []

    async def overhear(message):
        signs.extend(name for name in message.headers or () if name == "Skybus-Working")

    async def ponder(_):
        await eventually(lambda: len(signs) >= 3)
        return Echo(word="at last")

    bus = (await start(lambda service: service.answer(Ponder, ponder))).bus
    async with bus.listening("_in.optimizer.>", overhear):
        assert await bus.ask(Ponder(**WHO)) == Echo(word="at last")


async def test_an_owner_that_took_the_query_and_died_is_given_up(start, monkeypatch):
    monkeypatch.setattr("skybus_shared.runtime.bus.QUERY_SECONDS", 0.05)
    taken = asyncio.Event()

    async def take(_):
        taken.set()

    bus = (await start(lambda _: None)).bus
    monkeypatch.setattr(Ponder, "route", "skybus.qry.nobody.ponder")
    async with bus.listening(Ponder.route, take):
        with pytest.raises(Refusal, match="not answering"):
            await bus.ask(Ponder(**WHO), patience=0)
        await eventually(taken.is_set)
