"""A connection to NATS that breaks at the worst moment."""

import asyncio

import uvloop
from nats.js import JetStreamContext

from skybus_shared.runtime.bus import Bus
from tests.runtime.small_service import has_done, send, wire_up
from tests.waiting import eventually


def test_a_write_just_after_the_break_raises_nothing(settings):
    async def write_into_the_break():
        async with Bus.as_admin(settings().nats("optimizer")) as bus:
            client = bus.client
            # As if it were still at what had arrived before the break.
            client._reading_task.cancel()
            client._transport._io_writer.transport.abort()
            await client._transport.wait_closed()
            for _ in range(5):
                await client.publish("anywhere")
                await asyncio.sleep(0)
            await eventually(lambda: client.stats["reconnects"] and client.is_connected)
            await client.flush()

    uvloop.run(write_into_the_break())  # As the services do.


async def test_a_pull_that_fails_in_a_new_way_is_repeated(start, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise RuntimeError("the handler is closed")

    monkeypatch.setattr(JetStreamContext.PullSubscription, "fetch", fail_once)
    service = await start(wire_up)
    await send(service, "later")
    await has_done(service, "later")
