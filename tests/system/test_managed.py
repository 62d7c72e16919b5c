"""A managed job of one task: its cluster, its recoveries and its end."""

import os
import signal

import pytest

from tests.system.deployment import wait_for_file
from tests.system.managing import SPOT
from tests.waiting import until

HELD_AT_FIRST = 'echo "attempt $SKYBUS_ATTEMPT"; [ $SKYBUS_ATTEMPT -gt 1 ] || sleep 600'


@pytest.mark.parametrize(
    ("strategy", "region"), [("EAGER_NEXT_REGION", "west"), ("FAILOVER", "east")]
)
def test_a_preempted_job_resumes_where_its_strategy_says(jobs, bus, strategy, region):
    job = jobs.launch(f"""
resources: {{infra: sim, use_spot: true, job_recovery: {strategy}}}
checkpoint_interval: 0.1
secrets: {{TOKEN: hunter2-hunter2}}
run: |
  echo "$SKYPILOT_TASK_ID $SKYPILOT_MANAGED_JOB_ID has $(cat $SKYBUS_CHECKPOINT_DIR/step) $TOKEN"
  echo 7 >$SKYBUS_CHECKPOINT_DIR/step
  {HELD_AT_FIRST}
""")
    until(lambda: jobs.tasks(job)[0]["checkpoint_at"])
    jobs.preempt()
    ended = jobs.finish(job)
    first, second = jobs.attempts(job)
    assert (ended["status"], ended["recoveries"]) == ("SUCCEEDED", 1)
    assert (first["outcome"], first["cause"]) == (
        "preempted",
        "its spot machine in east-a was taken back",
    )
    assert second["machine"]["region"] == region
    told = [line.split() for line in jobs.log(job).splitlines() if line.startswith("sky-managed-")]
    assert told[0][:2] == told[1][:2] == [told[0][0], str(job)]
    assert told[1][3] == "7"
    assert "hunter2" not in jobs.log(job) + jobs.journal(job)
    assert "attempt 2" not in jobs.log(job, attempt=1)
    assert not bus.machines()
    bill = sum(
        m.cost for m in bus.machines(ended=True) if m.name in (first["cluster"], second["cluster"])
    )
    assert ended["cost"] == pytest.approx(bill, rel=0.25)
    until(lambda: not bus.sql("SELECT 1 FROM gateway.secrets WHERE id = $1", ended["uid"]))


def test_a_notice_is_heard_in_time_and_the_replacement_waits_for_the_old_attempt(jobs, tmp_path):
    job = jobs.launch(f"""{SPOT}
num_nodes: 2
config:
  hooks: [{{run: 'echo hooked >$SKYBUS_CHECKPOINT_DIR/hook', events: preemption}}]
run: |
  echo "rank $SKYBUS_NODE_RANK has" $(cat $SKYBUS_CHECKPOINT_DIR/* 2>/dev/null)
  [ $SKYBUS_ATTEMPT = 1 ] || exit 0
  trap 'echo warned$SKYBUS_NODE_RANK | tee $SKYBUS_CHECKPOINT_DIR/state' USR1
  echo ready
  {wait_for_file(tmp_path / "go")}
  until [ -e $SKYBUS_CHECKPOINT_DIR/hook ]; do sleep 0.02; done
  exit 1
""")
    jobs.await_output(job, "ready", times=2)
    jobs.preempt(notice=600)
    jobs.await_output(job, "warned", times=2)
    until(lambda: [c["status"] for c in jobs.call("GET", "/clusters")["items"]] == ["UP", "UP"])
    assert len(jobs.attempts(job)) == 1
    (tmp_path / "go").touch()
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert [attempt["outcome"] for attempt in jobs.attempts(job)] == ["preempted", "succeeded"]
    resumed = jobs.log(job, attempt=2)
    assert "rank 0 has hooked warned0" in resumed
    assert "rank 1 has hooked warned1" in resumed


def test_errors_are_restarted_as_often_as_allowed_and_listed_codes_for_free(jobs):
    job = jobs.launch("""
resources: {job_recovery: {max_restarts_on_errors: 1, recover_on_exit_codes: 33}}
run: exit $((SKYBUS_ATTEMPT == 1 ? 33:5))
""")
    ended = jobs.finish(job)
    assert (ended["status"], ended["recoveries"]) == ("FAILED", 2)
    assert [attempt["exit_code"] for attempt in jobs.attempts(job)] == [33, 5, 5]
    assert "exit status 5" in ended["reason"]


def test_a_job_that_cannot_run_says_why(jobs, bus):
    unfit = jobs.launch("resources: {infra: sim, gpus: 'H100:64'}\nrun: 'true'")
    broken = jobs.launch("setup: exit 3\nrun: 'true'")
    endless = jobs.launch(
        "max_duration: 0.3\nresources: {job_recovery: {max_restarts_on_errors: 5}}\nrun: sleep 600"
    )
    unpaid = jobs.launch(SPOT + "run: 'true'", free_only=True)
    for job, status, reason in [
        (unfit, "FAILED_PRECHECKS", "H100"),
        (broken, "FAILED_SETUP", "exit status 3"),
        (endless, "FAILED", "max_duration"),
        (unpaid, "FAILED_PRECHECKS", "no price was agreed"),
    ]:
        ended = jobs.finish(job)
        assert (ended["status"], ended["recoveries"]) == (status, 0)
        assert reason in ended["reason"]
    assert "shared server" in jobs.refusal("/jobs", task="event_callback: id\nrun: 'true'")
    assert "nothing to run" in jobs.refusal("/jobs", task="name: idle")
    never = "deadline: 2h\nestimated_duration: 1h\nresources: {job_recovery: none}\nrun: 'true'"
    assert "job_recovery is NONE" in jobs.refusal("/jobs", task=never)
    assert "no pool named nope" in jobs.refusal("/jobs/cancel", pool="nope")
    too_early = bus.http.get("/v1/jobs", params={"submitted_after": "0001-01-01T00:00+05:00"})
    assert "outside the years" in too_early.json()["detail"]
    assert "has passed" in jobs.refusal(
        "/jobs", task="deadline: 2020-01-01T00:00Z\nestimated_duration: 1h\nrun: 'true'"
    )


def test_a_job_that_finished_unseen_stays_finished_when_its_node_vanishes(jobs, bus, tmp_path):
    job = jobs.launch(f"{SPOT}run: echo ready; {wait_for_file(tmp_path / 'go')}")
    jobs.await_output(job, "ready")
    bus.kill("job-controller")
    (tmp_path / "go").touch()
    until(lambda: not bus.sql("SELECT 1 FROM provisioner.assignments WHERE NOT done"))
    jobs.preempt()
    until(lambda: bus.client.status()[0].nodes[0].gone)
    bus.start("job-controller")
    ended = jobs.finish(job)
    assert (ended["status"], ended["recoveries"]) == ("SUCCEEDED", 0)


def test_silence_restarts_nothing_until_the_machine_is_known_to_be_gone(jobs, bus):
    job = jobs.launch(f"{SPOT}run: {HELD_AT_FIRST}")
    jobs.await_output(job, "attempt 1")
    [home] = bus.node_homes()
    agent = int((home / ".skybus-agent/agent.pid").read_text())
    (home.parent / "doorbell").rename(home.parent / "cut")  # The node then takes no new link.
    os.kill(agent, signal.SIGKILL)
    until(lambda: "no link" in (jobs.job(job)["reason"] or ""))
    assert (jobs.job(job)["status"], len(bus.machines())) == ("RUNNING", 1)
    bus.configure(sim={"enabled": True}, jobs={"silence_seconds": 1})
    assert jobs.finish(job)["recoveries"] == 1
    first, second = jobs.attempts(job)
    [old] = [m for m in bus.machines(ended=True) if m.name == first["cluster"]]
    assert old.ended_at.isoformat() < second["started_at"]
    assert "no contact" in jobs.call("GET", f"/clusters/{first['cluster']}/provision-log")


def test_a_cancel_holds_in_every_state(jobs, bus):
    bus.configure(sim={"enabled": True, "capacity": {"west-a": 0}, "create_seconds": 0})
    running = jobs.launch(
        f"{SPOT}run: |\n  trap 'echo heard; exit 0' USR1; echo ready; sleep 600 & wait"
    )
    starved = jobs.launch("resources: {infra: sim/west/west-a}\nrun: echo never")
    jobs.await_output(running, "ready")
    until(lambda: "trying again" in (jobs.job(starved)["reason"] or ""))
    cluster = jobs.job(running)["cluster"]
    assert f"belongs to job {running}" in jobs.refusal(f"/clusters/{cluster}/jobs", command="true")
    assert f"belongs to job {running}" in jobs.refusal("/clusters", command="true", cluster=cluster)
    bus.kill("provisioner")
    unsent = jobs.launch(SPOT + "run: echo never")
    answer = jobs.cancel(running, starved, unsent, notice_seconds=600)
    assert [job["status"] for job in answer["managed_jobs"]] == ["CANCELLING"] * 3
    assert "still being cancelled" in jobs.refusal(f"/jobs/{running}/retry")
    bus.start("provisioner")
    assert [jobs.finish(job)["status"] for job in (running, starved, unsent)] == ["CANCELLED"] * 3
    assert not bus.machines()
    assert "heard" in jobs.log(running)
    assert jobs.attempts(starved) == jobs.attempts(unsent) == []
    assert jobs.cancel(running)["warnings"] == [f"Job {running} had already ended: CANCELLED."]


def test_a_deadline_uses_spot_while_it_can_and_on_demand_when_it_must(jobs, bus):
    task = "resources: {infra: sim, cpus: 2}\nestimated_duration: 100\n"
    relaxed = jobs.finish(jobs.launch(f"{task}deadline: 1h\nrun: sleep 1"))
    pressed = jobs.finish(jobs.launch(f"{task}deadline: 105\nrun: 'true'"))
    assert (relaxed["machine"]["use_spot"], pressed["machine"]["use_spot"]) == (True, False)
    assert relaxed["machine"]["on_demand_price"] == pressed["machine"]["hourly_price"]
    assert 0 < relaxed["cost"] < relaxed["cost"] + relaxed["saved"]
    # With nothing saved, each second on spot is a second less to begin again in.
    unsaved = jobs.launch(f"{task}deadline: 1h\nrun: {HELD_AT_FIRST}")
    jobs.await_output(unsaved, "attempt 1")
    measured = """SELECT (t.memory ->> 'longest_start')::float FROM jobs.tasks t
        JOIN jobs.managed_jobs j ON j.uid = t.job_uid WHERE j.id = $1"""
    left = 103.5 + 1.5 * until(lambda: bus.sql(measured, unsaved)[0][0])  # Just above its margin.
    moving = "UPDATE jobs.managed_jobs SET begun_at = now() - $2 * interval '1 s' WHERE id = $1"
    bus.sql(moving, unsaved, 3600 - left)
    ended = jobs.finish(unsaved)
    first, second = jobs.attempts(unsaved)
    assert (first["machine"]["use_spot"], first["outcome"]) == (True, "moved")
    assert (second["machine"]["use_spot"], ended["status"]) == (False, "SUCCEEDED")


def test_callbacks_come_in_order_on_a_server_of_ones_own(jobs, bus, tmp_path):
    for service in "gateway", "job-controller":
        bus.kill(service)
    bus.spawn("personal", ["gateway", "job-controller"], listener="gateway", SKYBUS_SHARED="false")
    bus.start("personal")
    task = f"""name: told
envs: {{WORD: "it's; $(id)", PATH: /of/the/node, HOME: /nowhere}}
event_callback: echo "$JOB_ID $TASK_ID $TASK_NAME $JOB_STATUS $WORD" >>{tmp_path}/told; echo noted
run: /bin/sleep 0.2
"""
    request = jobs.call("POST", "/jobs", {"task": task}, wait=60)
    job = request["managed_jobs"][0]["id"]
    assert "While that sleeps" in request["warnings"][0]
    assert jobs.journal(job).count("ended with status 0: noted") == 3
    assert (tmp_path / "told").read_text().splitlines() == [
        f"{job} 0 told {status} it's; $(id)" for status in ("STARTING", "RUNNING", "SUCCEEDED")
    ]
    bus.kill("personal")


def test_hooks_run_before_a_cluster_stops_and_before_it_goes(jobs, bus):
    bus.launch(
        "hooked",
        """
envs: {WORD: kept}
config:
  hooks:
  - {run: 'sleep 600 & echo $! >~/child; wait', events: down, timeout: 0.5}
  - {run: 'while [ -s /proc/$(cat ~/child)/exe ]; do sleep 0.02; done; echo gone >&2', events: down}
  - {run: 'echo "$SKYBUS_HOOK_EVENT $WORD"; exit 4'}
""",
    )
    bus.client.stop("hooked")
    bus.client.start("hooked")
    bus.client.down("hooked")
    lines = jobs.call("GET", "/clusters/hooked/hook-log", follow=True).splitlines()
    assert [line for line in lines if "kept" in line] == ["stop kept", "down kept"]
    assert {"skybus: it has run out of time", "gone"} < set(lines)
    assert all(line.startswith("skybus: ") or line.endswith(("kept", "gone")) for line in lines)
    assert lines.count("skybus: it ended with status 4") == 2
