"""A stopped or broken cluster is started whole, or not at all."""

import pytest

from skybus import ConflictError, InvalidRequestError, ProvisionError
from skybus_provisioner.providers.protocol import NodeRef
from tests.long.renting.steps import SOLD_OUT, running, sim, task, wait_for_pauses
from tests.waiting import until


def test_a_broken_cluster_is_neither_started_nor_shrunk_to_its_lost_node(bus):
    def resize(size):
        return bus.client.launch(task(num_nodes=size, use_spot=True), "broken", resize=True)

    sim(bus)
    nodes = resize(3).cluster.nodes
    bus.client.sim.preempt([next(m.id for m in bus.machines() if m.key == nodes[1].id)])
    until(lambda: bus.client.cluster("broken").nodes[1].gone)
    with pytest.raises(ConflictError, match="node 1 was preempted"):
        resize(2)
    with pytest.raises(InvalidRequestError, match="needs a size"):
        bus.client.launch(task(), "broken", resize=True)
    bus.client.stop("broken")
    with pytest.raises(ConflictError, match="broken"):
        bus.client.start("broken")
    assert [machine.status for machine in bus.machines()] == ["STOPPED"] * 2
    assert resize(1).cluster.status == "UP"


def test_a_start_that_finds_a_machine_deleted_stops_the_others_again(bus):
    sim(bus)
    nodes = bus.client.launch(task(num_nodes=2), "halved").cluster.nodes
    bus.client.stop("halved")
    bus.simulate(lambda cloud: cloud.terminate(NodeRef(key=nodes[1].id)))
    with pytest.raises((ProvisionError, ConflictError), match="node 1 no longer exists"):
        bus.client.start("halved")  # A sweep may have noticed first.
    assert running(bus) == []


def test_a_start_that_waits_ends_stopped_if_a_machine_is_lost_meanwhile(bus):
    sim(bus)
    nodes = bus.client.launch(task(num_nodes=2), "resting").cluster.nodes
    bus.client.stop("resting")
    bus.configure(
        sim={"enabled": True, "capacity": SOLD_OUT}, retry_until_up_seconds=3600, sweep_seconds=1
    )
    request = bus.client.start("resting", retry_until_up=True, wait=False)
    wait_for_pauses(bus, request, 1)
    bus.simulate(lambda cloud: cloud.terminate(NodeRef(key=nodes[1].id)))
    with pytest.raises(ConflictError, match="broken"):
        bus.client.wait(request)
    until(lambda: bus.client.cluster("resting").status == "STOPPED")


def test_a_start_is_whole_too_and_never_moves(bus):
    sim(bus)
    bus.client.launch(task(num_nodes=2), "home")
    bus.client.stop("home")
    sim(bus, capacity={"east-a": 1})
    with pytest.raises(ProvisionError, match="Could not start home"):
        bus.client.start("home")
    assert (bus.client.cluster("home").status, running(bus)) == ("STOPPED", [])
    request = bus.client.start("home", retry_until_up=True, wait=False)
    wait_for_pauses(bus, request)
    until(lambda: running(bus) == [])
    sim(bus)
    assert bus.client.wait(request).cluster.status == "UP"
    assert running(bus) == ["east-a", "east-a"]
