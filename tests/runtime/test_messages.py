"""The inbox and the outbox."""

import asyncio
import json
import os

import pytest
from nats.js import JetStreamContext

from skybus_shared.contracts.base import Command, Refusal
from skybus_shared.runtime import topology, wire
from tests.runtime.small_service import (
    WHO,
    Ask,
    Echo,
    Say,
    column,
    done,
    has_done,
    send,
    settled,
    wire_up,
    write,
)
from tests.waiting import eventually


async def test_a_fetch_that_brings_nothing_does_not_end_the_pull(start, monkeypatch):
    fetch, emptied = JetStreamContext.PullSubscription.fetch, []

    async def empty_at_first(subscription, *arguments):
        if emptied:
            return await fetch(subscription, *arguments)
        emptied.append(subscription)
        return []

    monkeypatch.setattr(JetStreamContext.PullSubscription, "fetch", empty_at_first)
    service = await start(wire_up)
    await send(service, "heard")
    await has_done(service, "heard")
    assert emptied


async def test_a_message_that_repeats_is_handled_once(start, jetstream):
    service = await start(wire_up)
    stream = (await jetstream.stream_info("SKYBUS_COMMANDS")).config
    await jetstream.update_stream(stream.evolve(duplicate_window=0.1))
    body, sequences = wire.encode(Say(**WHO, word="once")), set()

    async def has_stored_three():
        ack = await jetstream.publish(Say.route, body, headers={"Nats-Msg-Id": "same"})
        sequences.add(ack.seq)
        return len(sequences) == 3

    await eventually(has_stored_three)
    await settled(jetstream)
    assert await done(service) == ["once"]


async def test_nothing_is_sent_from_a_transaction_that_fails(start):
    service = await start(wire_up)

    async def fail():
        async with service.transaction() as tx:
            tx.send(Say(**WHO, word="never"))
            raise RuntimeError

    with pytest.raises(RuntimeError):
        await fail()
    await send(service, "later")
    await has_done(service, "later")
    assert await done(service) == ["later"]


async def test_under_load_messages_share_transactions_and_a_bad_one_costs_only_itself(
    start, jetstream
):
    service = await start(wire_up)
    words = [f"word {number:03}" for number in range(300)]
    await send(service, *words[:150], "crash", "refuse", *words[150:])
    await has_done(service, *words)
    await settled(jetstream)
    assert await done(service) == words
    assert len(set(await column(service, "SELECT xmin::text FROM done"))) < len(words)
    assert (await jetstream.stream_info(topology.DEAD_LETTERS)).state.messages == 1


@pytest.mark.parametrize(
    ("word", "code", "tries"), [("crash", "internal", 3), ("refuse", "conflict", 1)]
)
async def test_a_command_that_cannot_succeed_fails_its_request(start, jetstream, word, code, tries):
    seen = []

    async def count(tx, command):
        seen.append(command)
        await write(tx, command)

    service = await start(lambda service: (wire_up(service), service.handle(Say, count)))
    await send(service, word, request_id="abc")

    async def answer():
        state = (await jetstream.stream_info("SKYBUS_COMMANDS")).state
        return state.last_seq == 2 and await jetstream.get_msg("SKYBUS_COMMANDS", 2)

    told = json.loads((await eventually(answer)).data)
    assert (told["answered_request"], told["done"], told["problem"]["code"]) == ("abc", True, code)
    assert (len(seen), await done(service)) == (tries, [])


@pytest.mark.parametrize(
    ("subject", "body"),
    [(Say.route, b"not json"), (Say.route, b"{}"), ("skybus.cmd.optimizer.new", b"{}")],
)
async def test_what_cannot_be_read_becomes_a_dead_letter(start, jetstream, subject, body):
    await start(wire_up)
    await jetstream.publish(subject, body)
    await settled(jetstream)
    letter = await jetstream.get_msg(topology.DEAD_LETTERS, 1)
    assert (letter.data, letter.headers["Skybus-Subject"]) == (body, subject)


async def test_a_withdrawn_message_is_dropped_when_it_comes(start, jetstream):
    service = await start(wire_up)
    async with service.transaction() as tx:
        await tx.ignore("late")
        tx.send(Say(**WHO, word="withdrawn"), message_id="late")
        tx.send(Say(**WHO, word="kept"))
    await has_done(service, "kept")
    await settled(jetstream)
    assert await done(service) == ["kept"]


async def test_messages_wait_out_postgres_and_nats_without_using_up_their_retries(
    start, backends, jetstream
):
    service = await start(wire_up)
    backends.postgres.kill()
    await jetstream.publish(Say.route, wire.encode(Say(**WHO, word="no postgres")))

    async def is_taken():
        return (await jetstream.consumer_info("SKYBUS_COMMANDS", "optimizer")).num_ack_pending

    await eventually(is_taken)
    await asyncio.to_thread(backends.postgres.start)
    await eventually(lambda: _is_well(service))
    await has_done(service, "no postgres")

    backends.nats.kill()
    await eventually(lambda: not service.bus.client.is_connected)
    await send(service, "no nats")
    assert await service.trouble() == "NATS is unreachable"
    await asyncio.to_thread(backends.nats.start)
    await has_done(service, "no nats")
    assert await done(service) == ["no nats", "no postgres"]


async def _is_well(service):
    return await service.trouble() is None


async def test_a_deleted_consumer_shows_in_readiness_and_is_made_again(start, jetstream):
    service = await start(wire_up)
    await jetstream.delete_consumer("SKYBUS_COMMANDS", "optimizer")
    assert await service.trouble() == "a NATS consumer is missing"
    await send(service, "waited")
    await service.mend_topology()
    await has_done(service, "waited")
    assert await service.trouble() is None


async def test_a_message_too_large_for_nats_is_refused_before_it_can_close_the_connection(start):
    service = await start(wire_up)
    with pytest.raises(Refusal, match="limit"):
        await send(service, os.urandom(2**20).hex())
    await send(service, "a" * 2**21)
    await has_done(service, "a" * 2**21)


async def test_every_query_gets_a_reply(start):
    async def echo(query):
        if query.word == "refuse":
            raise Refusal("not-found", "Not here.", "Look there.")
        return Echo(word=query.word[0])

    service = await start(lambda service: service.answer(Ask, echo))
    assert await service.bus.ask(Ask(**WHO, word="hello")) == Echo(word="h")
    for word, code in ("refuse", "not-found"), ("", "internal"):
        with pytest.raises(Refusal) as refusal:
            await service.bus.ask(Ask(**WHO, word=word))
        assert refusal.value.problem.code == code


class Chant(Command, to="optimizer", name="chant"):
    bundled = True

    word: str


async def test_bundled_messages_travel_together_up_to_a_size_and_all_arrive(start):
    service = await start(lambda service: service.handle(Chant, write))
    words = ["two\nlines", "short", *(letter * (wire.MAX_BUNDLE_BYTES // 2) for letter in "ab")]
    async with service.transaction() as tx:
        for word in words:
            tx.send(Chant(**WHO, word=word))
    assert len(tx.outgoing) == 2
    await has_done(service, *words)
    assert await done(service) == sorted(words)
