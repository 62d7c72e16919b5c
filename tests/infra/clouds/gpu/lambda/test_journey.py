"""A cluster on Lambda from the command line, with the limit on launches enforced."""

import json

import pytest

TASK = """
resources: {infra: lambda, accelerators: A10}
num_nodes: 3
volumes: {/data: data}
run: |
  touch /data/$SKYBUS_NODE_RANK
  until [ "$(ls /data | wc -l)" = 3 ]; do sleep 0.1; done
  echo sees $(ls /data)
"""


@pytest.fixture
def doubles(hosted):
    return hosted


def test_nodes_wait_their_turns_and_share_a_filesystem(cloud, bus, tmp_path):
    cloud.launch_gap = 1
    bus.configure(**{"lambda": cloud.section(rate_factor=12)})
    skybus = bus.shell(tmp_path)
    apply = "volumes", "apply", "-n", "data", "--infra", "lambda/us-west-1"
    assert "-y" in skybus(*apply, code=1).err, "it is billed, though the boot disk is not"
    skybus(*apply, "-y")

    _, output = bus.finish(bus.launch("trio", TASK))
    assert output.count(b"sees 0 1 2\n") == 3
    launches = [body["region_name"] for name, body in cloud.calls if name == cloud.create]
    assert (launches, cloud.too_soon) == (["us-west-1"] * 3, 0)
    reasons = json.dumps([event["data"]["reason"] for event in bus.events("cluster")])
    assert "waiting its turn, as Lambda allows one launch in 1 s" in reasons
    assert "retrying after" not in reasons
    bus.client.down("trio")
    assert len(cloud.leftovers()) == 1
    bus.client.volumes.delete("data")
