"""What the provisioner lets a node open towards the gateway, which is a stand-in here."""

import asyncio
import socket
from contextlib import suppress
from types import SimpleNamespace

import pytest

from skybus_provisioner.links import api_lines
from skybus_shared.contracts.api_access import LineOpened, OpenApiLine
from skybus_shared.contracts.attempts import Progress
from skybus_shared.link.mux import ChannelClosed, Link, LinkError
from skybus_shared.runtime import wire
from tests.waiting import eventually


def assignment(name, *, api_access=True, cancel=False, outcome=None):
    return SimpleNamespace(
        attempt_id=name,
        rank=0,
        cancel=cancel,
        script=SimpleNamespace(api_access=api_access),
        progress=Progress(outcome=outcome),
        ownership=lambda: {"owner": "ann", "workspace": "default"},
    )


@pytest.fixture
async def node(start):
    bus = (await start(lambda _: None)).bus
    lines, subjects = api_lines.ApiLines(bus), []
    ends = [await asyncio.open_unix_connection(sock=end) for end in socket.socketpair()]
    ours, theirs = Link(*ends[0]), Link(*ends[1], on_node=True)
    tasks = [asyncio.create_task(link.run()) for link in (ours, theirs)]

    async def answer(raw):
        subjects.append(wire.decode(OpenApiLine, raw.data).subject)
        await raw.respond(wire.encode(LineOpened()))

    async def serve(channel):
        with channel, suppress(LinkError):
            await lines.serve(channel, channel.header["attempt"])

    async def dial(attempt):
        channel = await theirs.open({"kind": "api", "attempt": attempt})
        tasks.append(asyncio.create_task(serve(await ours.accept())))
        await channel.receive_json()
        return channel

    async with bus.listening(OpenApiLine.route, answer):
        yield SimpleNamespace(follow=lines.follow, dial=dial, subjects=subjects, tasks=tasks)
        ours.close()
        await asyncio.gather(*tasks, return_exceptions=True)


async def test_only_an_attempt_that_asked_and_still_runs_has_lines_and_only_so_many(
    node, monkeypatch
):
    monkeypatch.setattr(api_lines, "MAX_LINES", 2)
    others = {"plain": assignment("plain", api_access=False)}
    others["ended"] = assignment("ended", outcome="lost")
    node.follow({"a": assignment("a"), **others}, 600)
    for attempt in "plain", "ended", "another node's":
        with pytest.raises(ChannelClosed, match="has ended, or has no api_server_access"):
            await node.dial(attempt)
    first, second = await node.dial("a"), await node.dial("a")
    serving_first = node.tasks[-2]
    with pytest.raises(ChannelClosed, match="2 connections open"):
        await node.dial("a")
    assert node.subjects == ["attempt:a:0"] * 2

    first.close()
    await eventually(serving_first.done)
    await node.dial("a")
    node.follow({"a": assignment("a", outcome="succeeded")}, 600)
    with pytest.raises(ChannelClosed, match="its attempt has ended"):
        await second.receive()


async def test_a_cancelled_job_has_only_its_grace_whatever_its_node_reports(node):
    node.follow({"a": assignment("a", cancel=True), "b": assignment("b")}, 600)
    cleaning_up, stubborn = await node.dial("a"), await node.dial("b")
    node.follow({name: assignment(name, cancel=True) for name in "ab"}, 0.01)
    with pytest.raises(ChannelClosed, match="its attempt has ended"):
        await stubborn.receive()
    with pytest.raises(ChannelClosed):
        await node.dial("b")
    assert cleaning_up.close_reason is None
