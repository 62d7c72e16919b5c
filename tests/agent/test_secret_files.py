"""Secrets that a task wants as files."""

import os
import signal

from tests.agent.stand_in import setup_step

NETRC = "machine example.test\npassword swordfish\n"


async def test_a_file_is_private_masked_shared_and_then_gives_way_to_what_was_there(node):
    (node.home / ".netrc").write_text("the user's own")
    files = {"~/.netrc": NETRC}
    first = await node.start(setup_step("echo ready"), "sleep 600", secret_files=files)
    await node.printed(first, "ready")

    output = await node.output_of("stat -c %a ~/.netrc; cat ~/.netrc", secret_files=files)
    assert output == "600\n***\n"
    assert (node.home / ".netrc").read_text() == NETRC
    clash = await node.run("true", secret_files={"~/.netrc": "another's"})
    assert "at ~/.netrc: a job that is still running has another secret" in clash.reason
    assert (node.home / ".netrc").read_text() == NETRC

    await node.cancel(first)
    assert (node.home / ".netrc").read_text() == "the user's own"
    assert await node.output_of("grep -rls -D skip 'sword[f]ish' ~; true") == ""


async def test_a_file_goes_also_when_its_runner_is_killed(node):
    name = await node.start("echo $PPID.; sleep 600", secret_files={"keys/a": NETRC})
    runner = int((await node.printed(name, ".")).partition(".")[0])
    assert (node.workdir / "keys/a").read_text() == NETRC
    os.kill(runner, signal.SIGKILL)
    assert (await node.result(name)).outcome == "lost"
    assert not list((node.workdir / "keys").iterdir())
    assert "it is a folder" in (await node.run("true", secret_files={"keys": NETRC})).reason
