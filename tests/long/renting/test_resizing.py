"""Clusters grow and shrink."""

from contextlib import suppress

import pytest

from skybus import ConflictError, ProvisionError
from tests.long.renting.steps import running, sim, task, tries, wait_for_pauses
from tests.system.deployment import wait_for_file
from tests.waiting import until


def test_a_resize_whose_request_has_failed_buys_nothing_later(bus):
    sim(bus, capacity={"east-a": 1})
    spot = {"use_spot": True, "gpus": "A100"}
    bus.client.launch(task(**spot), "failed")
    request = bus.client.launch(
        task(num_nodes=2, **spot), "failed", resize=True, retry_until_up=True, wait=False
    )
    wait_for_pauses(bus, request)
    sim(bus, capacity={"east-a": 0})
    bus.client.sim.preempt()
    with pytest.raises(ConflictError, match="broken"):
        bus.client.wait(request)
    until(lambda: b"called off" in b"".join(bus.client.provision_log("failed", follow=False)))


def test_resize_grows_beside_a_running_job_and_shrinks_once_it_has_ended(bus, tmp_path):
    def resize(size, command="", **options):
        return bus.client.launch(
            task(command, num_nodes=size, gpus="none"), "elastic", resize=True, **options
        )

    sim(bus, capacity={"east-a": 3})
    busy = resize(1, wait_for_file(tmp_path / "go")).job
    head = bus.client.cluster("elastic").nodes[0].id
    with pytest.raises(ProvisionError, match="Could not grow elastic to 4 nodes"):
        resize(4)
    cluster = bus.client.cluster("elastic")
    assert (cluster.status, cluster.reason, cluster.num_nodes, len(running(bus))) == (
        "UP",
        None,
        1,
        1,
    )
    output = bus.finish(resize(3, "echo $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES").job)[1]
    assert b"2 of 3" in output
    with pytest.raises(ConflictError, match="cannot shrink while it has jobs"):
        resize(1)
    (tmp_path / "go").touch()
    assert bus.finish(busy)[0].succeeded

    def shrinks():
        with suppress(ConflictError):  # Until the provisioner, too, has heard of the job's end.
            return resize(1)

    assert [node.id for node in until(shrinks).cluster.nodes] == [head]
    assert [machine.key for machine in bus.machines()] == [head]
    assert tries(bus, "elastic") == ["east-a up", "east-a capacity", "east-a up"]
    with pytest.raises(ConflictError, match="max_nodes"):
        resize(33)


def test_a_resize_that_waits_leaves_the_cluster_usable_and_can_be_cancelled(bus):
    sim(bus, capacity={"east-a": 2})
    bus.client.launch(task(), "waiting")
    request = bus.client.launch(
        task(num_nodes=3), "waiting", resize=True, retry_until_up=True, wait=False
    )
    wait_for_pauses(bus, request)
    assert bus.finish(bus.submit("waiting", "echo here"))[1] == b"here\n"
    bus.client.cancel_request(request.id)
    until(lambda: bus.client.cluster("waiting").reason is None)
    assert running(bus) == ["east-a"]
