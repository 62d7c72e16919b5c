"""Sweeps: machines with no record, and records with no machine."""

import pytest

from skybus import Task
from skybus_provisioner.providers.protocol import (
    CLUSTER_TAG,
    INSTALLATION_TAG,
    NodeRef,
    NodeRequest,
)
from skybus_shared.contracts.placement import Machine
from tests.long.sweeping import wait_for_a_sweep
from tests.waiting import until

MACHINE = Machine(
    cloud="sim", region="east", zone="east-a", instance_type="sim.cpu-2", cpus=2, memory=8
)


def sweep(bus, grace, **settings):
    bus.configure(sim={"enabled": True, **settings}, sweep_seconds=1, stray_grace_seconds=grace)


@pytest.fixture
def plant(bus):
    planted = []

    def plant(key, installation):
        tags = {CLUSTER_TAG: key} | ({INSTALLATION_TAG: installation} if installation else {})
        planted.append(NodeRequest(key=key, index=0, machine=MACHINE, tags=tags))
        bus.simulate(lambda sim: sim.launch(planted[-1]))

    yield plant
    for request in planted:
        bus.simulate(lambda sim, request=request: sim.terminate(request))


def names(bus):
    return {machine.name for machine in bus.machines()}


def test_an_admins_word_holds_though_a_sweep_has_put_the_grace_back(bus, plant):
    sweep(bus, grace=3600)
    plant("overtaken", bus.sql("SELECT id FROM provisioner.installation")[0]["id"])
    until(bus.client.strays.list)
    bus.sql("UPDATE provisioner.strays SET remove_now = true WHERE key = 'overtaken'")
    until(lambda: not bus.client.strays.list())
    assert not names(bus)


def test_a_stray_is_reported_and_only_then_removed_and_no_other_is_touched(bus, plant):
    sweep(bus, grace=3600)
    bus.client.launch(Task.from_command("", infra="sim"), "known")
    plant("stray", bus.machines()[0].tags[INSTALLATION_TAG])
    plant("of-another-installation", "someone else")
    plant("untagged", None)
    [stray] = until(bus.client.strays.list)
    assert len(bus.user("vic", role="viewer").client.strays.list()) == 1
    assert not bus.user("olga", workspaces=["other"]).client.strays.list()
    assert (stray.key, stray.cluster_name, stray.removed_at) == ("stray", "stray", None)

    def news():
        return [event["type"] for event in bus.events("stray") if event["subject"] == "sim/stray"]

    until(lambda: news() == ["skybus.stray.found"])
    wait_for_a_sweep(bus)
    assert "stray" in names(bus)

    sweep(bus, grace=3600, faults={"throttle": 1})
    wait_for_a_sweep(bus, "failed")  # A listing that fails is not an empty one.
    assert (bus.client.strays.list(), bus.client.cluster("known").status) == ([stray], "UP")

    sweep(bus, grace=0, faults={"ignored_delete": 1})
    wait_for_a_sweep(bus)
    assert [each.key for each in bus.client.strays.list()] == ["stray"]

    sweep(bus, grace=0)
    until(lambda: not bus.client.strays.list())
    assert names(bus) == {"known", "of-another-installation", "untagged"}
    assert bus.client.strays.list(removed=True)[0].removed_at
    until(lambda: news() == ["skybus.stray.found", "skybus.stray.removed"])


def test_records_are_mended_to_match_the_cloud(bus):
    sweep(bus, grace=3600)
    nodes = {}
    for name in "deleted", "restarted":
        nodes[name] = (
            bus.client.launch(Task.from_command("", infra="sim"), name).cluster.nodes[0].id
        )
        bus.client.stop(name)
    bus.simulate(lambda sim: sim.terminate(NodeRef(key=nodes["deleted"])))
    request = NodeRequest(key=nodes["restarted"], index=0, machine=MACHINE, tags={})
    bus.simulate(lambda sim: sim.start(request))
    until(lambda: bus.client.cluster("deleted").nodes[0].gone)
    until(lambda: [each.ended_by for each in bus.client.history("restarted").usage] == ["stop"] * 2)
    assert [(machine.name, machine.status) for machine in bus.machines()] == [
        ("restarted", "STOPPED")
    ]
