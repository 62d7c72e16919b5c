"""Pools: warm workers, their queue and their size."""

import shutil

from skybus_shared.link.relay import STATE_FOLDER
from tests.system.managing import SPOT
from tests.waiting import until


def test_workers_are_set_up_once_shared_and_replaced_when_preempted(jobs, bus):
    jobs.apply("warm", f"{SPOT}setup: echo once | tee -a ~/setups\npool: {{workers: 1}}")
    sweep = jobs.launch("run: echo setups $(wc -l <~/setups)", pool="warm", num_jobs=20)
    assert jobs.finish(sweep)["tasks"]["succeeded"] == 20
    assert jobs.log(sweep, 19) == "setups 1\n"
    assert jobs.call("GET", "/pools/warm/logs") == "once\n"
    unfit = jobs.finish(jobs.launch("resources: {gpus: T4}\nrun: 'true'", pool="warm"))
    assert unfit["status"] == "FAILED_PRECHECKS"
    assert "fits no worker of pool warm" in unfit["reason"]
    held = "run: echo ready; [ $SKYBUS_ATTEMPT = 2 ] || sleep 600"
    pair = jobs.launch(held, pool="warm", num_jobs=2)
    for task in 0, 1:
        jobs.await_output(pair, "ready", task)
    jobs.preempt()
    ended = jobs.finish(pair)
    assert (ended["status"], ended["recoveries"]) == ("SUCCEEDED", 2)
    left = jobs.launch("run: sleep 600", pool="warm")
    jobs.call("DELETE", "/pools/warm", wait=60)
    assert not bus.machines()
    assert jobs.finish(left)["status"] == "CANCELLED"
    assert "no pool named warm" in jobs.refusal("/jobs", command="true", pool="warm")


def test_a_worker_that_cannot_start_tasks_fails_none_and_is_used_again_once_mended(jobs, bus):
    jobs.apply("lame", f"{SPOT}pool: {{workers: 2}}")
    until(lambda: jobs.pool("lame")["ready_workers"] == 2)
    journals = bus.node_homes()[0] / STATE_FOLDER / "attempts"
    shutil.rmtree(journals, ignore_errors=True)
    journals.symlink_to("/dev/null")  # Nothing can be written there, as on a full disk.
    ended = jobs.finish(jobs.launch("run: 'true'", pool="lame", num_jobs=30))
    assert (ended["status"], ended["recoveries"] > 0) == ("SUCCEEDED", True)
    journals.unlink()
    assert "the node could not start it" in jobs.call("GET", f"/jobs/{ended['id']}/journal")
    until(lambda: jobs.workers("lame") == {1: "READY", 2: "READY"})


def test_a_running_job_hears_what_happens_to_its_worker(jobs, bus):
    jobs.apply("watched", f"{SPOT}pool: {{workers: 1}}")
    job = jobs.launch("run: echo ready; sleep 600", pool="watched")
    jobs.await_output(job, "ready")
    until(lambda: not bus.sql("SELECT 1 FROM jobs.leases WHERE key = $1", jobs.job(job)["uid"]))
    [worker] = bus.client.status()
    # As its event would have it, which wakes the pool alone.
    news = """cluster || '{"status": "UNREACHABLE", "reason": "no link to node 0"}' """
    bus.sql(f"UPDATE jobs.queues SET cluster = {news} WHERE cluster_id = $1", worker.id)
    bus.sql("UPDATE jobs.leases SET due_at = now() WHERE kind = 'pool'")
    until(lambda: jobs.job(job)["reason"] == "no link to node 0")


def test_a_pool_grows_in_one_step_and_never_removes_a_busy_worker(jobs, tmp_path):
    scaling = "pool: {min_workers: 0, max_workers: 5, downscale_delay_seconds: 0}"
    jobs.apply("elastic", SPOT + scaling)
    run = f"run: echo ready; until [ -e {tmp_path}/$SKYBUS_JOB_RANK ]; do sleep 0.05; done"
    sweep = jobs.launch(run, pool="elastic", num_jobs=5)
    until(lambda: jobs.statuses(sweep) == ["RUNNING"] * 5)
    assert jobs.workers("elastic") == {1: "READY", 2: "READY", 3: "READY"}
    jobs.call("POST", "/pools/elastic/resize", {"workers": 0}, wait=60)
    until(lambda: set(jobs.workers("elastic").values()) == {"DRAINING"})
    for rank in range(1, 5):
        (tmp_path / str(rank)).touch()
    until(lambda: len(jobs.workers("elastic")) == 1)
    (tmp_path / "0").touch()
    ended = jobs.finish(sweep)
    assert (ended["status"], ended["recoveries"]) == ("SUCCEEDED", 0)
    until(lambda: jobs.pool("elastic")["status"] == "NO_WORKERS")


def test_a_higher_priority_preempts_after_the_grace_period(jobs):
    jobs.apply("strict", f"{SPOT}pool: {{preemption_grace_seconds: 0.5}}")
    low = jobs.launch(
        """resources: {cpus: 2}
run: |
  cat $SKYBUS_CHECKPOINT_DIR/state && exit
  trap 'echo resumed >$SKYBUS_CHECKPOINT_DIR/state' USR1; echo ready
  while :; do sleep 0.05; done
""",
        pool="strict",
    )
    jobs.await_output(low, "ready")
    high = jobs.launch("resources: {cpus: 2, priority: 10}\nrun: 'true'", pool="strict")
    assert jobs.finish(high)["ended_at"] < jobs.finish(low)["ended_at"]
    assert [attempt["outcome"] for attempt in jobs.attempts(low)] == ["preempted", "succeeded"]
    assert "resumed" in jobs.log(low, attempt=2)


def test_only_a_changed_file_replaces_workers_and_a_broken_one_stops_there(jobs, bus):
    task = "secrets: {KEY: sesame-sesame}\nsetup: exit %d\npool: {workers: 1}"
    jobs.apply("kept", task % 0)
    until(lambda: jobs.workers("kept") == {1: "READY"})
    assert jobs.apply("kept", task % 0)["revision"] == 1
    assert jobs.apply("kept", task % 1, mode="blue_green")["revision"] == 2
    until(lambda: jobs.pool("kept")["status"] == "FAILED")
    assert "exit status 1" in jobs.pool("kept")["reason"]
    assert jobs.finish(jobs.launch("run: 'true'", pool="kept"))["status"] == "SUCCEEDED"
    jobs.apply("kept", task % 0)
    until(lambda: jobs.workers("kept") == {5: "READY"})
    jobs.call("DELETE", "/pools/kept", wait=60)
    pools_own = "id NOT IN (SELECT uid FROM jobs.managed_jobs)"
    until(lambda: not bus.sql(f"SELECT 1 FROM gateway.secrets WHERE {pools_own}"))


def test_jobs_that_write_the_same_paths_get_only_their_own_artifacts(jobs):
    jobs.apply("common", "pool: {workers: 1}")
    task = "artifacts: out/$SKYBUS_JOB_RANK\nrun: mkdir -p out/0; touch out/0/%s; sleep 0.2"
    launched = {name: jobs.launch(task % name, pool="common") for name in ("a", "b")}
    for name, job in launched.items():
        jobs.finish(job)
        files = jobs.call("GET", f"/jobs/{job}/tasks/0/files")["items"]
        assert [file["path"] for file in files if file["kind"] == "file"] == [f"out/0/{name}"]
    assert "out/0/a is left out" in jobs.log(launched["b"])
    fixed = {"task": "artifacts: out\nrun: 'true'", "pool": "common", "num_jobs": 2}
    assert (
        "one task of this sweep at a time" in jobs.call("POST", "/plan/jobs", fixed)["warnings"][0]
    )
