import asyncio
import os
import subprocess
import sys

import pytest

from skybus_shared.link import bundle
from skybus_shared.link.mux import LinkError
from tests.agent.pythons import pythons
from tests.agent.stand_in import read_all
from tests.waiting import alive, eventually


def test_the_bundle_is_the_same_in_every_process_and_imports_no_agent():
    code = (
        "import sys; from skybus_shared.link import bundle;"
        "print(bundle.build().digest, 'skybus_agent' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [bundle.build().digest, "False"]


async def test_the_agent_introduces_itself_past_a_login_banner(node):
    node.wrapper = ["sh", "-c", 'printf "Welcome\\n\\377 no newline"; exec "$@"', "sh"]
    await node.connect()
    assert node.hello["bundle"] == node.bundle.digest
    assert node.hello["pid"] == int((node.state / "agent.pid").read_text())
    assert node.state.stat().st_mode & 0o777 == 0o700


async def test_racing_links_share_one_agent_and_the_newest_wins(node):
    links = await asyncio.gather(*(node.open_link() for _ in range(5)))
    pid = int((node.state / "agent.pid").read_text())
    await node.connect()
    assert node.hello["pid"] == pid
    for link in links:
        with pytest.raises(LinkError, match="closed"):
            await link.run()
    assert await node.output_of("echo hi") == "hi\n"


async def test_another_version_replaces_the_agent_and_jobs_run_on(node):
    job = await node.start("echo $$; until [ -e go ]; do sleep 0.02; done; echo $$")
    shell, old = await node.printed(job, "\n"), node.hello["pid"]
    newer = b"#!newer\n" + node.bundle.data
    node.bundle = bundle.Bundle(newer, node.store(newer))
    await node.connect()
    assert node.hello["bundle"] == node.bundle.digest
    assert not alive(old)
    assert len(list(node.state.glob("*.pyz"))) == 1
    (node.workdir / "go").touch()
    assert (await node.result(job)).text == shell * 2


async def test_a_damaged_bundle_on_the_node_is_sent_again(node):
    await node.connect()
    await node.kill_agent()
    await node.relay.wait()
    next(node.state.glob("*.pyz")).write_bytes(b"")
    await node.connect()
    assert await node.output_of("echo hi") == "hi\n"


async def test_an_agent_that_crashes_at_start_gives_its_cause(node):
    node.bundle = bundle.pack({"__main__.py": b"raise SystemExit('out of luck')"})
    with pytest.raises(LinkError, match="could not start: out of luck"):
        await node.connect()


async def test_an_unusable_home_is_named(node):
    node.environment["HOME"] = os.devnull
    with pytest.raises(LinkError, match=r"Not a directory: '/dev/null/\.skybus-agent'"):
        await node.connect()


async def test_a_command_that_never_reaches_python_gives_its_last_words(node):
    node.wrapper = ["sh", "-c", "echo Account expired"]
    with pytest.raises(LinkError, match="ended before the agent started: Account expired"):
        await node.connect()


async def test_jobs_get_the_environment_unchanged_and_it_cannot_break_the_agent(node):
    node.environment.update(PYTHONHOME="/nowhere", PYTHONPATH="/else", ODD="a 'b'\n=c")
    printed = await node.output_of("env -0")
    seen = dict(item.split("=", 1) for item in printed.split("\0") if item)
    for set_by_bash in ("_", "PWD", "OLDPWD", "SHLVL"):
        seen.pop(set_by_bash, None)
    assert seen == {**node.environment, "PYTHONUNBUFFERED": "1"}


async def test_a_python_that_is_too_old_is_named(node):
    too_old = [path for version, path in pythons().items() if version < (3, 8)]
    if not too_old:
        pytest.skip("no Python before 3.8 was found through PATH or pyenv")
    node.python = too_old[0]
    with pytest.raises(LinkError, match=r"Python 3\.8 or later is needed, not 3\.[67]"):
        await node.connect()


async def test_the_oldest_python_serves_every_kind_of_work(node):
    older = {version: path for version, path in pythons().items() if version >= (3, 8)}
    if not older:
        pytest.skip("no supported Python older than this one was found through PATH or pyenv")
    node.python, version = older[min(older)], f"3.{min(older)[1]}."
    script = 'cat note; python -V; echo "$TOKEN"; sleep 1000'
    files = node.files(".", {"note": b"hello\n"})
    job = await node.start(files, script, own_python=True, secrets={"TOKEN": "hunter2"})
    assert node.hello["python"].startswith(version)
    assert (await node.printed(job, "***\n")).startswith(f"hello\nPython {version}")
    assert await read_all(await node.open(kind="exec", command="cat note")) == b"hello\n"
    result = await node.cancel(job)
    assert result.outcome == "cancelled"
    await eventually(lambda: not list(node.state.glob("attempts/*/output.*")))
