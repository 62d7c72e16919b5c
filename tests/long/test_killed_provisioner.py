"""No machine leaks, wherever the provisioner dies and whatever the cloud does meanwhile.

SKYBUS_TEST_SEEDS=1,2,3 runs other seeds.
"""

import os
import random
from pathlib import Path

import pytest

from skybus import Task
from tests.waiting import until

FAULTS = {
    "no_capacity": 0.2,
    "quota": 0.1,
    "throttle": 0.1,
    "create_timeout": 0.25,
    "create_error": 0.1,
    "ignored_delete": 0.3,
}
COMMITS = (
    *("new ClusterRecord", "machine set", "new NodeRecord", "called_at set", "state=RUNNING"),
    *("usage_id set", "linked=True", "role=RETIRED", "machine cleared", "reclaim_at set"),
    *("wanted=TERMINATED", "state=HALTING", "state=GONE", "called_at cleared", "usage_id cleared"),
)
EVERY_STEP = {
    *(f"{when} commit: {change}" for when in ("before", "after") for change in COMMITS),
    *("before launch", "before find", "before terminate"),
    *(f"after launch: {outcome}" for outcome in ("seen, alive", "NoCapacity", "QuotaExceeded")),
    *("after launch: ProviderError", "after launch: ProviderError (timed out)"),
    *(f"after {call}: Throttled" for call in ("launch", "find", "terminate")),
    *("after find: seen, alive", "after find: nothing, absent"),
    *("after find: nothing, alive", "after find: seen, absent"),  # The listing lags.
    *("after terminate: nothing, absent", "after terminate: nothing, alive"),  # It was ignored.
}
# A fault is made likelier while a step that needs it has not been reached.
LEADS_TO = {
    "NoCapacity": "no_capacity",
    "QuotaExceeded": "quota",
    "Throttled": "throttle",
    "ProviderError.": "create_error",
    "timed out": "create_timeout",
}
MOST_ROUNDS = 12


@pytest.fixture
def deaths(bus, tmp_path):
    steps = tmp_path / "steps"
    steps.touch()
    bus.kill("provisioner")
    bus.spawn("provisioner", program=[str(Path(__file__).with_name("mortal.py")), str(steps)])
    yield lambda: set(steps.read_text().splitlines())
    process = bus.processes.pop("provisioner")
    process.terminate()
    assert process.wait() == 0


def assert_the_books_agree(bus):
    nodes = bus.sql("SELECT id FROM provisioner.nodes WHERE state <> 'GONE'")
    assert sorted(machine.key for machine in bus.machines()) == sorted(row["id"] for row in nodes)


def settle(bus):
    """Waits until we think that nothing is left to remove. The cloud is not consulted."""
    until(
        lambda: (
            not bus.sql(
                "SELECT 1 FROM provisioner.nodes WHERE role = 'RETIRED' AND called_at IS NOT NULL"
            )
        )
    )


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", os.environ.get("SKYBUS_TEST_SEEDS", "1").split(","))
def test_killed_at_each_step_of_create_and_delete(bus, deaths, seed):
    dice, earlier = random.Random(seed), len(bus.machines(ended=True))
    for number in range(MOST_ROUNDS):
        missing = " ".join(f"{step}." for step in EVERY_STEP - deaths()) if number else ""
        faults = FAULTS | {fault: 0.4 for words, fault in LEADS_TO.items() if words in missing}
        cloud = {"enabled": True, "seed": int(seed), "faults": faults, "listing_lag_seconds": 0.3}
        # With such a grace no sweep removes anything, so a leak cannot be hidden.
        bus.configure(sim=cloud | {"call_timeout_seconds": 1.5}, stray_grace_seconds=86400)
        sizes = {f"doomed-{number}-{index}": dice.choice([1, 1, 2]) for index in range(4)}
        launches = {
            name: bus.client.launch(
                Task.from_command("", infra="sim", gpus="T4", use_spot=True, num_nodes=size),
                name,
                retry_until_up=True,
                wait=False,
            )
            for name, size in sizes.items()
        }
        early, sudden, warned, _ = sizes
        until(
            lambda early=early: any(machine.name == early for machine in bus.machines(ended=True))
        )
        bus.client.down(early)
        del launches[early]
        up = [bus.client.wait(request).cluster for request in launches.values()]
        settle(bus)
        assert_the_books_agree(bus)
        assert {node.id for cluster in up for node in cluster.nodes} == {
            m.key for m in bus.machines()
        }

        bus.simulate(lambda sim, sudden=sudden: sim.preempt([sudden], 0))
        bus.simulate(lambda sim, warned=warned: sim.preempt([warned], 0.5))
        for name in sudden, warned:
            until(lambda name=name: all(node.gone for node in bus.client.cluster(name).nodes))
        assert_the_books_agree(bus)

        for request in [bus.client.down(name, wait=False) for name in launches]:
            bus.client.wait(request)
        assert bus.machines() == []
        assert_the_books_agree(bus)
        if deaths() >= EVERY_STEP:
            break
    assert EVERY_STEP - deaths() == set()

    made = bus.machines(ended=True)[earlier:]
    assert len({machine.key for machine in made}) == len(made)
    usage = bus.sql("SELECT instance_id, ended_at FROM provisioner.usage")
    metered = [row["instance_id"] for row in usage if row["ended_at"]]
    assert [metered.count(machine.id) for machine in made] == [1] * len(made)
    assert not [
        stray
        for stray in bus.client.strays.list(removed=True)
        if stray.cluster_name.startswith("doomed")
    ]
    print(f"{len(deaths())} deaths, {number + 1} rounds, {len(made)} machines")


def test_killed_around_each_call_for_a_volume(bus, deaths, tmp_path):
    (tmp_path / "steps").write_text("".join(f"{step}\n" for step in EVERY_STEP))
    bus.configure(sim={"enabled": True})
    folders, volumes = bus.home.providers / "sim/volumes", bus.client.volumes
    volumes.apply(name="lasting", infra="sim", size=1)
    job = bus.launch("a", "volumes: {~/a: lasting, ~/b: {size: 2}}\nrun: touch ~/a/f ~/b/f")
    assert bus.finish(job)[0].succeeded
    assert [len([*folder.iterdir()]) for folder in folders.iterdir()] == [1, 1]
    bus.client.down("a")
    volumes.delete("lasting")
    assert (volumes.list(), [*folders.iterdir()]) == ([], [])
    assert len([step for step in deaths() if "_volume" in step]) == 8
