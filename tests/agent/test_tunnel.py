import asyncio
import random
import socket

import pytest

from skybus_shared.link.mux import ChannelClosed
from tests.agent.stand_in import read_all
from tests.waiting import alive, eventually


async def exchange(channel, data):
    with channel:
        answer = asyncio.create_task(read_all(channel))
        await channel.send(data)
        channel.end()
        return await answer


async def test_ports_carry_several_connections_with_half_close(node):
    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])
        writer.close()

    async with await asyncio.start_server(reverse, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        requests = [random.Random(n).randbytes(n * 2**20) for n in range(4)]
        channels = [await node.open(kind="port", port=port) for _ in requests]
        answers = await asyncio.gather(*map(exchange, channels, requests))
    assert answers == [request[::-1] for request in requests]


async def test_refusals_give_their_cause(node):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        for cause, header in {
            "connection refused": {"kind": "port", "port": unlistening.getsockname()[1]},
            "not a port number": {"kind": "port", "port": 70_000},
            "needs a command": {"kind": "exec"},
            "does not know channels": {"kind": "teleport"},
        }.items():
            with pytest.raises(ChannelClosed, match=cause):
                await node.open(**header)


async def test_an_exec_is_a_clean_stream_in_the_environment_of_jobs(node):
    (node.home / ".bashrc").write_text("echo noise; read -r stolen; export FROM=bashrc")
    await node.output_of("true", own_python=True)
    data = random.Random(5).randbytes(5 * 2**20)
    channel = await node.open(kind="exec", command='cat; echo "$FROM $PWD $VIRTUAL_ENV" >&2')
    trailer = f"bashrc {node.workdir} {node.home}/sky-user-env\n"
    assert await exchange(channel, data) == data + trailer.encode()


async def test_a_failed_exec_gives_its_output_and_then_its_status(node):
    channel = await node.open(kind="exec", command="setsid sleep 1000 & echo oops; exit 3")
    assert await channel.receive() == b"oops\n"
    with pytest.raises(ChannelClosed, match=r"^exit status 3$"):
        await channel.receive()


async def test_an_exec_ends_with_its_channel_or_its_agent(node):
    command = "sleep 1000 & echo $$ $!; wait"
    closed, orphaned = [await node.open(kind="exec", command=command) for _ in range(2)]
    first, second = (await closed.receive()).split(), (await orphaned.receive()).split()
    closed.close()
    await eventually(lambda: not any(map(alive, first)))
    assert all(map(alive, second))
    await node.kill_agent()
    await eventually(lambda: not any(map(alive, second)))
