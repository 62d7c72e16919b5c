"""Jobs on clusters, through every service."""

import json
import shutil
import subprocess

import pytest

from skybus import Autostop, ConflictError, JobNotFoundError, Task
from skybus_shared.link.leftovers import end_processes
from tests.surface.job_variables import job_variables
from tests.system.deployment import CONFIG, wait_for_file
from tests.waiting import alive, until


def test_the_example_runs_on_two_nodes_that_talk(bus, monkeypatch, request, port):
    monkeypatch.chdir(request.config.rootpath)
    env = {"ROUNDS": "1", "PORT": str(port)}
    task = Task.from_file("examples/two_nodes/task.yaml", env=env)
    job, output = bus.finish(bus.client.launch(task, "demo").jobs[0])
    assert job.status == "SUCCEEDED"
    assert b"(rank 0) Round 1: pi is about 3.1" in output
    assert b"(rank 1) Round 1: sent" in output


def test_setup_and_run_get_the_variables_that_task_files_expect(bus):
    text = """
num_nodes: 2
resources: {accelerators: h100:2}
envs: {VERSION: 1.10, ODD: "it's \\"quoted\\"\\n$HOME"}
setup: python -c 'import json, os; print(json.dumps(dict(os.environ)))'
run: python -c 'import json, os; print(json.dumps(dict(os.environ)))'
"""
    job = bus.launch("vars", text)
    setup, run = map(json.loads, bus.finish(job, rank=1)[1].splitlines())
    cluster = bus.client.cluster("vars")
    addresses = "\n".join(node.address for node in cluster.nodes)
    twinned = {name for name in setup | run if name.startswith("SKYPILOT_")}
    assert twinned <= set(job_variables())
    assert (
        setup.items()
        >= {
            "SKYPILOT_SETUP_NODE_RANK": "1",
            "SKYPILOT_SETUP_NODE_IPS": addresses,
            "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": "2",
            "SKYPILOT_NUM_NODES": "2",
            "SKYPILOT_TASK_ID": run["SKYPILOT_TASK_ID"],
        }.items()
    )
    assert (
        run.items()
        >= {
            "SKYPILOT_NODE_RANK": "1",
            "SKYPILOT_NODE_IPS": addresses,
            "SKYPILOT_NUM_NODES": "2",
            "SKYPILOT_NUM_GPUS_PER_NODE": "2",
            "SKYPILOT_INTERNAL_JOB_ID": "1",
            "SKYPILOT_USER": "tester",
            "CUDA_VISIBLE_DEVICES": ",".join(cluster.nodes[1].gpus),
            "VERSION": "1.10",
            "ODD": 'it\'s "quoted"\n$HOME',
        }.items()
    )
    assert sorted(cluster.nodes[0].gpus + cluster.nodes[1].gpus) == ["0", "1", "2", "3"]
    assert run["SKYPILOT_TASK_ID"].endswith("_vars_1")
    assert json.loads(run["SKYPILOT_CLUSTER_INFO"])["cloud"] == "local"
    twins = {name.replace("SKYPILOT", "SKYBUS"): run[name] for name in run if "SKYPILOT" in name}
    assert {name: value for name, value in run.items() if name.startswith("SKYBUS")} == twins


def test_no_node_runs_before_all_have_set_up_and_later_jobs_wait_too(bus, tmp_path):
    text = f"""
num_nodes: 2
setup: |
  if [ $SKYPILOT_SETUP_NODE_RANK = 1 ]; then {wait_for_file(tmp_path / "go")}; fi
  echo setup >> {tmp_path}/order
run: echo run >> {tmp_path}/order
"""
    first = bus.launch("barrier", text)
    second = bus.submit("barrier", f"echo run >> {tmp_path}/order", priority=100)
    until(lambda: bus.client.job("barrier", 2).reason == "waiting for the setup of job 1")
    until(lambda: (tmp_path / "order").exists() and bus.status(first) == "SETTING_UP")
    (tmp_path / "go").touch()
    assert [bus.finish(job)[0].status for job in (first, second)] == ["SUCCEEDED"] * 2
    assert (tmp_path / "order").read_text().split() == ["setup"] * 2 + ["run"] * 3


def test_a_failed_rank_stops_the_rest_and_is_named(bus, tmp_path):
    text = f"""
num_nodes: 3
run: |
  if [ $SKYPILOT_NODE_RANK = 1 ]; then {wait_for_file(tmp_path / "2")}; exit 7; fi
  echo $$ > ~/pid; mv ~/pid {tmp_path}/$SKYPILOT_NODE_RANK
  sleep 1000
"""
    job, _ = bus.finish(bus.launch("gang", text))
    assert (job.status, job.failed_rank, job.exit_code) == ("FAILED", 1, 7)
    assert "rank 1" in job.reason
    assert not alive(int((tmp_path / "2").read_text()))


def test_a_failed_setup_runs_nothing_and_hints_at_what_is_missing(bus):
    job, output = bus.finish(bus.launch("broken", "setup: PATH=/nowhere uv sync\nrun: echo ran"))
    assert (job.status, job.exit_code) == ("FAILED_SETUP", 127)
    assert "pip install uv" in job.reason
    assert b"ran\n" not in output
    assert bus.finish(bus.submit("broken", "echo still usable"))[1] == b"still usable\n"


def test_gpus_are_shared_out_by_priority_then_order(bus, tmp_path):
    bus.launch("queue", gpus="H100:2")

    def submit(name, gpus, priority=0):
        command = f'echo "{name} $CUDA_VISIBLE_DEVICES" >> {tmp_path}/order; '
        command += wait_for_file(tmp_path / name)
        return bus.submit("queue", command, gpus=f"H100:{gpus}", priority=priority)

    def started(count):
        order = tmp_path / "order"
        until(lambda: order.exists() and len(order.read_text().splitlines()) >= count)
        return order.read_text().splitlines()

    submit("both", 2)
    assert started(1) == ["both 0,1"]
    waiting = [
        submit("half", 0.5),
        submit("other-half", 0.5),
        submit("one", 1),
        submit("urgent", 2, 5),
    ]
    assert bus.finish(bus.submit("queue", 'echo "[$CUDA_VISIBLE_DEVICES]"'))[1] == b"[]\n"
    assert [bus.status(job) for job in waiting] == ["PENDING"] * 4
    assert bus.client.job("queue", waiting[3].id).reason == "waiting for 2 free GPUs"
    (tmp_path / "both").touch()
    assert started(2)[1:] == ["urgent 0,1"]
    (tmp_path / "urgent").touch()
    assert sorted(started(5)[2:]) == ["half 0", "one 1", "other-half 0"]
    with pytest.raises(ConflictError, match=r"H100:2 available.*needs H100:4"):
        submit("too-many", 4)


def test_a_multi_node_job_gets_all_its_nodes_or_none(bus, tmp_path):
    bus.launch("pair", gpus="H100", num_nodes=2)
    holder = bus.submit("pair", wait_for_file(tmp_path / "go"), gpus="H100")
    gang = bus.submit("pair", "echo together", gpus="H100", num_nodes=2)
    until(
        lambda: (
            bus.client.job("pair", gang.id).reason == "waiting for 1 free GPU on each of 2 nodes"
        )
    )
    assert bus.client.job("pair", gang.id).ranks == 0
    (tmp_path / "go").touch()
    assert bus.finish(gang)[1].count(b"together") == 2
    assert bus.status(holder) == "SUCCEEDED"


def test_cancel_returns_once_no_descendant_is_alive_on_any_node(bus, tmp_path):
    text = f"""
num_nodes: 2
run: |
  setsid bash -c 'trap "" TERM; echo $$ >> {tmp_path}/pids; while :; do sleep 1; done' &
  sleep 1000
"""
    job = bus.launch("stubborn", text)
    pids = tmp_path / "pids"
    until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    [cancelled] = bus.client.cancel("stubborn").jobs
    assert (cancelled.id, cancelled.status, cancelled.reason) == (
        job.id,
        "CANCELLED",
        "cancelled by tester",
    )
    assert not any(alive(int(pid)) for pid in pids.read_text().split())
    assert bus.client.cancel("stubborn", [job.id]).warnings == [
        "Job 1 had already ended: CANCELLED."
    ]
    with pytest.raises(JobNotFoundError):
        bus.client.cancel("stubborn", [9])


def test_a_queued_job_that_is_cancelled_never_starts(bus, tmp_path):
    bus.home.config_file.write_text(CONFIG + "jobs_per_node: 1")
    running = bus.launch("narrow", "run: sleep 1000")
    queued = bus.submit("narrow", f"touch {tmp_path}/ran")
    until(lambda: "jobs_per_node" in (bus.client.job("narrow", queued.id).reason or ""))
    bus.client.cancel("narrow", all_jobs=True)
    assert [bus.status(job) for job in (running, queued)] == ["CANCELLED"] * 2
    assert bus.finish(queued) == (bus.client.job("narrow", queued.id), b"")
    assert not (tmp_path / "ran").exists()


def test_files_reach_every_node_and_exec_brings_the_workdir_up_to_date(bus, tmp_path):
    work = tmp_path / "work dir"
    work.mkdir()
    for name, text in {
        ".gitignore": "*.log\n!keep.log\n",
        "a.log": "",
        "keep.log": "",
        "code": "1",
    }.items():
        (work / name).write_text(text)
    (tmp_path / "config").write_text("mounted\n")
    text = f"file_mounts: {{~/etc/config: {tmp_path}/config}}\nrun: ls; cat ~/etc/config"
    job = bus.launch("files", text, workdir=work, num_nodes=2)
    assert bus.finish(job, rank=1)[1] == b"code\nkeep.log\nmounted\n"

    (work / "code").write_text("2")
    assert bus.finish(bus.submit("files", "cat code", workdir=work), rank=0)[1] == b"2"
    assert (bus.node_home("files", 1) / "sky_workdir/code").read_text() == "2"


def test_a_job_that_was_passed_in_the_queue_does_not_bring_back_old_files(bus, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    bus.launch("edited", f"run: {wait_for_file(tmp_path / 'go')}", gpus="H100:1")
    for name in "code", "only-in-the-first":
        (work / name).write_text("old\n")
    passed = bus.submit("edited", "cat code only-in-the-first", workdir=work, gpus="H100:1")
    (work / "code").write_text("new\n")
    (work / "only-in-the-first").unlink()
    assert bus.finish(bus.submit("edited", "cat code", workdir=work))[1] == b"new\n"
    (tmp_path / "go").touch()
    note = b"skybus: ~/sky_workdir keeps 1 file that a later job has sent\n"
    assert bus.finish(passed)[1] == note + b"new\nold\n"


@pytest.mark.git
def test_a_git_workdir_is_checked_out(bus, tmp_path):
    (tmp_path / "tracked").write_text("from git\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ["init", "-qb", "trunk"], ["add", "tracked"], [*identity, "commit", "-qm", "one"]:
        subprocess.run(["git", "-C", tmp_path, *words], check=True)
    job = bus.launch("git", "run: cat tracked", git_url=tmp_path.as_uri(), git_ref="trunk")
    ended, output = bus.finish(job)
    assert ended.status == "SUCCEEDED"
    assert output.endswith(b"from git\n")


def test_a_job_whose_node_vanishes_is_reported_lost_and_not_run_again(bus):
    bus.home.config_file.write_text(CONFIG + "jobs_per_node: 1")
    job = bus.launch("doomed", "run: echo started; sleep 1000", num_nodes=2)
    queued = bus.submit("doomed", "true", num_nodes=2)
    until(lambda: bus.output(job).count(b"started") == 2)
    home = bus.node_home("doomed", 1)
    (home.parent / "node.json").unlink()
    end_processes(home)
    shutil.rmtree(home.parent)

    ended, _ = bus.finish(job)
    assert (ended.status, ended.failed_rank, ended.attempt) == ("FAILED_DRIVER", 1, 1)
    cluster = bus.client.cluster("doomed")
    assert (cluster.status, cluster.reason) == ("INIT", "node 1 no longer exists")
    assert (
        "some of rank 1's output may be missing"
        in bus.http.get("/v1/clusters/doomed/jobs/1/logs").text
    )
    with pytest.raises(ConflictError, match="broken"):
        bus.client.start("doomed")
    assert bus.finish(queued)[0].reason == "never started: node 1 no longer exists"
    bus.client.autostop("doomed", Autostop(idle_minutes=0, down=True))
    until(lambda: not bus.client.status())
