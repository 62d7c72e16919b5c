"""Links drop and processes die; attempts still run once and keep their output."""

import asyncio
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from skybus_agent.journal import SEGMENT_BYTES
from skybus_shared.link import leftovers
from tests.agent.stand_in import setup_step
from tests.agent.test_ending import STUBBORN
from tests.waiting import alive, eventually


async def test_killing_the_agent_at_any_moment_runs_each_attempt_once_with_all_its_output(node):
    dice, jobs = random.Random(3), []
    await node.connect()
    for batch in range(8):
        for number in range(4):
            script = f"echo {batch}.{number} >>ran; for n in 1 2 3; do seq 9999; sleep 0.05; done"
            jobs.append(node.add(script))
        await node.push()
        await asyncio.sleep(dice.uniform(0, 0.02))
        await node.kill_agent()
        await node.connect()
    for job in jobs:
        result = await node.result(job)
        assert result.outcome == "succeeded"
        assert result.text == "".join(f"{n}\n" for n in range(1, 10_000)) * 3
    ran = (node.workdir / "ran").read_text().split()
    assert len(ran) == len(set(ran)) == len(jobs)


async def test_an_attempt_that_was_recorded_but_never_started_still_runs(node):
    job = node.add("echo once")
    (node.state / "attempts" / "cut-short").mkdir(parents=True)
    leftovers.write_json(node.state / "attempts" / "cut-short" / "identity", [job, job, 1])
    await node.connect()
    assert (await node.result(job)).text == "once\n"


async def test_output_resumes_from_the_acknowledged_offset_and_is_freed(node):
    size = 2 * SEGMENT_BYTES + 5
    node.acknowledging = False
    job = await node.start(
        f"head -c {size} /dev/urandom; until [ -e go ]; do sleep 0.02; done; echo"
    )
    await node.until(lambda: len(node.logs[job]) == size)
    assert len(list(node.state.glob("attempts/*/output.*"))) == 3
    await node.log_channel.send_json({"offset": SEGMENT_BYTES + 7})
    await eventually(lambda: len(list(node.state.glob("attempts/*/output.*"))) == 2)
    await node.kill_agent()
    (node.workdir / "go").touch()
    node.acknowledging = True
    await node.connect()
    report = (await node.result(job)).report
    assert (node.log_offsets, report["log_size"]) == ([0, SEGMENT_BYTES + 7], size + 1)
    assert not list(node.state.glob("attempts/*/output.*"))
    await node.kill_agent()
    await node.connect()
    assert (await node.result(job)).report == report


async def test_a_log_channel_that_is_closed_is_opened_again(node):
    job = await node.start("echo one; until [ -e go ]; do sleep 0.02; done; echo two")
    await node.printed(job, "one\n")
    node.log_channel.close("the bus is down")
    (node.workdir / "go").touch()
    assert (await node.result(job)).text == "one\ntwo\n"


async def test_a_waiting_attempt_keeps_its_secrets_through_a_restart(node):
    job = await node.start(
        setup_step("true"), "echo ${#KEY}", allowed_steps=1, secrets={"KEY": "12345"}
    )
    await node.reported(job, "waiting")
    await node.kill_agent()
    node.attempts[job].update(spec=None, allowed_steps=2)
    await node.connect()
    assert (await node.result(job)).text == "5\n"


@pytest.mark.parametrize("agent_too", [False, True])
async def test_a_dead_runner_means_lost_and_its_processes_are_killed(node, agent_too):
    job = await node.start("echo $PPID $$\n" + STUBBORN + "sleep 1000")
    await node.until(lambda: node.logs[job].count(b"\n") == 2)
    runner, *others = node.logs[job].split()
    if agent_too:
        await node.kill_agent()
    os.kill(int(runner), signal.SIGKILL)
    if agent_too:
        await node.connect()
    result = await node.result(job)
    assert (result.outcome, result.reason) == ("lost", "its runner process died")
    assert not any(map(alive, others))


async def test_a_reboot_means_lost(node):
    job = await node.start("echo started; sleep 1000")
    await node.printed(job, "started")
    await asyncio.to_thread(leftovers.end_processes, node.home)
    for path in node.state.glob("processes/*.json"):
        leftovers.write_json(path, {**leftovers.read_json(path), "boot": "an earlier one"})
    await node.connect()
    result = await node.result(job)
    assert (result.outcome, result.reason, result.text) == (
        "lost",
        "the machine restarted",
        "started\n",
    )


async def test_an_epoch_runs_once_even_after_it_is_forgotten(node):
    await node.output_of("echo 2 >>ran", job="job", epoch=2)
    node.attempts.clear()
    await node.push()
    await eventually(lambda: not os.listdir(node.state / "attempts"))
    await node.kill_agent()
    await node.connect()
    for epoch in (2, 1):
        result = await node.run("echo again >>ran", job="job", epoch=epoch)
        assert result.outcome == "lost"
        assert result.reason == f"epoch {epoch} is refused: this node has had epoch 2"
    await node.output_of("echo 3 >>ran", job="job", epoch=3)
    assert (node.workdir / "ran").read_text() == "2\n3\n"


async def test_an_unknown_attempt_without_a_spec_is_lost(node):
    job = node.add("true")
    await node.change(job, spec=None)
    assert (await node.result(job)).outcome == "lost"


async def test_an_older_state_is_ignored_but_its_specs_are_kept(node):
    job = await node.start("echo started; until [ -e go ]; do sleep 0.02; done")
    await node.printed(job, "started")
    current, node.attempts = node.attempts, {}
    late = node.add("touch go")
    await node.push(version=0)
    node.attempts.update(current)
    await node.push()
    assert [(await node.result(name)).outcome for name in (job, late)] == ["succeeded"] * 2


async def test_a_job_that_fills_the_disk_still_gets_its_outcome(node):
    if sys.platform != "linux" or subprocess.run(["unshare", "-Urm", "true"]).returncode:  # noqa: ASYNC221
        pytest.skip("a small disk needs a user namespace, which this host refuses")
    small_disk = 'mount -t tmpfs -o size=2m none "$HOME" && exec "$@"'
    node.wrapper = ["unshare", "-Urm", "sh", "-c", small_disk, "sh"]
    await node.connect()
    # Its records are on the small disk, which only the agent's namespace can see.
    home, node.home = node.home, Path(f"/proc/{node.hello['pid']}/root{node.home}")
    report = await node.reported(await node.start("cat /dev/zero >big"), "drained")
    assert (report["outcome"], report["reason"]) == (
        "failed",
        "exit status 1; the disk is full: the log is cut short",
    )
    assert report["log_size"] is None  # So that readers are told.
    assert "No space left" in (await node.run("true")).reason
    # With each block more it gets a step further, and it always names the cause.
    big, blocks = node.home / "sky_workdir/big", itertools.count(1)
    while (result := await node.run("true")).outcome != "succeeded":
        assert "No space left" in result.reason
        os.truncate(big, big.stat().st_size - 4096 * next(blocks))
    assert not os.listdir(home)


def idle_rule(node, **settings):
    defaults = {"idle_seconds": 0, "away_seconds": 0, "owed_seconds": 0, "deadline_seconds": None}
    node.idle_rule = {**defaults, "command": ["touch", "stopped"], **settings}
    return node.home / "stopped"


async def test_an_idle_node_stops_itself_only_when_unlinked_and_done(node):
    stopped = idle_rule(node)
    await node.output_of("true")
    job = await node.start("echo started; until [ -e go ]; do sleep 0.02; done")
    await node.printed(job, "started")
    await node.disconnect()
    assert not stopped.exists()
    (node.workdir / "go").touch()
    await eventually(lambda: stopped.exists() and not alive(node.hello["pid"]))
    await node.connect()
    assert (await node.result(job)).outcome == "succeeded"


@pytest.mark.parametrize(
    ("deleting", "is_owing", "done"),
    [
        ("touch deleted", False, "deleted"),
        ("touch deleted", True, "stopped"),
        ("false", False, "stopped"),
    ],
)
async def test_a_node_deletes_itself_only_with_nothing_to_deliver(node, deleting, is_owing, done):
    idle_rule(node, delete_command=deleting.split())
    if is_owing:
        await node.printed(await node.start("echo on; until [ -e go ]; do sleep 0.02; done"), "on")
    else:
        await node.output_of("true")
        node.attempts.clear()
        await node.push()
        await eventually(lambda: not list(node.home.glob(".skybus-agent/attempts/*")))
    await node.disconnect()
    (node.workdir / "go").touch()
    await eventually(lambda: not alive(node.hello["pid"]))
    assert {"deleted", "stopped"} & set(os.listdir(node.home)) == {done}


async def test_a_node_keeps_trying_to_stop_itself(node):
    stopped = idle_rule(node, command=["sh", "-c", "! mkdir tried && touch stopped"])
    await node.output_of("true")
    await node.disconnect()
    await eventually(lambda: stopped.exists() and not alive(node.hello["pid"]))


@pytest.mark.parametrize("by", ["a new link", "deleting the state folder"])
async def test_the_tries_to_stop_are_ended(node, by):
    idle_rule(node, command=["sh", "-c", "touch tried; false"])
    await node.output_of("true")
    await node.disconnect()
    await eventually((node.home / "tried").exists)
    trying = node.hello["pid"]
    if by == "a new link":
        await node.connect()
        assert not alive(trying)
    else:
        shutil.rmtree(node.home / ".skybus-agent")
        await eventually(lambda: not alive(trying))


async def test_a_deadline_survives_a_restart_and_ends_jobs_first(node):
    stopped = idle_rule(node, idle_seconds=1000, deadline_seconds=0)
    job = await node.start("trap 'ls ~; exit' TERM; sh -c 'echo started; exec sleep 1000' & wait")
    await node.printed(job, "started")
    await node.kill_agent()
    (await node.open_link()).close()
    await eventually(stopped.exists)
    await node.connect()
    result = await node.result(job)
    assert (result.outcome, result.text) == ("cancelled", "started\nsky_workdir\n")
    assert "time limit" in result.reason


@pytest.mark.parametrize("is_linked", [True, False])
async def test_deleting_the_state_folder_leaves_no_process_that_nobody_can_find(node, is_linked):
    daemon = await node.output_of(setup_step("sleep 1000 & echo $!"))
    job = await node.start("echo $PPID $$\n" + STUBBORN + "sleep 1000")
    await node.until(lambda: node.logs[job].count(b"\n") == 2)
    pids = [node.hello["pid"], *daemon.split(), *node.logs[job].split()]
    if not is_linked:
        await node.disconnect()
    shutil.rmtree(node.state)
    if is_linked:
        report = await node.reported(job, "drained")
        assert (report["outcome"], report["log_size"]) == ("lost", None)
        node.attempts.clear()
        await node.push()
    await eventually(lambda: not any(map(alive, pids)))
    assert len(pids) == 5
