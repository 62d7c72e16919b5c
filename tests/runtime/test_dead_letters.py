"""Setting a message aside, and replaying or discarding it."""

import asyncio
import json

import pytest

from skybus_shared.contracts.base import SERVER, Owned, Refusal
from skybus_shared.contracts.dead_letters import DeadLetterEvent
from skybus_shared.runtime import reading, replaying, wire
from skybus_shared.runtime.dead_letters import Shelf
from tests.runtime.small_service import WHO, Say, column, done, send, settled, write
from tests.waiting import eventually


class Flaky:
    """A handler with a bug, until it is mended."""

    def __init__(self):
        self.is_mended = False

    def wire(self, service):
        service.inbox.retry_delays = (0.01,)
        service.handle(Say, self.handle)

    async def handle(self, tx, command):
        await write(tx, command)
        if not self.is_mended:
            raise RuntimeError(f"cannot say {command.word}")


async def letters(service, count):
    async def are_there():
        found = [letter async for letter in Shelf(service.bus).read()]
        return len(found) == count and [found]

    return (await eventually(are_there))[0]


async def settle(service, letter, *, replay=True):
    settled = await replaying.settle(service.bus, Owned(**SERVER), letter.about.id, replay=replay)
    return settled.outcome


async def events(service):
    async def is_sent():
        return not await column(service, "SELECT id FROM outbox")

    await eventually(is_sent)
    stored = reading.stored(service.bus, "SKYBUS_EVENTS", "skybus.evt.>")
    return [json.loads(message.data) async for message in stored]


async def test_a_replay_is_handled_once_however_many_ask_and_only_once_it_can_be(start, jetstream):
    flaky = Flaky()
    service = await start(flaky.wire)
    await send(service, "swordfish")
    [letter] = await letters(service, 1)
    await settled(jetstream)
    assert letter.about.error.startswith("RuntimeError in ")
    assert letter.shown() == [{**WHO, "request_id": None, "own_only": False, "word": "***"}]

    with pytest.raises(Refusal, match="still cannot handle dead letter 1: RuntimeError"):
        await settle(service, letter)
    assert (await letters(service, 1), await done(service)) == ([letter], [])

    flaky.is_mended = True
    answers = await asyncio.gather(
        *(settle(service, letter) for _ in range(5)), return_exceptions=True
    )
    others = [(getattr(each, "problem", None) and each.problem.code) or each for each in answers]
    assert others.count("handled") == 1
    assert set(others) <= {"handled", "settled_before", "not-found"}
    assert (await letters(service, 0), await done(service)) == ([], ["swordfish"])
    told = await events(service)
    assert [(event["type"], event["entityversion"]) for event in told] == [
        ("skybus.dead_letter.added", 1),
        ("skybus.dead_letter.replayed", 2),
    ]
    assert "swordfish" not in json.dumps(told)
    assert (await jetstream.stream_info("SKYBUS_COMMANDS")).state.last_seq == 1


async def test_a_letter_that_outlives_its_replay_is_not_handled_again(start, monkeypatch):
    async def crash(shelf, letter):
        raise OSError("a crash")

    flaky = Flaky()
    service = await start(flaky.wire)
    await service.bus.publish(
        Say.route, wire.encode(Say(**WHO, word="no id")), message_id=None, traceparent=None
    )
    [letter] = await letters(service, 1)
    flaky.is_mended = True
    with monkeypatch.context() as patch, pytest.raises(OSError, match="a crash"):  # noqa: PT012
        patch.setattr(Shelf, "remove", crash)
        await settle(service, letter)
    assert await settle(service, letter) == "settled_before"
    assert (await letters(service, 0), await done(service)) == ([], ["no id"])


async def test_what_was_withdrawn_answered_or_discarded_is_not_handled(start, jetstream):
    flaky = Flaky()
    service = await start(flaky.wire)
    async with service.transaction() as tx:
        tx.send(Say(**WHO, word="withdrawn"), message_id="taken-back")
    await letters(service, 1)
    await send(service, "down", request_id="abc")
    withdrawn, answered = await letters(service, 2)
    await settled(jetstream, left=1)  # The answer that fails its request.
    flaky.is_mended = True
    async with service.transaction() as tx:
        await tx.ignore("taken-back")

    assert await settle(service, withdrawn) == "not_needed"
    with pytest.raises(Refusal, match="command of request abc, which has ended"):
        await settle(service, answered)
    assert await settle(service, answered, replay=False) == "discarded"
    assert (await letters(service, 0), await done(service)) == ([], [])
    assert (await events(service))[-1]["type"] == "skybus.dead_letter.discarded"


async def test_a_subscriber_that_fails_on_dead_letter_events_starts_no_loop(start, jetstream):
    heard, flaky = [], Flaky()

    async def alert(tx, event):
        if not flaky.is_mended:
            raise RuntimeError
        heard.append(event.id)

    service = await start(lambda s: (flaky.wire(s), s.handle(DeadLetterEvent, alert)))
    await jetstream.publish(Say.route, b"not json")
    garbage, second = await letters(service, 2)
    await service.catch_up(within=60)
    assert garbage.shown() is None
    assert second.about.subject == "skybus.evt.dead_letter.added"
    [added] = await events(service)

    flaky.is_mended = True
    assert await settle(service, second) == "handled"
    assert (heard, await events(service)) == ([added["id"]], [added])
