import asyncio
import random
import socket
import time
from types import SimpleNamespace

import pytest

from skybus_provisioner.links.transfers import forward_log
from skybus_shared.contracts.logs import LogChunk
from skybus_shared.link import frames, mux
from skybus_shared.link.frames import Decoder, Frame, Kind, encode
from skybus_shared.link.mux import ChannelClosed, Link, LinkError, MessageTooLarge
from skybus_shared.runtime import wire
from tests.agent.stand_in import read_all


@pytest.fixture
async def streams():
    ends = [await asyncio.open_unix_connection(sock=end) for end in socket.socketpair()]
    yield ends
    for _, writer in ends:
        writer.close()


@pytest.fixture
async def links(streams):
    pair = Link(*streams[0]), Link(*streams[1], on_node=True)
    pumps = asyncio.gather(*(link.run() for link in pair), return_exceptions=True)
    yield pair
    pair[0].close()
    assert all(isinstance(error, LinkError) for error in await pumps)


async def channel_pair(links):
    return await links[0].open({"kind": "test"}), await links[1].accept()


def test_frames_survive_any_split():
    dice = random.Random(1)
    sent = [
        Frame(dice.choice(list(Kind)), n, dice.randbytes(dice.randrange(99))) for n in range(99)
    ]
    wire = b"".join(encode(*frame) for frame in sent)
    for size in (1, 7, 100, len(wire)):
        decoder = Decoder()
        pieces = [wire[start : start + size] for start in range(0, len(wire), size)]
        assert [frame for piece in pieces for frame in decoder.feed(piece)] == sent


async def test_bytes_and_messages_of_many_windows_arrive_whole(links):
    down, up = await channel_pair(links)
    assert up.header == {"kind": "test"}
    message, data = {"script": "é" * 2**20}, random.Random(2).randbytes(3 * 2**20)
    assert (await asyncio.gather(down.send_json(message), up.receive_json()))[1] == message
    down.end()
    assert await up.receive_json() is None
    reading = asyncio.create_task(read_all(down))
    await up.send(data)
    up.end()
    assert await reading == data


async def test_many_short_lines_reach_the_bus_in_few_chunks(links):
    """With one for each line, a chatty job outran the log-aggregator, and held up every log."""
    down, up = await channel_pair(links)
    lines, chunks = [b"line %d\n" % number for number in range(200)], []
    assignment = SimpleNamespace(job_uid="j", epoch=1, rank=0, script=None, traceparent=None)
    assignment.ownership = lambda: {"owner": "anna", "workspace": "default"}

    async def publish(_, body, **__):
        chunks.append(wire.decode(LogChunk, body))

    async def chatter():
        for line in lines:
            await up.send(line)
            await asyncio.sleep(0.001)
        up.end()

    began = time.monotonic()
    bus = SimpleNamespace(publish=publish)
    await asyncio.gather(chatter(), forward_log(down, bus, assignment, 0))
    assert b"".join(chunk.data for chunk in chunks) == b"".join(lines)
    assert len(chunks) <= 30 + 12 * (time.monotonic() - began)


async def test_a_stalled_channel_holds_up_no_other(links):
    _, flooded = await channel_pair(links)
    control, node_control = await channel_pair(links)
    flood = asyncio.create_task(flooded.send(bytes(8 * mux.UP.window)))
    for number in range(20):
        await node_control.send_json(number)
        assert await control.receive_json() == number
    assert not flood.done()
    flooded.close()
    with pytest.raises(ChannelClosed):
        await flood


async def test_a_close_comes_after_the_data_and_gives_its_reason(links):
    down, up = await channel_pair(links)
    await up.send(b"last words")
    up.close("exit status 3\x1b")
    await down.wait_closed()
    assert [await down.receive(4), await down.receive()] == [b"last", b" words"]
    for use in (down.receive(), down.send(b"more")):
        with pytest.raises(ChannelClosed, match=r"^exit status 3\?$"):
            await use


async def test_an_oversized_message_is_refused_and_the_channel_lives(links):
    down, up = await channel_pair(links)
    with pytest.raises(MessageTooLarge):
        await down.send_json("x" * mux.DOWN.message)
    await down.send_json("small")
    assert await up.receive_json() == "small"


async def test_open_waits_for_a_free_slot(links):
    pairs = [await channel_pair(links) for _ in range(mux.MAX_CHANNELS)]
    one_more = asyncio.create_task(links[0].open({"last": True}))
    await pairs[1][0].send(b"ping")
    assert await pairs[1][1].receive() == b"ping"
    assert not one_more.done()
    pairs[0][1].close()
    await one_more
    assert (await links[1].accept()).header == {"last": True}


async def test_the_end_of_a_link_wakes_everything(links):
    down, _ = await channel_pair(links)
    waits = asyncio.gather(down.receive(), links[0].accept(), return_exceptions=True)
    links[1].close()
    assert [type(error) for error in await waits] == [ChannelClosed, LinkError]


async def test_a_silent_peer_is_noticed(streams):
    with pytest.raises(LinkError, match="nothing heard"):
        await Link(*streams[0], ping_seconds=0.01).run()
    assert await streams[1][0].read() == encode(Kind.PING) * mux.MISSED_PINGS


OPEN = encode(Kind.OPEN, 1, b"{}")


def message(data):
    return OPEN + encode(Kind.DATA, 1, len(data).to_bytes(4, "big") + data)


VIOLATIONS = {
    "unknown kind of frame": b"Welcome to the machine",
    "over the limit of 65536": b"\2\0\0\0\1\xff\xff\xff\xff",
    "which is not open": encode(Kind.DATA, 5, b"x"),
    "may not open channel 2": encode(Kind.OPEN, 2, b"{}"),
    "may not open channel 1": OPEN + OPEN,
    "not a JSON object": encode(Kind.OPEN, 1, b"[]"),
    "header is over": encode(Kind.OPEN, 1, b" " * 5000 + b"{}"),
    "more than its credit": OPEN + encode(Kind.DATA, 1, bytes(frames.MAX_PAYLOAD)) * 5,
    "more credit than was used": OPEN + encode(Kind.CREDIT, 1, b"\1"),
    "after ending it": OPEN + encode(Kind.END, 1) + encode(Kind.DATA, 1, b"x"),
    "more than 512 channels": b"".join(
        encode(Kind.OPEN, number, b"{}") + encode(Kind.CLOSE, number)
        for number in range(1, 2 * mux.MAX_CHANNELS + 2, 2)
    ),
}
BAD_MESSAGES = {
    "too large": OPEN + encode(Kind.DATA, 1, (mux.UP.message + 1).to_bytes(4, "big")),
    "too deep": message(b"[" * 60_000),
    "not a number": message(b"NaN"),
    "not UTF-8": message(b'"\xff"'),
}


@pytest.mark.parametrize("cause", VIOLATIONS)
async def test_a_node_that_breaks_the_rules_loses_its_link(streams, cause):
    streams[1][1].write(VIOLATIONS[cause])
    with pytest.raises(LinkError, match=cause):
        await Link(*streams[0]).run()


@pytest.mark.parametrize("case", BAD_MESSAGES)
async def test_a_bad_message_ends_the_link(streams, case):
    streams[1][1].write(BAD_MESSAGES[case])
    link = Link(*streams[0])
    pump = asyncio.create_task(link.run())
    channel = await link.accept()
    for wait in (channel.receive_json(), pump):
        with pytest.raises(LinkError, match="a message"):
            await wait


async def test_a_widened_channel_takes_more_from_a_node_unread(links):
    sender = await links[1].open({})
    receiver = await links[0].accept()
    receiver.widen()
    await sender.send(bytes(mux.DOWN.window))
    sender.end()
    assert len(await read_all(receiver)) == mux.DOWN.window
