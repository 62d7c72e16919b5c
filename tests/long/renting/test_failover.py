"""A launch moves on, waits or gives up, as the cloud's answers say."""

import re

import pytest

from skybus import Autostop, InvalidRequestError, ProvisionError, Task
from tests.long.renting.steps import SOLD_OUT, ZONES, running, sim, task, tries, wait_for_pauses
from tests.waiting import until


@pytest.fixture
def acme(bus, tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/vms.csv").write_text(
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,AvailabilityZone\n"
        "sim.t4-1,T4,1,8,32,0.9,west,west-a\nsim.t4-1,T4,1,8,32,0.95,west,west-b\n"
    )
    assert [report.rows for report in bus.client.catalog.import_folder(tmp_path)] == [2]


def test_it_moves_on_by_zone_and_by_region_as_each_error_says(bus):
    sim(bus, capacity={"west-a": 0}, quota={"east": 0})
    request = bus.client.launch(task("echo $SKYPILOT_CLUSTER_INFO"), "moved")
    assert tries(bus, "moved") == ["east-a quota", "west-a capacity", "west-b up"]
    steps = "\n".join(step["text"] for step in request.progress)
    assert "Failed on sim/east/east-a: the quota for east is used up" in steps
    assert "Launching 1 node on sim/west/west-b, sim.t4-1, T4:1, at $0.55 an hour" in steps
    assert b'"zone": "west-b"' in bus.finish(request.job)[1]


def test_it_moves_on_to_another_cloud(bus, acme):
    either = Task.from_yaml("resources: {gpus: T4, any_of: [{infra: sim}, {infra: acme}]}")
    bus.configure(sim={"enabled": True, "quota": {"all": 0}}, acme={"enabled": True})
    machine = bus.client.launch(either, "abroad").cluster.machine
    assert (machine.cloud, machine.hourly_price) == ("acme", 0.9)
    assert tries(bus, "abroad") == ["east-a quota", "west-a up"]
    for refused in bus.client.stop, lambda name: bus.client.autostop(name, Autostop(5)):
        with pytest.raises(InvalidRequestError, match="cannot be stopped"):
            refused("abroad")


def test_a_rejection_is_not_retried(bus, acme):
    bus.configure(acme={"enabled": True, "signed_in": False})
    with pytest.raises(ProvisionError, match="acme/west/west-a: the key has expired"):
        bus.client.launch(task(infra="acme"), "rejected", retry_until_up=True)
    assert tries(bus, "rejected") == ["west-a rejection"]


def test_a_cluster_comes_whole_or_is_rolled_back(bus):
    sim(bus, capacity=SOLD_OUT | {"east-a": 2, "east-b": 1})
    with pytest.raises(ProvisionError, match="east-a has no capacity") as error:
        bus.client.launch(task(num_nodes=3), "whole")
    assert "--retry-until-up" in error.value.hint
    assert tries(bus, "whole") == [f"{zone} capacity" for zone in ZONES]
    assert (bus.machines(), bus.client.status()) == ([], [])
    usage = bus.client.history("whole").usage
    assert [(u.machine.zone, u.ended_by) for u in usage] == [
        (zone, "termination") for zone in ("east-a", "east-a", "east-b")
    ]


def test_a_provider_that_keeps_failing_is_left_and_then_given_up(bus):
    sim(bus, faults={"create_error": 1})
    with pytest.raises(ProvisionError, match="internal error"):
        bus.client.launch(task(), "cursed")
    assert tries(bus, "cursed") == ["east-a failure", "east-b failure", "east-c failure"]


def test_a_create_that_timed_out_is_adopted_not_repeated(bus):
    sim(bus, faults={"create_timeout": 1}, listing_lag_seconds=0.3)
    before = len(bus.machines(ended=True))
    [node] = bus.client.launch(task(), "adopted").cluster.nodes
    assert [machine.key for machine in bus.machines(ended=True)[before:]] == [node.id]
    assert tries(bus, "adopted") == ["east-a up"]


def test_a_delete_that_is_not_done_stays_in_sight_and_holds_no_launch_for_ever(bus):
    sim(bus, capacity={"east-a": 1}, faults={"ignored_delete": 1})
    request = bus.client.launch(task(num_nodes=2), "sticky", wait=False)
    until(lambda: any("it is still there" in (each.reason or "") for each in bus.client.status()))
    bus.sql("UPDATE provisioner.clusters SET deadline = now() WHERE name = 'sticky'")
    with pytest.raises(ProvisionError, match="nor roll it back yet"):
        bus.client.wait(request)
    assert (bus.client.cluster("sticky").hourly_price, running(bus)) == (0.5, ["east-a"])
    sim(bus)
    until(lambda: not bus.client.status())
    assert bus.machines() == []


def test_retry_until_up_waits_for_capacity_also_through_a_restart(bus):
    sim(bus, capacity=SOLD_OUT)
    request = bus.client.launch(
        task("echo in", infra="sim/west"), "patient", retry_until_up=True, wait=False
    )
    wait_for_pauses(bus, request)
    why = r"2 places refused, the last with: west-b .*; trying again at "
    until(lambda: re.match(why, bus.client.cluster("patient").reason))
    bus.kill("provisioner")
    sim(bus, capacity=SOLD_OUT | {"west-b": 1})
    bus.start("provisioner")
    assert bus.finish(bus.client.wait(request).job)[1] == b"in\n"
    assert running(bus) == ["west-b"]


def test_a_launch_that_waits_can_be_cancelled_and_one_that_cannot_fit_does_not_wait(bus):
    bus.launch("holder", gpus="H100:4")
    request = bus.client.launch(
        task(infra="local", gpus="H100"), "next", retry_until_up=True, wait=False
    )
    wait_for_pauses(bus, request)
    bus.client.cancel_request(request.id)
    until(lambda: [cluster.name for cluster in bus.client.status()] == ["holder"])
    with pytest.raises(ProvisionError, match="needs H100:8"):
        bus.client.launch(task(infra="local", gpus="H100:8"), "never", retry_until_up=True)


def test_shortages_are_shared_and_expire(bus):
    def launch(name):
        bus.client.launch(task(gpus="V100"), name)
        return tries(bus, name)

    def planned():
        return bus.client.plan(task(gpus="V100")).tasks[0].choice.zone

    short = {"enabled": True, "capacity": {"east-a": 0}}
    bus.configure(sim=short, shortages={"capacity_seconds": 3600})
    try:
        assert launch("first") == ["east-a capacity", "east-b up"]
        until(lambda: planned() == "east-b")
        bus.kill("optimizer")
        bus.start("optimizer")
        assert launch("second") == ["east-b up"]
    finally:
        bus.sql("UPDATE optimizer.shortages SET expires_at = now()")
    assert planned() == "east-a"


def test_gpus_are_listed_with_what_is_free(bus):
    bus.launch("trainer", gpus="H100:3")
    job = bus.submit("trainer", "sleep 1000", gpus="H100")
    until(lambda: bus.status(job) == "RUNNING")
    rows = bus.client.gpus("h100")
    assert [(row.cluster, row.free, row.count) for row in rows[:2]] == [
        (None, 1, 4),
        ("trainer", 2, 3),
    ]
    assert {(row.free, row.launchable, bool(row.hourly_price)) for row in rows[2:]} == {
        (None, False, True)
    }
