"""Budgets, judged by the simulated cloud's own books."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from skybus import Autostop, OverBudgetError, ProvisionError, Task
from tests.system.deployment import SERVICES, wait_for_file
from tests.waiting import until

T4 = {"infra": "sim", "gpus": "T4"}
SPOT_T4 = "resources: {infra: sim, use_spot: true, accelerators: T4}\n"


@pytest.fixture
def budgets(jobs, bus):
    earlier = len(bus.machines(ended=True))
    bus.new_machines = lambda: bus.machines(ended=True)[earlier:]
    yield bus.client.budgets
    bus.start(*SERVICES)
    jobs.cancel(all=True)
    for request in [bus.client.down(each.name, wait=False) for each in bus.client.status()]:
        bus.client.wait(request)
    for budget in bus.client.budgets.list(all_users=True):
        bus.client.budgets.delete(budget.name)


def launch(bus, name, wait=True, resize=False, **flags):
    return bus.client.launch(Task.from_command("", **T4 | flags), name, wait=wait, resize=resize)


def most_at_once(machines):
    """Of machines that were never stopped."""
    moments = [machine.created_at for machine in machines]
    return max(
        sum(m.created_at <= moment and (not m.ended_at or moment < m.ended_at) for m in machines)
        for moment in moments
    )


def statuses(bus, status):
    return [cluster.name for cluster in bus.client.status() if cluster.status == status]


def verbs(bus, budget):
    events = (event for event in bus.events("budget") if event["subject"] == budget.id)
    return [e["type"].rpartition(".")[2] for e in sorted(events, key=lambda e: e["entityversion"])]


# The last launches to fit commit slowly. Otherwise too few overlap for a missing lock to show.
SLOW_COMMITS = (
    """CREATE FUNCTION provisioner.linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_sleep(0.7) FROM provisioner.clusters HAVING sum(held_gpus) >= 7; RETURN NULL;
    END $$""",
    """CREATE TRIGGER linger AFTER UPDATE ON provisioner.clusters FOR EACH ROW
    WHEN (NEW.held_gpus > OLD.held_gpus) EXECUTE FUNCTION provisioner.linger()""",
)


def test_fifty_racing_launches_on_two_provisioners_never_pass_eight_gpus(bus, budgets):
    for statement in SLOW_COMMITS:
        bus.sql(statement)
    bus.spawn("second", ["provisioner"])
    until(lambda: bus.is_ready("second"))
    budgets.set("mine", user="tester", gpus=100)
    budgets.set("cap", workspace="default", gpus=8, action="queue")
    with ThreadPoolExecutor(25) as threads:
        names = [f"racer-{number}" for number in range(50)]
        list(threads.map(lambda name: launch(bus, name, wait=False), names))
    until(lambda: (cap := budgets.get("cap")).waiting + cap.used.gpus == 50)
    bus.sql("DROP FUNCTION provisioner.linger CASCADE")
    assert budgets.get("cap").waiting == 42
    until(lambda: len(statuses(bus, "UP")) == 8)
    waiting = sorted(
        (cluster for cluster in bus.client.status() if cluster.status == "INIT"),
        key=lambda cluster: cluster.created_at,
    )
    assert waiting[0].reason == "waiting for budget cap: 8 of 8 GPUs in use, and it needs 1"

    bus.kill("provisioner")
    for name in statuses(bus, "UP")[:3]:
        bus.client.down(name, wait=False)
    until(lambda: {cluster.name for cluster in waiting[:3]} <= set(statuses(bus, "UP")))
    assert (len(bus.new_machines()), most_at_once(bus.new_machines())) == (11, 8)
    assert (budgets.get("cap").used.gpus, budgets.get("cap").waiting) == (8, 39)
    for request in [bus.client.down(cluster.name, wait=False) for cluster in waiting[4:]]:
        bus.client.wait(request)
    budgets.delete("cap")
    until(lambda: bus.client.cluster(waiting[3].name).status == "UP")


def test_it_warns_then_refuses_a_launch_a_resize_a_start_and_a_job(bus, jobs, budgets):
    cap = budgets.set("cap", user="tester", gpus=2, hourly_dollars="1.5", warn_percent=75)
    assert launch(bus, "first").warnings == []
    assert launch(bus, "second").warnings == ["Budget cap: 2 of 2 GPUs in use."]
    with pytest.raises(OverBudgetError, match="room for third: 2 of 2 GPUs in use, and it needs 1"):
        launch(bus, "third")
    with pytest.raises(OverBudgetError, match=r"\$1.00 of \$1.50 an hour in use.*needs \$1.60"):
        launch(bus, "dear", gpus=None, cpus="32")
    with pytest.raises(OverBudgetError):
        launch(bus, "first", num_nodes=2, resize=True)
    refused = jobs.finish(jobs.launch(SPOT_T4 + "run: 'true'"))
    assert (refused["status"], "Budget cap has" in refused["reason"]) == ("FAILED_PRECHECKS", True)
    bus.client.stop("second")
    bus.configure(sim={"enabled": True, "quota": {"all": 1}})
    with pytest.raises(ProvisionError, match="quota"):
        bus.client.start("second")
    bus.configure(sim={"enabled": True})
    until(lambda: budgets.get("cap").used.gpus == 1)  # The failed start keeps no room.
    launch(bus, "first", num_nodes=2, resize=True)
    with pytest.raises(OverBudgetError):
        bus.client.start("second")
    budgets.set("cap", user="tester", gpus=2, action="queue")
    with pytest.raises(OverBudgetError):  # No wait would help.
        launch(bus, "large", num_nodes=3)
    assert {each.name: each.status for each in bus.client.status()} == {
        "first": "UP",
        "second": "STOPPED",
    }
    assert len(bus.new_machines()) == 3

    starting = bus.client.start("second", wait=False)
    until(lambda: "waiting for budget cap" in (bus.client.request(starting.id).reason or ""))
    budgets.set("cap", user="tester", gpus=2, action="warn")
    assert bus.client.wait(starting).warnings == ["Budget cap: 3 of 2 GPUs in use."]
    budgets.set("cap", user="tester", gpus=2, stop_running=True)
    until(lambda: statuses(bus, "STOPPED") == ["second"] and verbs(bus, cap)[-1] == "warning")
    assert verbs(bus, cap)[:3] == ["created", "warning", "refused"]
    assert verbs(bus, cap)[-4:] == ["changed", "exceeded", "changed", "warning"]


def test_recovery_and_scaling_wait_for_room(bus, jobs, budgets, serve, tmp_path):
    budgets.set("cap", workspace="default", gpus=2)
    serve.up("web", resources={"infra": "sim", "accelerators": "T4"})
    job = jobs.launch(SPOT_T4 + f"run: echo on; {wait_for_file(tmp_path / 'go')}")
    jobs.await_output(job, "on")
    serve.await_replicas("web", {1: "READY"})
    serve.scale("web", 2)
    until(lambda: "waiting for budget cap" in (serve.live("web")[-1]["reason"] or ""))
    jobs.preempt()
    serve.await_replicas("web", {1: "READY", 2: "READY"})
    until(lambda: "waiting for budget cap" in (jobs.job(job)["reason"] or ""))
    (tmp_path / "go").touch()
    serve.scale("web", 1)
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert (len(bus.new_machines()), most_at_once(bus.new_machines())) == (4, 2)


def test_spent_dollars_stop_running_work_which_goes_on_when_there_are_more(bus, jobs, budgets):
    earlier = budgets.set("cash", user="tester", dollars=10**6, period="year").used.dollars
    launch(bus, "own", infra="local", gpus=None)
    launch(bus, "rented", gpus="H100:8")
    saving = "cd $SKYBUS_CHECKPOINT_DIR; [ -e step ] && exit; touch step; echo on; sleep 1000"
    job = jobs.launch(SPOT_T4 + f"run: '{saving}'")
    jobs.await_output(job, "on")
    limit = round(budgets.get("cash").used.dollars + Decimal("0.02"), 4)
    budgets.set("cash", user="tester", dollars=limit, period="year", stop_running=True)
    until(lambda: "waiting for budget cash" in (jobs.job(job)["reason"] or ""))
    until(lambda: [m.status for m in bus.new_machines()] == ["STOPPED", "TERMINATED"])
    until(lambda: statuses(bus, "STOPPED") == ["rented"])
    assert bus.client.cluster("rented").reason.startswith("budget cash is exceeded: $")
    assert statuses(bus, "UP") == ["own"]
    bill = float(earlier) + sum(machine.cost for machine in bus.new_machines())
    until(lambda: float(budgets.get("cash").used.dollars) == pytest.approx(bill, abs=1e-5))
    budgets.set("cash", user="tester", dollars=limit + 100, period="year")
    assert jobs.finish(job)["status"] == "SUCCEEDED"


BAD_TERMS = {
    "needs a limit": {},
    "greater than or equal to 0": {"dollars": -1},
    "finite": {"gpus": "nan"},
    "only warns": {"gpus": 1, "action": "warn", "stop_running": True},
    "dolars": {"gpus": 1, "dolars": 5},
    "no workspace 'lab'": {"gpus": 1, "target": "lab"},
}


def test_a_machine_that_passed_no_gate_counts_at_once_in_a_budget_that_had_room(bus, budgets):
    launch(bus, "unadmitted", num_nodes=3)
    bus.sql("UPDATE provisioner.clusters SET held_nodes = 0, held_gpus = 0, held_price = 0")
    budgets.set("three", workspace="default", gpus=3)
    until(lambda: bus.sql("SELECT 1 FROM provisioner.budgets WHERE ceiling IS NOT NULL"))
    bus.client.autostop("unadmitted", Autostop(idle_minutes=60))  # Any change will do.
    with pytest.raises(OverBudgetError, match="3 of 3 GPUs"):
        launch(bus, "fourth")


def test_bad_terms_are_refused_by_name(bus, budgets):
    for complaint, terms in BAD_TERMS.items():
        body = {"scope": "workspace", "target": "default", **terms}
        answer = bus.http.put("/v1/budgets/bad", json=body)
        assert (answer.is_client_error, complaint in answer.text) == (True, True), answer.text
    assert budgets.list(all_users=True) == []
