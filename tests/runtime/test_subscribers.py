"""What the subscribers' credentials allow, on a real NATS with the standalone server's accounts."""

import asyncio
import json
from contextlib import suppress

import nats
import pytest
from nats.js.api import ConsumerConfig
from nats.js.errors import APIError

from skybus_gateway.events import subscribers
from skybus_shared.runtime import topology
from skybus_shared.runtime.topology import COMMANDS, EVENTS, LOGS, PUBLIC_EVENTS
from tests.waiting import eventually

OURS = {"evt.job.failed": EVENTS, "cmd.alerts.anything": COMMANDS, "log.chunk": LOGS}


@pytest.fixture
async def inside(start, jetstream):
    service = await start(lambda s: s.repeat("subscribers", lambda: subscribers.serve(s.bus)))
    filters = {stream: [f"skybus.{subject}"] for subject, stream in OURS.items()}
    await topology.declare(jetstream, "alerts", filters)
    for subject in OURS:
        await jetstream.publish(f"skybus.{subject}", subject.encode())
    return service.bus.client


@pytest.fixture
async def outside(backends, inside):
    async def ignore(error):
        pass

    async with await nats.connect(backends.subscriber_url, error_cb=ignore) as connection:
        yield connection


async def state_of(jetstream):
    found = {}
    for stream in OURS.values():
        consumers = await jetstream.consumers_info(stream)
        found[stream] = (
            (await jetstream.stream_info(stream)).state,
            [(each.config, each.delivered.stream_seq, each.num_pending) for each in consumers],
        )
    return found


async def test_a_subscriber_has_durable_consumers_of_its_own_up_to_a_limit(outside, jetstream):
    theirs = outside.jetstream()
    events = await theirs.pull_subscribe("skybus.evt.job.*", "alerts", stream=PUBLIC_EVENTS)
    (old,) = await events.fetch(timeout=60)
    assert (old.subject, old.data) == ("skybus.evt.job.failed", b"evt.job.failed")
    await old.ack_sync(60)
    await jetstream.publish("skybus.evt.pool.ready", b"other")
    await jetstream.publish("skybus.evt.job.running", b"new")
    again = await theirs.pull_subscribe("skybus.evt.job.*", "alerts")
    assert (await again.fetch(timeout=60))[0].data == b"new"
    assert (await jetstream.consumer_info(EVENTS, "alerts")).num_pending == 1  # Ours, of that name.

    for number in range(subscribers.MAX_CONSUMERS - 1):
        await theirs.add_consumer(PUBLIC_EVENTS, durable_name=f"c{number}", mem_storage=True)
    with pytest.raises(APIError, match="maximum consumers"):
        await theirs.add_consumer(PUBLIC_EVENTS, durable_name="one-more")
    assert await theirs.delete_consumer(PUBLIC_EVENTS, "c0")
    assert len(await theirs.consumers_info(PUBLIC_EVENTS)) == subscribers.MAX_CONSUMERS - 1


async def test_a_subscriber_can_do_nothing_else(inside, outside, jetstream):
    theirs, heard, reached = outside.jetstream(), [], []
    await theirs.add_consumer(PUBLIC_EVENTS, ConsumerConfig(durable_name="mine", ack_wait=0.01))
    await (await theirs.pull_subscribe_bind("mine", PUBLIC_EVENTS)).fetch(timeout=60)
    before = await state_of(jetstream)

    async def hear(message):
        heard.append(message)

    async def reach(message):
        reached.append(message.subject)

    for subject in ">", "skybus.>", "_in.>", "_INBOX.>", "$JS.>":
        await outside.subscribe(subject, cb=hear)
    await inside.subscribe("skybus.*.*.*", cb=reach)
    await inside.flush()
    subjects = [f"skybus.{each}" for each in (*OURS, "qry.gateway.reveal_secrets", "sig.job.1")]
    for stream in OURS.values():
        subjects += [f"$JS.API.STREAM.{verb}.{stream}" for verb in ("MSG.GET", "PURGE", "DELETE")]
        subjects += [f"$JS.API.CONSUMER.{verb}.{stream}.alerts" for verb in ("MSG.NEXT", "DELETE")]
        subjects += [f"$JS.API.CONSUMER.CREATE.{stream}.new", f"$JS.ACK.{stream}.alerts.1.1.1.1.0"]
    subjects += [f"$JS.API.STREAM.{verb}.{PUBLIC_EVENTS}" for verb in ("PURGE", "DELETE")]
    for subject in subjects:
        await outside.publish(subject, b"", reply="_INBOX.answer")
        # A request that is allowed, whose answer NATS would publish there.
        for allowed in "INFO", "MSG.NEXT":
            await outside.publish(f"$JS.API.CONSUMER.{allowed}.{PUBLIC_EVENTS}.mine", reply=subject)
    for key in "deliver_subject", "Deliver_Subject":
        config = {"durable_name": "push", key: "skybus.cmd.alerts.anything"}
        body = json.dumps({"stream_name": PUBLIC_EVENTS, "config": config}).encode()
        answer = await outside.request(f"$JS.API.CONSUMER.CREATE.{PUBLIC_EVENTS}.push", body, 60)
        assert b"only pull consumers" in answer.data

    await inside.publish("_INBOX.ours", b"private")
    with suppress(nats.errors.Error):
        await inside.request("skybus.qry.optimizer.unknown", b"private", 0.01)
    await eventually(lambda: reached)
    await asyncio.gather(inside.flush(), theirs.consumer_info(PUBLIC_EVENTS, "mine"))
    assert reached == ["skybus.qry.optimizer.unknown"]
    assert await state_of(jetstream) == before
    assert (await jetstream.stream_info(PUBLIC_EVENTS)).state.messages == 1
    assert heard
    assert {m.subject.partition(".")[0] for m in heard} == {"_INBOX"}
    assert not [m for m in heard if m.data and m.subject in ("_INBOX.answer", "_INBOX.ours")]
