"""What a launch may cost, and what its user is told of that."""

import pytest

from skybus import ProvisionError, Task

EAST_SOLD_OUT = {"enabled": True, "capacity": {"east-a": 0, "east-b": 0, "east-c": 0}}


def test_failover_stops_at_the_tasks_price_ceiling(bus):
    def launch(ceiling):
        text = f"resources: {{infra: sim, gpus: T4, max_hourly_cost: {ceiling}}}"
        return bus.client.launch(Task.from_yaml(text), "thrifty").cluster

    bus.configure(sim=EAST_SOLD_OUT)
    with pytest.raises(ProvisionError, match="no capacity"):
        launch(0.54)
    assert not bus.machines()
    assert launch(0.55).machine.region == "west"


def test_the_price_that_is_asked_about_has_every_node_and_their_disks(bus, skybus):
    bus.configure(sim={"enabled": True, "disk_price": 0.001})
    text = "num_nodes: 3\nresources: {infra: sim, gpus: T4, disk_size: 100}\nrun: ls"
    asked = skybus("launch", "-", stdin=text, code=1).err
    assert "for $1.50 an hour?" in asked
    assert "Boot disks cost about $0.30 an hour" in asked
    assert not bus.machines()
