"""A node that has been used before."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.sessions import Session
from tests.agent.stand_in import read_all


async def test_a_node_that_has_the_agent_is_not_sent_it_again(node):
    await node.connect()
    await node.kill_agent()
    await node.relay.wait()
    node.bundle = node.bundle._replace(data=bytes(len(node.bundle.data)))  # Of no use, if sent.
    await node.connect()
    assert await node.output_of("echo hi") == "hi\n"


async def test_a_node_whose_disk_is_full_lets_its_user_in_to_make_room_and_then_runs_jobs(node):
    if sys.platform != "linux" or subprocess.run(["unshare", "-Urm", "true"]).returncode:  # noqa: ASYNC221
        pytest.skip("a small disk needs a user namespace, which this host refuses")
    small_disk = 'mount -t tmpfs -o size=2m none "$HOME" && exec "$@"'
    node.wrapper = ["unshare", "-Urm", "sh", "-c", small_disk, "sh"]
    await node.connect()
    node.home = Path(f"/proc/{node.hello['pid']}/root{node.home}")
    await node.reported(await node.start("cat /dev/zero >big"), "drained")
    assert "No space left" in (await node.run("true")).reason
    assert await read_all(await node.open(kind="exec", command="ls")) == b"big\n"
    session = await Session.shell(node, "rm ~/sky_workdir/big")
    assert await session.status() == 0
    assert await node.output_of("echo again") == "again\n"
