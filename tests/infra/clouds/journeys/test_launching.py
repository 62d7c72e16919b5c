"""Where a launch lands, and on what."""

import pytest

from skybus import SkybusError, Task
from tests.infra.clouds.journeys.steps import WHERE, task
from tests.infra.scenarios import output_of, refusal
from tests.waiting import until


def test_a_gpu_job_runs_in_an_empty_account_and_leaves_it_empty(cloud, bus, skybus, tmp_path):
    (tmp_path / "data.txt").write_text("sent")
    script = "echo $(whoami) $(sudo whoami) $CUDA_VISIBLE_DEVICES $(cat /data/in/data.txt /srv/one)"
    mounts = "file_mounts: {/data/in: ., /srv/one: data.txt}"
    (tmp_path / "task.yaml").write_text(task(cloud, script, "accelerators: T4", mounts))
    (tmp_path / ".skyignore").write_text("client-home")
    assert "-y" in skybus("launch", "-c", "Dev.1", "task.yaml", code=1).err
    assert not cloud.created()
    assert skybus("launch", "-y", "-c", "Dev.1", "task.yaml").out == "ubuntu root 0 sentsent\n"
    assert len(cloud.double.leftovers()) > 1
    skybus("down", "-y", "Dev.1")
    assert not cloud.double.leftovers()


def test_a_launch_fails_over_from_a_zone_to_a_region_and_on_to_gcp(bus, aws, gcp):
    aws.double.sold_out.add("us-east-1")
    aws.double.fail("RunInstances", "VcpuLimitExceeded", "Your limit is 0", region="us-west-2")
    job = bus.launch("far", task(None, WHERE))
    assert '"cloud": "gcp", "region": "us-central1"' in output_of(bus, job)
    tries = [(each.machine.zone, each.outcome) for each in bus.client.history("far").tries]
    assert tries == [
        ("us-east-1a", "capacity"),
        ("us-east-1b", "capacity"),
        ("us-west-2a", "quota"),
        ("us-central1-a", "up"),
    ]
    until(lambda: not aws.double.leftovers())  # Already while the cluster is up elsewhere.
    assert list(gcp.machines().values()) == ["running"]


def test_a_pod_slice_runs_the_job_on_each_of_its_hosts(bus, gcp):
    gcp.allow("TPUs")
    text = task(
        gcp, "echo $SKYBUS_NODE_RANK/$SKYBUS_NUM_NODES $(hostname -I)", "accelerators: tpu-v6e-16"
    )
    [planned] = bus.client.plan(Task.from_yaml(text)).tasks
    assert (planned.num_nodes, planned.choice.hourly_price) == (1, 43.2)
    job = bus.launch("pod", text)
    [name] = gcp.double.tpus
    for rank in range(4):
        said = output_of(bus, job, rank=rank).split()
        assert said[0] == f"{rank}/4"
        assert gcp.double.vm(name, rank).private_address in said
    assert bus.client.cluster("pod").hourly_price == 43.2
    with pytest.raises(SkybusError, match="cannot be stopped"):
        bus.client.stop("pod")


def test_a_reservation_beats_a_lower_price(bus, aws, accounts, skybus):
    aws.allow("Reservations")
    held = aws.double.reserve("us-west-2", "us-west-2a", "m6i.large", 1)
    bus.configure(aws=aws.section(specific_reservations=held), gcp=accounts["gcp"].section())
    [two] = bus.client.plan(Task.from_yaml(task(aws, "", more="num_nodes: 2"))).tasks
    assert two.choice.zone == "us-east-1a"
    assert f"Reservation {held} has room" in skybus("plan", "--cpus", 2).out
    assert "us-west-2a" in output_of(bus, bus.launch("held", task(None, WHERE)))
    [described] = aws.double.client(region="us-west-2").describe_capacity_reservations()[
        "CapacityReservations"
    ]
    assert described["AvailableInstanceCount"] == 0


def test_efa_on_several_cards_is_reached_at_an_elastic_address(bus, aws):
    aws.allow("`network_tier: best`")
    job = bus.launch(
        "fast", task(aws, "echo $CUDA_VISIBLE_DEVICES", "accelerators: A100:8, network_tier: best")
    )
    assert output_of(bus, job) == "0,1,2,3,4,5,6,7\n"
    [created] = aws.created()
    kinds = [each.get("InterfaceType") for each in created["NetworkInterfaces"]]
    assert kinds == [None, *["efa-only"] * 4]


def test_check_tells_permissions_from_quota(bus, aws, gcp, skybus):
    aws.double.allowed.remove("ec2:RunInstances")
    gcp.double.quotas |= {(None, "GPUS_ALL_REGIONS"): 0, ("us-central1", "NVIDIA_T4_GPUS"): 4}
    found = {each["name"]: each for each in skybus.json("check", "aws", "gcp")}
    assert (found["aws"]["enabled"], found["aws"]["lacks"]) == (False, "permissions")
    assert (found["gcp"]["enabled"], found["gcp"]["lacks"]) == (True, "quota")
    assert "ec2:RunInstances is denied" in refusal(bus, task(aws, "true"))
