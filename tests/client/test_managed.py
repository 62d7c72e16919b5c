"""Managed jobs and pools, from the command line and the SDK."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from skybus import LocalFileError, Task, TaskAttempt
from tests.client.shell import Shell, read_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def client(bare_client):
    yield bare_client
    bare_client.jobs.cancel(all_jobs=True)
    for job in bare_client.jobs.queue():
        list(bare_client.jobs.watch(job.id, timeout=60))
    for pool in bare_client.pools.status():
        bare_client.pools.down(pool.name)


@pytest.fixture
def skybus(client, home, tmp_path):
    return Shell(home, tmp_path)


def test_a_job_is_followed_through_a_preemption(skybus, client, relay, relayed):
    run = "seq 20000; echo attempt $SKYBUS_ATTEMPT; [ $SKYBUS_ATTEMPT = 2 ] || sleep 600"
    launch = "jobs", "launch", "-n", "spot", "--infra", "sim", "--use-spot", run
    assert "for $0.12 an hour?\nAdd -y" in skybus(*launch, code=1).err
    with skybus.start(*launch, "-y") as following:
        out = read_until(following.stdout, b"attempt 1\n")
        client.sim.preempt()
        rest, err = following.communicate()
    numbers = "".join(f"{number}\n" for number in range(1, 20001))
    written = f"{numbers}attempt 1\n{numbers}attempt 2\n".encode()
    assert (following.returncode, out + rest) == (0, written)
    assert b"Attempt 1 was preempted: " in err
    assert b"1 recovery, cost $" in err.splitlines()[-1]

    job = client.jobs.get()
    attempts = skybus.json("jobs", "queue", job.id, "spot")
    assert [attempt["outcome"] for attempt in attempts] == ["preempted", "succeeded"]
    folder = skybus.cwd / skybus("jobs", "logs", "-n", "spot", "-s", "--dir", ".").out.strip()
    cut_short = f"{numbers}attempt 1\n[skybus: some of rank 0's output may be missing here]\n"
    assert (folder / "task-0/attempt-1/rank-0.log").read_text() == cut_short

    relay.cuts = [3000, 120_000, 120_000]
    events = list(relayed.jobs.logs(job.id).events())
    told = [(each.number, each.outcome) for each in events if isinstance(each, TaskAttempt)]
    assert b"".join(each for each in events if isinstance(each, bytes)) == written
    assert told == [(1, None), (1, "preempted"), (2, None), (2, "succeeded")]
    assert relay.connections > 2


def test_a_sweep_on_a_pool_is_one_row_and_retries_only_its_failures(skybus, client):
    skybus("jobs", "pool", "apply", "-p", "warm", EXAMPLES / "sweep/pool.yaml", "--workers", 1)
    sweep = "matrix: {N: [a, b, c]}\nrun: '[ $N != b ] || [ $SKYBUS_ATTEMPT = 2 ]'"
    failed = skybus("jobs", "launch", "-p", "warm", "-", stdin=sweep, code=100)
    assert [f"N={name}" in failed.err for name in "abc"] == [False, True, False]
    assert "FAILED  2/3, 1 failed" in skybus("jobs", "queue", "-p", "warm").out

    job = client.jobs.get()
    assert "runs 1 task again" in skybus("jobs", "retry", job.id).out
    assert client.jobs.wait(job.id).succeeded
    assert [task.attempts for task in client.jobs.tasks(job.id)] == [1, 2, 1]
    assert b"A worker runs this once" in b"".join(client.pools.logs("warm"))

    waiting = client.jobs.launch(Task.from_command("sleep 600", name="nap"), pool="warm")
    skybus("down", "--all", "-y")
    status = skybus("status").out
    assert all(words in status for words in ("pool warm", "Managed jobs\n", "nap", "Pools\n"))
    assert skybus("jobs", "cancel", "-n", "nap").out == f"Cancelling job {job.id + 1}.\n"
    skybus("jobs", "logs", waiting.managed_job.id, code=103)
    skybus("jobs", "pool", "down", "warm")
    assert client.pools.status() == []


def test_a_graph_marks_its_output_and_hands_on_artifacts(skybus):
    graph = EXAMPLES / "graph/tasks.yaml"
    lines = skybus("jobs", "launch", graph, "--infra", "local", "--gpus", "none").out.splitlines()
    assert lines[0] == "(prepare) Prepared 1000 points"
    assert {"(train) Fitting a line through the origin", "(baseline) Guessing the mean"} < set(
        lines
    )
    folder = skybus.cwd / skybus("jobs", "download").out.strip()
    assert f"(compare) {(folder / 'compare/report.txt').read_text()}" == f"{lines[-1]}\n"
    line, mean = (
        float((folder / task / "error.txt").read_text()) for task in ("train", "baseline")
    )
    assert line < mean


def test_a_download_harms_nothing_of_the_users(client, tmp_path):
    run = "mkdir -p out/deep; echo new > out/a; echo b > out/deep/b; chmod +x out/a; : > out/empty"
    task = Task.from_yaml(f"artifacts: out\nrun: '{run}'")
    job = client.jobs.wait(client.jobs.launch(task).managed_job.id)
    out, elsewhere = tmp_path / "to/out", tmp_path / "elsewhere"
    out.mkdir(parents=True)
    elsewhere.mkdir()
    (out / "a").write_text("own\n")
    with pytest.raises(LocalFileError, match="out/a exists and differs"):
        client.jobs.download(job.id, to=out.parent)
    (out / "deep").symlink_to(elsewhere)
    with pytest.raises(LocalFileError, match="out/deep is in the way"):
        client.jobs.download(job.id, to=out.parent, overwrite=True)
    assert ((out / "a").read_text(), list(elsewhere.iterdir())) == ("own\n", [])

    (out / "deep").unlink()
    for overwrite in (True, False):  # What is already the same needs no permission.
        paths = client.jobs.download(job.id, to=out.parent, overwrite=overwrite)
        assert [path.read_text() for path in paths] == ["new\n", "b\n", ""]
    assert (os.access(out / "a", os.X_OK), os.listdir(out.parent)) == (True, ["out"])


def test_a_download_makes_no_link_that_leads_out(client, tmp_path):
    links = "ln -s .. top; ln -s top/.. through; ln -s /etc absolute; ln -s ../.. above"
    task = Task.from_yaml(f"artifacts: out\nrun: mkdir out; cd out; {links}")
    job = client.jobs.wait(client.jobs.launch(task).managed_job.id)
    assert len(client.jobs.files(job.id)) == 5
    assert client.jobs.download(job.id, to=tmp_path) == [tmp_path / "out/top"]
    assert os.listdir(tmp_path / "out") == ["top"]


def test_more_saved_files_than_a_page_holds_are_all_listed(client):
    task = Task.from_yaml("artifacts: out\nrun: mkdir out; cd out; touch {1000..2100}")
    job = client.jobs.wait(client.jobs.launch(task).managed_job.id)
    paths = [file.path for file in client.jobs.files(job.id)]
    assert paths == ["out", *(f"out/{number}" for number in range(1000, 2101))]


def test_a_name_that_is_not_utf8_is_downloaded_as_it_was(skybus):
    skybus("jobs", "launch", "-", stdin="artifacts: out\nrun: mkdir out; echo 1 >out/$'caf\\xe9'")
    folder = skybus.cwd / skybus("jobs", "download").out.strip()
    assert os.listdir(bytes(folder / "out")) == [b"caf\xe9"]


def test_the_price_of_a_schedule_says_that_it_repeats(skybus):
    task = "schedule: '@daily'\nresources: {infra: sim}\nrun: 'true'"
    assert "until you cancel it?" in skybus("jobs", "launch", "-", stdin=task, code=1).err


WARNED_AT_STEP_20 = """
import runpy, signal, sys

def warn(line):
    if line.startswith("step    20"):
        signal.raise_signal(signal.SIGUSR1)

runpy.run_path(sys.argv[1], {"print": warn}, "__main__")
"""


def test_the_training_example_resumes_bit_for_bit(tmp_path):
    def train(folder, *before):
        folder.mkdir(exist_ok=True)
        command = [sys.executable, *before, EXAMPLES / "spot_training/train.py"]
        env = os.environ | {"STEPS": "25", "SKYBUS_CHECKPOINT_DIR": str(folder)}
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert train(whole).returncode == 0
    assert train(broken, "-c", WARNED_AT_STEP_20).returncode == 1
    assert train(broken).stdout.startswith("Resuming from step 20\n")
    assert (broken / "model.json").read_text() == (whole / "model.json").read_text()
