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


async def send_in_vain(bus, monkeypatch, pipe, data):
    async def lose(*_):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(bus.client, "publish", lose)
        await pipe.send(data)


async def test_lost_frames_come_again_in_order_and_once(start, monkeypatch):
    monkeypatch.setattr("skybus_shared.runtime.pipe._BEAT_SECONDS", 0.02)
    bus = (await start(lambda _: None)).bus
    async with Pipe.open(bus, "t", "gateway") as near, Pipe.open(bus, "t", "node") as far:
        await near.send(b"first")
        await send_in_vain(bus, monkeypatch, near, b"second")
        await near.send(b"third")
        assert [await far.receive() for _ in range(3)] == [b"first", b"second", b"third"]
        await send_in_vain(bus, monkeypatch, near, b"last")  # Only a beat shows this gap.
        assert await far.receive() == b"last"


async def test_a_frame_that_is_lost_for_good_breaks_the_pipe_rather_than_the_data(
    start, monkeypatch
):
    bus = (await start(lambda _: None)).bus
    async with Pipe.open(bus, "t", "node") as far:
        async with Pipe.open(bus, "t", "gateway") as near:
            await near.send(b"first")
            await send_in_vain(bus, monkeypatch, near, b"second")
        assert await far.receive() == b"first"
        with pytest.raises(PipeClosed, match="lost"):
            await far.receive()


async def test_a_peer_that_has_died_is_not_waited_for(start, monkeypatch):
    monkeypatch.setattr("skybus_shared.runtime.pipe._BEAT_SECONDS", 0.02)
    bus = (await start(lambda _: None)).bus
    async with Pipe.open(bus, "t", "gateway") as near:
        await near.send(b"is anyone there?")
        with pytest.raises(PipeClosed, match="is gone"):
            await near.receive()
