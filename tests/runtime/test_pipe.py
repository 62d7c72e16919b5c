"""A tunnel's path over core NATS."""

import asyncio

import pytest

from skybus_shared.runtime.pipe import Pipe, PipeClosed


async def test_a_sender_waits_for_a_reader_that_is_behind(start):
    bus = (await start(lambda _: None)).bus
    async with Pipe.open(bus, "t", "gateway") as near, Pipe.open(bus, "t", "node") as far:
        sending = asyncio.create_task(near.send(b"x" * 2**23))
        received = len(await far.receive())
        await bus.client.flush()
        assert not sending.done()
        while received < 2**23:
            received += len(await far.receive())
        await sending


async def test_a_lost_frame_breaks_the_pipe_rather_than_the_data(start, monkeypatch):
    bus = (await start(lambda _: None)).bus

    async def lose(*_):
        pass

    async with Pipe.open(bus, "t", "gateway") as near, Pipe.open(bus, "t", "node") as far:
        await near.send(b"first")
        with monkeypatch.context() as patch:
            patch.setattr(bus.client, "publish", lose)
            await near.send(b"second")
        await near.send(b"third")
        assert await far.receive() == b"first"
        with pytest.raises(PipeClosed, match="lost"):
            await far.receive()
