"""Checkpoints, artifacts and inputs, on a real agent."""

import os
import signal
import sys

import pytest

from skybus_shared import manifest
from tests.agent.stand_in import keeping, setup_step
from tests.waiting import eventually

IN = 'cd "$SKYBUS_CHECKPOINT_DIR"\n'
IDLE = "\nwhile :; do sleep 0.02; done"
PYTHON = f"{sys.executable} -I -S -u -c"
# A short notice makes the saver brisk, which keeps these tests short.
BRISK = {"why": "the node goes", "seconds": 0.2}


def gate(name):
    return f"\nuntil [ -e ~/{name} ]; do sleep 0.01; done\n"


async def start(node, *steps, notice=None, epoch=1, spec=None, **changes):
    name = node.add(*steps, job="task", epoch=epoch, keeping=keeping(**changes), **(spec or {}))
    await node.change(name, notice=notice)
    return name


async def run(node, *steps, **options):
    return await node.result(await start(node, *steps, **options))


async def test_a_checkpoint_follows_its_task_and_only_news_is_sent(node):
    odd = "printf odd >$'a\\nb\\xff'; mkfifo pipe; ln -s /nowhere link; mkdir -p in/empty"
    first = await run(node, f"{IN}{odd}; echo 1 >in/step; echo big >model; chmod 500 in; exit 3")
    saved = {"a\nb\udcff": b"odd", "in/step": b"1\n", "model": b"big\n"}
    assert (first.outcome, first.report["saves"], node.saved()) == ("failed", 1, [saved])
    folder = node.home / ".skybus-jobs/task/checkpoint"
    assert first.report["saved_at"] == pytest.approx((folder / "model").stat().st_mtime, abs=1e-3)
    assert first.report["ran_at"] <= first.report["ended_at"]

    (folder / "stale").touch()
    last = node.stored(node.saves["checkpoint"][-1])
    look = setup_step(f"{IN}pwd; ls -d stale pipe in/empty 2>/dev/null; readlink link")
    second = await run(node, look, "true", epoch=2, checkpoint=last)
    restored = "skybus: restored the checkpoint of attempt 1: 3 files, 9 B"
    assert second.text == f"{restored}\n{folder}\nin/empty\n/nowhere\n"
    assert (second.report["saves"], len(node.saved())) == (0, 1)

    node.received.clear()
    third = await start(node, f"{IN}echo on{gate('go')}echo 2 >in/step", epoch=3, checkpoint=last)
    await node.printed(third, "on\n")
    node.attempts = {third: node.attempts[third]}
    await node.push()
    await eventually(lambda: len(list(node.state.glob("attempts/*"))) == 1)
    (node.home / "go").touch()
    await node.result(third)
    assert (node.saved()[-1], node.received) == ({**saved, "in/step": b"2\n"}, [b"2\n"])
    node.attempts.clear()
    await node.push()
    await eventually(lambda: not os.listdir(node.home / ".skybus-jobs"))


async def test_a_log_that_grows_does_not_make_an_old_checkpoint_look_new(node):
    grow = "echo line >>log" + gate("one") + "echo line >>log" + gate("two") + "echo tenth >model"
    name = await start(node, f"{IN}echo 9 >model; {grow}{IDLE}", notice=BRISK)
    model = node.home / ".skybus-jobs/task/checkpoint/model"
    for saves, (opened, text) in enumerate([("one", "2 files, 12 B"), ("two", "2 files, 16 B")], 2):
        await node.printed(name, "2 files, 7 B")
        (node.home / opened).touch()
        await node.printed(name, text)
        await node.until(lambda least=saves: node.reports[name]["saves"] >= least)
        assert node.reports[name]["saved_at"] == pytest.approx(model.stat().st_mtime, abs=1e-3)


async def test_an_empty_or_deleted_folder_costs_no_save(node):
    for epoch, script in enumerate(["true", 'rmdir "$SKYBUS_CHECKPOINT_DIR"'], start=1):
        result = await run(node, script, epoch=epoch)
        assert (result.outcome, result.text) == ("succeeded", "")
    assert not any(report["saving"] or report["restoring"] for report in node.history)


async def test_a_checkpoint_that_cannot_be_restored_whole_runs_nothing(node):
    save = node.stored(node.files("", {"a": b"here", "b": b"lost"})["upload"])
    del node.blobs[node.store(b"lost")]
    result = await run(node, "echo ran", checkpoint=save)
    assert result.reason == "the checkpoint could not be fetched: no such blob"
    assert "ran" not in result.text
    assert not node.saved()


MAPPED = """import ctypes, os, time
map = ctypes.CDLL(None).mmap
map.restype = ctypes.c_void_p
file = os.open("model", os.O_RDWR | os.O_CREAT)
os.write(file, b"half....")
at = map(None, ctypes.c_size_t(8), 3, 1, file, ctypes.c_size_t(0))
os.close(file)
print("open")
while not os.path.exists(os.path.expanduser("~/go")): time.sleep(0.01)
ctypes.memmove(at + 4, b"rest", 4)
"""
WRITERS = {
    "open": f"exec 7>model; printf half >&7; echo open{gate('go')}printf rest >&7; exec 7>&-",
    "mapped": f"{PYTHON} '{MAPPED}'",
}


async def test_a_file_that_is_being_written_holds_the_save_back(node):
    names = []
    for job, writer in WRITERS.items():
        names.append(node.add(IN + writer + IDLE, job=job, keeping=keeping()))
        await node.change(names[-1], notice=BRISK)
        await node.printed(names[-1], "open")
    # Saves of a job that keeps writing show that the others have had their chance. Its pauses
    # grow, since a save must fit into one, however busy the machine is.
    counter = "while :; do echo $((++i)) >n; sleep $((i / 10)).$((i % 10)); done"
    restless = await start(node, IN + counter, notice=BRISK)
    await node.until(lambda: node.reports.get(restless, {}).get("saves", 0) >= 2)
    assert all(list(save) == ["n"] and int(save["n"]) for save in node.saved())
    (node.home / "go").touch()
    for name in names:
        await node.printed(name, "skybus: saved the checkpoint: 1 file, 8 B\n")
    assert [save for save in node.saved() if "n" not in save] == [{"model": b"halfrest"}] * 2


async def test_logs_are_left_out_while_they_are_open(node):
    script = f"{IN}exec 8>>metrics; echo 1 >step; {{ echo out; echo m >&8{gate('go')}}} >out.log"
    name = await start(node, script, checkpoint_seconds=0.1, notice=BRISK)
    await node.until(node.saved)
    (node.home / "go").touch()
    await node.result(name)
    assert node.saved()[0] == {"step": b"1\n"}
    assert node.saved()[-1] == {"step": b"1\n", "metrics": b"m\n", "out.log": b"out\n"}


HALF = "exec 7>model; printf half >&7; echo ready"
HANDLER = """import os, signal, sys, time
def save(*_): open("model", "w").write("whole"); sys.exit(1)
signal.signal(signal.SIGTERM, save); print("ready"); time.sleep(999)"""
CANCELS = {
    "a writer dies of SIGTERM": (HALF + IDLE, None),
    "a trap exits in mid-write": (f"trap 'exit 0' TERM; {HALF}{IDLE}", None),
    "a writer outlasts its grace": (f"trap 'printf more >&7' TERM; {HALF}{IDLE}", None),
    "a trap saves": (f"trap 'printf whole >model; exit 143' TERM; echo ready{IDLE}", b"whole"),
    "a child saves after its shell has died": (f"{PYTHON} '{HANDLER}'; true", b"whole"),
}


@pytest.mark.parametrize(("script", "model"), CANCELS.values(), ids=list(CANCELS))
async def test_what_a_cancel_saves(node, script, model):
    name = await start(node, IN + script, spec={"grace_seconds": 60 if model else 0.2})
    await node.printed(name, "ready")
    result = await node.cancel(name)
    assert result.outcome == "cancelled"
    assert node.saved() == ([{"model": model}] if model else [])
    assert ("the job was ended while it wrote 'model'" in result.text) == (model is None)


async def test_after_a_crash_the_earlier_save_stays(node):
    crash = "bash -c 'exec 7>model; printf half >&7; sleep 0.4; kill -KILL $$'"
    script = f"{IN}printf whole >model{gate('go')}{crash}"
    name = await start(node, script, notice={**BRISK, "seconds": 2})
    await node.until(node.saved)
    (node.home / "go").touch()
    result = await node.result(name)
    assert (result.report["exit_code"], node.saved()) == (137, [{"model": b"whole"}])
    assert "the job was killed, and may have been writing it; the earlier one stays" in result.text


async def test_a_notice_reaches_a_late_handler_once_and_ends_nothing(node):
    late = "import signal, time; signal.signal(10, lambda *_: print(1)); time.sleep(999)"
    script = f"""{IN}{PYTHON} '{late}' &
        ({gate("go")}) & wait $!; echo waited $?
        trap 'printf whole >model; exit 143' USR1{IDLE}"""
    name = await start(node, script, notice={"why": "the node goes", "seconds": 30})
    assert (await node.reported(name, "warned"))["outcome"] is None
    await node.printed(name, "1\n")
    (node.home / "go").touch()
    result = await node.result(name)
    assert result.text.splitlines()[:3] == ["skybus: the node goes in 30 s", "1", "waited 0"]
    assert result.text.count("\n1\n") == 1
    assert result.reason == "exit status 143, after the warning that the node goes in 30 s"
    assert node.saved() == [{"model": b"whole"}]


async def test_limits_and_refusals_get_one_line_and_cost_only_the_artifacts(node):
    over = await run(node, f"{IN}head -c 2000 /dev/zero >model", max_bytes=1000)
    assert (over.outcome, over.text) == (
        "succeeded",
        "skybus: the checkpoint is not saved: 2 kB is over the limit of 1 kB (jobs.max_save_gb)\n",
    )
    large = await run(node, "head -c 2000 /dev/zero >a", epoch=2, max_bytes=1000, artifacts=["a"])
    assert large.outcome == "failed"
    assert large.reason.startswith("its artifacts could not be stored: 2 kB is over the limit")
    node.refusal = "no room"
    name = await start(node, f"{IN}echo >model{gate('go')}echo on", epoch=3, notice=BRISK)
    await node.printed(name, "not saved: no room")
    (node.home / "go").touch()
    refused = await node.result(name)
    assert (refused.outcome, refused.text.count("not saved"), node.saved()) == ("succeeded", 1, [])


@pytest.mark.parametrize("victim", ["agent", "runner", "idle rule"])
async def test_the_last_save_waits_for_the_link(node, victim):
    if victim == "idle rule":
        times = dict.fromkeys(("idle_seconds", "away_seconds", "owed_seconds"), 0)
        node.idle_rule = {**times, "deadline_seconds": None, "command": ["touch", "stopped"]}
    script = f"echo $PPID{gate('go')}echo a >a; {IN}echo 1 >step"
    name = await start(node, script, artifacts=["a", "b"])
    runner = int(await node.printed(name, "\n"))
    await node.disconnect()
    (node.home / "go").touch()
    await eventually(lambda: list(node.state.glob("attempts/*/last-save")))
    if victim == "idle rule":
        await eventually((node.home / "stopped").exists)
        [record] = (each for each in node.state.glob("processes/*") if each.stem != "agent")
        record.write_text(record.read_text().replace('"boot": "', '"boot": "before '))
    if victim == "agent":
        await node.kill_agent()
    else:
        os.kill(runner, signal.SIGKILL)
    await node.connect()
    result = await node.result(name)
    waiting = next(report for report in node.history if report["saving"])
    assert (waiting["exit_code"], waiting["outcome"], result.outcome) == (0, None, "succeeded")
    assert (node.saved(), node.saved("artifacts")) == ([{"step": b"1\n"}], [{"a": b"a\n"}])
    assert result.text.endswith("skybus: the artifact b does not exist\n")


async def test_after_a_cancel_the_last_save_does_not_wait_for_ever(node):
    script = f"{IN}trap 'echo ending{gate('go')}echo >model; exit' TERM; echo ready{IDLE}"
    name = await start(node, script, patience_seconds=0.1)
    await node.printed(name, "ready")
    await node.change(name, cancel=True)
    await node.printed(name, "ending")
    await node.disconnect()
    (node.home / "go").touch()
    [state] = node.state.glob("attempts/*/state")
    await eventually(lambda: b"cancelled" in state.read_bytes())
    await node.connect()
    assert "given up: the server could not be reached" in (await node.result(name)).text


async def test_the_time_limit_counts_only_work_and_saves_the_checkpoint(node):
    name = await start(node, "sleep 999", spec={"max_seconds": 0.1, "allowed_steps": 0})
    await node.reported(name, "waiting")
    (node.home / ".skybus-jobs/task/checkpoint/step").write_text("1\n")
    assert (await node.run("sleep 999", max_seconds=0.2)).report["timed_out"]
    assert node.reports[name]["waiting"]
    await node.change(name, allowed_steps=1)
    result = await node.result(name)
    assert (result.outcome, result.reason) == ("failed", "it reached its max_duration")
    assert (result.report["timed_out"], node.saved()) == (True, [{"step": b"1\n"}])


async def test_artifacts_are_named_and_handed_on(node):
    script = (
        "mkdir -p out/'[7]' ~/far; touch out/a.csv out/a.txt; echo r >out/'[7]'/r; echo f >~/far/f"
    )
    patterns = ["out/*.csv", "$PWD/out/${RUN}", "$HOME/far", "~/far", "$TOKEN", "./out/a.csv"]
    spec = {"env": {"RUN": "[7]"}, "secrets": {"TOKEN": "hunter2"}}
    made = await run(node, script + "; touch hunter2; exit 1", artifacts=patterns, spec=spec)
    assert node.saved("artifacts") == [{"out/a.csv": b"", "out/[7]/r": b"r\n", "far/f": b"f\n"}]
    assert made.text == "skybus: the artifact $TOKEN does not exist\n"

    link = manifest.Entry("far", "link", target="/")
    other = node.files("", {"out": None, "out/a.csv": b"second", "own": b"o\n"}, link)["upload"]
    ranks = [node.stored(node.saves["artifacts"][0]), node.stored(other)]
    inputs = {"sweep/0": ranks, "sweep/1": ranks[::-1], "none": []}
    script = 'cd "$SKYBUS_INPUTS_DIR"; ls; cat sweep/0/{out/a.csv,own,far/f} sweep/1/out/a.csv'
    used = await run(node, script, epoch=2, inputs=inputs)
    assert used.text == "skybus: fetched the inputs: 7 files, 16 B\nnone\nsweep\no\nf\nsecond"


async def test_an_artifact_whose_writer_is_ended_is_left_out(node):
    script = f"(exec 7>half; touch ~/go{IDLE}) &{gate('go')}echo >whole"
    result = await run(node, script, artifacts=["."])
    assert node.saved("artifacts") == [{"whole": b"\n"}]
    assert "the artifact half is left out: it was still being written" in result.text


async def test_a_hook_finds_the_checkpoint_and_gets_no_notice(node):
    await node.connect()
    (node.state / "notice").write_text("the pod goes\n0\n")
    env = {"SKYBUS_CHECKPOINT_DIR": "~/a"}
    hook = await node.output_of('echo "$SKYBUS_CHECKPOINT_DIR"', env=env, heeds_notices=False)
    assert hook == f"{node.home}/a\n"
    assert (await node.run("true")).report["warned"]
