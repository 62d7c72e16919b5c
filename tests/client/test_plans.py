"""Plans, prices and the simulated cloud, from the command line."""

import json

import pytest

from skybus._words import dollars

LIST = """InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region
big,H100,8,96,900,20,9,north
broken,H100,8,96,900,free,,north
"""


@pytest.fixture
def with_sim(client, home):
    (home / "config.yaml").write_text("sim: {enabled: true, capacity: {east-a: 0}}")
    yield
    for cluster in client.status():
        if cluster.name not in ("one", "two"):
            client.down(cluster.name)
    (home / "config.yaml").unlink()


def test_a_first_plan_is_an_estimate_and_an_import_replaces_it(skybus, tmp_path):
    (tmp_path / "task.yaml").write_text("resources: {accelerators: 'H100:8'}")
    first = skybus("plan", "task.yaml")
    assert all(words in first.out for words in ("cannot launch", "starter table, estimate", "ago"))
    (tmp_path / "lists/verda").mkdir(parents=True)
    (tmp_path / "lists/verda/vms.csv").write_text(LIST)
    imported = skybus("catalog", "import", "lists")
    assert imported.out == "verda: 1 row, 1 skipped\n"
    assert "verda/vms.csv:3: Price is 'free'" in imported.err
    [task] = skybus.json("plan", "task.yaml", "--clouds", "aws,verda")["tasks"]
    expected = {"cloud": "verda", "region": "north", "zone": None, "instance_type": "big"}
    assert task["choice"].items() >= (expected | {"use_spot": False, "hourly_price": 20}).items()
    assert [each["cloud"] for each in task["alternatives"]] == ["aws"]
    [row] = skybus.json("gpus", "list", "h100:8", "--infra", "verda")
    assert (row["hourly_price"], row["spot_hourly_price"]) == (20, 9)
    assert "H100" in skybus("gpus", "list").out
    assert skybus.json("show-gpus", "h100:8", "--infra", "verda") == [row]
    assert "import" in skybus("catalog", "list").out


def test_nothing_fits(skybus):
    assert "with H100:8" in skybus("plan", "--gpus", "H100:7", "--clouds", "aws", code=1).out
    [task] = json.loads(skybus("plan", "--gpus", "H100:7", "-o", "json", code=1).out)["tasks"]
    assert (task["choice"], task["problem"]["code"]) == (None, "no-capacity")
    assert "no prices for asw" in skybus("plan", "--clouds", "asw", code=1).err
    assert "were enabled" in skybus("launch", "--dryrun", "--gpus", "H100:8", code=1).out


def test_a_launch_that_costs_money_shows_the_price_and_asks(skybus, client, with_sim):
    launch = "launch", "-c", "paid", "--infra", "sim", "--use-spot", "echo hi"
    assert "sim/east/east-a" in skybus(*launch, "--dryrun").out
    refused = skybus(*launch, code=1)
    assert ("$0.12 an hour" in refused.err, "Add -y" in refused.err, refused.out) == (
        True,
        True,
        "",
    )
    assert skybus.on_terminal(*launch, typed="n\n")[0] == 1
    assert (len(client.status()), skybus.json("sim", "instances")) == (2, [])

    code, screen = skybus.on_terminal(*launch, typed="y\n", columns=120)
    assert code == 0
    assert "Failed on sim/east/east-a: east-a has no capacity" in screen
    assert skybus(*launch).out == "hi\n"  # It is running already, so there is nothing to ask.
    assert "Switch on 1 node of paid" in skybus(*launch, "--resize", "--num-nodes", 2, code=1).err

    assert [each["zone"] for each in skybus.json("sim", "instances")] == ["east-b"]
    assert skybus("sim", "preempt", "--all").out == "Preempted 1 machine.\n"
    skybus("down", "paid")
    history = skybus("history", "paid").out
    assert all(words in history for words in ("east-a has no capacity", "preemption", "0.1280"))
    assert skybus("strays").out == "No strays.\n"


def test_a_start_that_costs_money_shows_the_price_and_asks(skybus, client, with_sim):
    skybus("launch", "-y", "-c", "resting", "--infra", "sim/west", "--num-nodes", 2, "true")
    price = client.cluster("resting").hourly_price
    skybus("start", "resting")  # It is running, so there is nothing to ask.
    client.stop("resting")
    refused = skybus("start", "resting", "missing", code=1).err
    assert f"Switch on 2 nodes of resting for {dollars(price)} an hour?\nAdd -y" in refused
    assert skybus.on_terminal("start", "resting", typed="n\n")[0] == 1
    assert client.cluster("resting").wanted == "STOPPED"
    assert skybus("start", "-y", "resting").out == "Cluster resting is up.\n"
