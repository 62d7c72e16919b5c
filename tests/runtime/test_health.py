"""Health says whether work is moving, and the gauges say how much of it waits."""

import asyncio
import time

import httpx
import pytest
import sqlalchemy as sa
from prometheus_client import REGISTRY
from starlette.applications import Starlette

from skybus_shared.runtime import health, probes, topology, wire
from skybus_shared.runtime.health import Front, Stalls
from tests.runtime.small_service import WHO, Say, send, wire_up, write
from tests.waiting import eventually

# What is first in line at 0, 20, 40 and 60 seconds, and at which of those looks it is stuck.
LOOKS = {
    "nothing waits": ([None, None, None, None], []),
    "a backlog that moves": ([1, 2, 3, 4], []),
    "a slow backlog": ([1, 1, 2, 2], []),
    "a line that stands still": ([1, 1, 1, 1], [40, 60]),
    "one that moves again": ([1, 1, 1, 2], [40]),
    "one that was empty in between": ([1, None, 1, 1], []),
}


@pytest.mark.parametrize(("positions", "stuck_at"), LOOKS.values(), ids=list(LOOKS))
def test_a_line_is_stuck_once_its_front_has_stood_still(positions, stuck_at):
    stalls = Stalls()
    assert stuck_at == [
        moment
        for moment, position in zip((0, 20, 40, 60), positions, strict=True)
        if stalls.look({"line": Front(position, 30)} if position else {}, moment)
    ]


async def probe(service, path):
    transport = httpx.ASGITransport(Starlette(routes=probes.probe_routes([service])))
    async with httpx.AsyncClient(transport=transport, base_url="http://probe") as http:
        return await http.get(path)


async def says(service, words):
    service.health.stuck_seconds = 0.05

    async def is_said():
        reply = await probe(service, "/readyz")
        state = reply.json()["services"]["optimizer"]
        assert reply.status_code == (200 if state == "ok" else 503)
        return words in state and state

    return await eventually(is_said)


async def gauge(service, name, **labels):
    await probe(service, "/metrics")
    return REGISTRY.get_sample_value(name, {"service": "optimizer", **labels})


async def test_a_handler_that_hangs_is_a_stuck_inbox(start):
    free = asyncio.Event()

    async def hang(tx, command):
        await free.wait()
        await write(tx, command)

    service = await start(lambda service: service.handle(Say, hang))
    await send(service, "held")
    await says(service, "the inbox is stuck")
    assert await gauge(service, "skybus_service_healthy") == 0
    free.set()
    await says(service, "ok")
    assert await gauge(service, "skybus_service_healthy") == 1


async def test_a_consumer_that_delivers_nothing_is_named(start, jetstream):
    service = await start(wire_up)
    await jetstream.pause_consumer(topology.COMMANDS, "optimizer", "2100-01-01T00:00:00Z")
    for word in "one", "two":
        await jetstream.publish(Say.route, wire.encode(Say(**WHO, word=word)))
    assert await says(service, "consumer") == "the consumer of SKYBUS_COMMANDS does not advance"
    assert await gauge(service, "skybus_consumer_lag_messages", stream=topology.COMMANDS) == 2
    await jetstream.purge_stream(topology.COMMANDS)
    await says(service, "ok")
    assert await gauge(service, "skybus_consumer_lag_messages", stream=topology.COMMANDS) == 0


async def test_work_that_gets_no_turn_is_an_overdue_lease(start):
    free = asyncio.Event()

    async def hang(lease):
        await free.wait()

    service = await start(lambda service: service.reconcile("chore", hang, limit=1))
    async with service.transaction() as tx:
        tx.wake("chore", "first")
        tx.wake("chore", "second")
    assert await says(service, "leases") == "chore leases are overdue"
    free.set()
    await says(service, "ok")


async def test_a_message_that_nats_refuses_is_a_stuck_outbox(start, jetstream):
    service = await start(lambda service: None)
    await jetstream.delete_stream(topology.COMMANDS)
    await send(service, "nowhere to go")
    async with service.connection() as db:
        await db.execute(sa.text("UPDATE outbox SET created_at = now() - interval '1 hour'"))
    assert await says(service, "outbox") == "the outbox is not draining"
    assert await gauge(service, "skybus_outbox_age_seconds") >= 3600
    await topology.declare(jetstream, "optimizer", {})
    await says(service, "ok")
    assert await gauge(service, "skybus_outbox_age_seconds") == 0


async def test_a_postgres_that_is_late_is_not_waited_for_again(start, monkeypatch):
    service = await start(lambda service: None)
    async with service.transaction() as tx:
        await tx.db.execute(sa.text("LOCK TABLE outbox"))
        for seconds in 0.1, 600:
            monkeypatch.setattr(health, "_ANSWER_SECONDS", seconds)
            assert await service.trouble() == "Postgres is not answering"
    await says(service, "ok")


async def test_scrapes_that_overlap_share_a_reading(start):
    service, readings = await start(lambda service: None), []

    async def read():
        readings.append(None)

    service.before_scrape(read)
    transport = httpx.ASGITransport(Starlette(routes=probes.probe_routes([service])))
    async with httpx.AsyncClient(transport=transport, base_url="http://probe") as http:
        for expected in 1, 2:
            await asyncio.gather(*(http.get("/metrics") for _ in range(5)))
            assert len(readings) == expected


async def test_a_blocked_event_loop_shows_as_lag(monkeypatch):
    monkeypatch.setattr(probes, "_TICK_SECONDS", 0.01)
    before = REGISTRY.get_sample_value("skybus_event_loop_lag_seconds_sum")
    measuring = asyncio.create_task(probes.measure_loop_lag())
    await asyncio.sleep(0)
    time.sleep(0.11)  # noqa: ASYNC251
    await eventually(
        lambda: REGISTRY.get_sample_value("skybus_event_loop_lag_seconds_sum") - before >= 0.1
    )
    measuring.cancel()
