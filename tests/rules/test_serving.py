"""The serve-controller's rules, on simulated time."""

import json
import os
import random
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from benchmarks import replicas
from benchmarks.fleet import START as EPOCH
from benchmarks.fleet import Fleet
from skybus_serve import autoscaling
from skybus_serve.balancer.meter import Meter
from skybus_serve.passing import show
from skybus_serve.routes import Report
from skybus_shared import spreading
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.placement import Machine, Spread
from skybus_shared.contracts.serving import ReplicaScaling

ZONES = ["east-a", "east-b", "west-a"]
START = 10  # Seconds until a replica is ready.
AT_ONCE = {"upscale_delay_seconds": 0, "downscale_delay_seconds": 0}


def revision(size=2, run="serve", spot=False, service=(), **policy):
    section = {"ports": 80, "replica_policy": {"min_replicas": size, **policy}, **dict(service)}
    task = {"service": section, "resources": {"use_spot": spot}, "run": run}
    return replicas.revision_of(json.dumps(task))


def running(*arguments, **keys):
    fleet = Fleet(revision(*arguments, **keys), ZONES, start_seconds=START, notice_seconds=30)
    fleet.run(START + 1)
    return fleet


def serving(fleet, key="revision"):
    return sorted(getattr(member, key) for member in fleet.serving())


def watch(fleet, seconds):
    """The revisions that served, and the machines that ran, in each second."""
    seen = []
    for _ in range(seconds):
        fleet.run(1)
        seen.append((serving(fleet), len(fleet.boxes)))
    return seen


def report(fleet, **values):
    fleet.report = fleet.report.model_copy(update=values)


def test_a_rolling_update_keeps_its_size_and_adds_a_quarter_at_most():
    fleet = running(8)
    fleet.update(revision(8, "new"))
    seen = watch(fleet, 5 * START)
    assert {len(revisions) for revisions, _ in seen} == {8}
    assert max(machines for _, machines in seen) == 10
    assert (seen[-1], fleet.record.state.update.status) == (([2] * 8, 8), "SUCCEEDED")


def test_a_blue_green_update_never_mixes_revisions():
    fleet = running(3)
    fleet.examine = lambda member: member.id != 6 or fleet.seconds > 40
    fleet.update(revision(3, "new"), "blue_green")
    seen = watch(fleet, 40)
    assert {tuple(revisions) for revisions, _ in seen} == {(1, 1, 1), (2, 2, 2)}


def test_a_change_of_settings_keeps_the_replicas_and_one_of_the_probe_does_not():
    fleet = running(2)
    fleet.update(revision(3, service={"load_balancing_policy": "round_robin"}))
    fleet.run(START + 1)
    assert (serving(fleet, "id"), serving(fleet)) == ([1, 2, 3], [2, 2, 2])
    fleet.update(revision(3, service={"readiness_probe": "/other"}))
    fleet.run(4 * START)
    assert serving(fleet, "id") == [4, 5, 6]


def crashing(fleet):
    fleet.crashes = lambda member: member.revision == 2


def never_ready(fleet):
    fleet.examine = lambda member: member.revision != 2


def starved(fleet):
    fleet.capacity = dict.fromkeys(ZONES, 0)


@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(crashing, "crashed"), (never_ready, "within 60 seconds"), (starved, "no capacity")],
)
def test_an_update_that_never_gets_ready_stops_and_the_old_replicas_go_on(mode, fault, cause):
    fleet = running(3)
    fault(fleet)
    probe = {"path": "/", "initial_delay_seconds": 60}
    section = {"readiness_probe": probe, "update_timeout_seconds": 100}
    fleet.update(revision(1, "new", spot=True, service=section), mode)
    assert {tuple(revisions) for revisions, _ in watch(fleet, 110)} == {(1, 1, 1)}
    state = fleet.record.state
    assert (state.revision, state.update.status, len(fleet.boxes)) == (1, "STOPPED", 3)
    assert cause in state.update.reason
    assert serving(fleet, "id") == [1, 2, 3]


def test_an_update_made_while_asleep_is_undone_if_it_fails_on_waking():
    fleet, policy = asleep()
    fleet.update(revision(0, "new", **policy))
    crashing(fleet)
    fleet.run(1)
    assert (fleet.boxes, fleet.record.state.update.status) == ({}, "SUCCEEDED")
    report(fleet, held=1)
    fleet.run(3 * START)
    assert (len(fleet.serving()), fleet.record.state.update.status) == (1, "STOPPED")


@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
def test_an_old_replica_is_replaced_while_an_update_is_stuck(mode):
    fleet = running(2)
    never_ready(fleet)
    fleet.update(revision(2, "new"), mode)
    fleet.crashes = lambda member: member.id == 1
    fleet.run(START + 2)
    assert (serving(fleet), fleet.record.state.is_updating) == ([1, 1], True)
    fleet.crashes = lambda member: member.revision == 1
    fleet.run(600)
    assert fleet.record.state.last_id < 9


def test_a_stopped_update_leaves_the_size_as_it_was():
    fleet = running(1, max_replicas=10, target_qps_per_replica=10)
    fleet.offer(requests_per_second=80)
    fleet.run(320)
    crashing(fleet)
    fleet.update(revision(2, "new"))
    assert {tuple(revisions) for revisions, _ in watch(fleet, 60)} == {(1,) * 8}
    assert fleet.record.state.update.status == "STOPPED"


def test_an_update_whose_replicas_do_not_last_is_undone():
    fleet = running(1)
    fleet.crashes = lambda m: m.revision == 2 and m.ready_at and fleet.now > m.ready_at
    fleet.update(revision(1, "new"))
    fleet.run(10 * START)
    state = fleet.record.state
    assert (serving(fleet), state.update.status, state.worked) == ([1], "STOPPED", [1])


def asleep():
    policy = {"max_replicas": 1, "target_qps_per_replica": 1, **AT_ONCE}
    fleet = running(0, **policy)
    for held in 1, 0:
        report(fleet, held=held)
        fleet.run(START + 1)
    return fleet, policy


def test_an_update_made_while_asleep_has_its_time_from_the_wake():
    fleet, policy = asleep()
    starved(fleet)
    fleet.update(revision(0, "new", spot=True, service={"update_timeout_seconds": 60}, **policy))
    fleet.run(600, 10)
    report(fleet, held=1)
    seen = watch(fleet, 62 + START)
    assert (seen[59][0], seen[-1][0]) == ([], [1])


def test_failures_are_forgotten_in_its_sleep():
    fleet, _ = asleep()
    fleet.crashes = lambda _: True
    for held, status in (1, "FAILED"), (0, "NO_REPLICA"):
        report(fleet, held=held)
        fleet.run(20)
        assert show(fleet.record).status == status
    assert not fleet.record.state.route.is_hopeless


def test_a_service_that_has_never_worked_is_given_up_after_three_rounds():
    fleet = Fleet(revision(4), ZONES)
    fleet.crashes = lambda _: True
    fleet.run(3600, 10)
    shown = show(fleet.record)
    assert (fleet.record.state.last_id, shown.status, fleet.boxes) == (6, "FAILED", {})
    assert "replica 6: crashed" in shown.reason
    assert fleet.record.state.route.is_hopeless


def test_one_that_has_worked_is_tried_for_ever_and_ever_more_slowly():
    fleet = running(1)
    fleet.crashes = lambda _: True
    fleet.run(3600)
    assert 15 < fleet.record.state.last_id < 25
    fleet.crashes = lambda _: False
    fleet.run(300 + START + 61)
    assert (len(fleet.serving()), show(fleet.record).reason) == (1, "waiting for the load balancer")


def test_a_replica_that_cannot_be_asked_is_not_failed_and_one_out_of_contact_gets_a_stand_in():
    fleet = running(1)
    fleet.examine = lambda member: None if member.id == 1 else True
    fleet.run(600, 10)
    assert serving(fleet, "id") == [1]
    [box] = fleet.boxes.values()
    fleet.change(box, status=ClusterStatus.UNREACHABLE)
    fleet.run(170, 10)
    assert (fleet.serving(), len(fleet.boxes)) == ([], 1)
    fleet.run(40, 10)
    assert (serving(fleet, "id"), len(fleet.boxes)) == ([2], 1)


DRAINS = {
    "idle": ({}, True, 1),
    "busy until the limit": ({"in_flight": {2: 1}}, True, 121),
    "another is busy": ({"in_flight": {1: 1}}, True, 1),
    "the balancer before it may be": ({"inherited_at": EPOCH + timedelta(seconds=21)}, True, 131),
    "the balancer has not heard": ({}, False, 601),
}


@pytest.mark.parametrize(("news", "follows", "seconds"), DRAINS.values(), ids=list(DRAINS))
def test_a_machine_goes_only_when_its_requests_have(news, follows, seconds):
    fleet = running(2)
    report(fleet, **news)
    fleet.follows_routes = follows
    fleet.update(revision(1))
    machines = [count for _, count in watch(fleet, seconds)]
    assert machines == [2] * (seconds - 1) + [1]
    assert serving(fleet, "id") == [1]


SIZES = {
    "rate": ({"target_qps_per_replica": 10}, {"requests_per_second": 31}, 4),
    "exactly enough": ({"target_qps_per_replica": 0.1}, {"requests_per_second": 0.3}, 3),
    "the most": ({"target_qps_per_replica": 1}, {"requests_per_second": 99}, 6),
    "in flight": ({"target_concurrency_per_replica": 4}, {"in_flight": 9}, 3),
    "the greater of two": (
        {"target_qps_per_replica": 10, "target_concurrency_per_replica": 1},
        {"requests_per_second": 1, "in_flight": 5},
        5,
    ),
    "no traffic": ({"target_qps_per_replica": 1}, {}, 0),
    "no traffic, by latency": ({"target_latency_seconds": 1}, {}, 0),
}


@pytest.mark.parametrize(("target", "traffic", "size"), SIZES.values(), ids=list(SIZES))
def test_the_size_follows_the_traffic(target, traffic, size):
    fleet = running(0, max_replicas=6, **target, **AT_ONCE)
    fleet.offer(requests_per_second=0.01)
    fleet.run(START + 1)
    assert len(fleet.serving()) == 1
    fleet.offer(**traffic)
    fleet.run(START + 1)
    assert len(fleet.serving()) == len(fleet.boxes) == size


def test_latency_is_brought_within_its_target_without_overshooting():
    fleet = running(1, max_replicas=20, target_latency_seconds=1, window_seconds=10, **AT_ONCE)
    for work, fitting in (6, [6]), (1.2, [2]):
        sizes = []
        for _ in range(200):
            fleet.offer(requests_per_second=5, latency_seconds=work / len(fleet.serving()))
            fleet.run(1)
            sizes.append(len(fleet.boxes))
        assert max(sizes) <= 6
        assert sorted(set(sizes[-60:])) == fitting


def test_a_wish_must_last_and_it_shrinks_only_to_the_most_that_it_needed():
    delays = {"upscale_delay_seconds": 30, "downscale_delay_seconds": 60}
    fleet, sizes = running(1, max_replicas=9, target_qps_per_replica=1, **delays), []
    for rate, seconds in (5, 29), (1, 2), (5, 29), (5, 2), (1, 30), (3, 1), (1, 28), (1, 2):
        fleet.offer(requests_per_second=rate)
        fleet.run(seconds)
        sizes.append(fleet.record.state.size)
    assert sizes == [1, 1, 1, 5, 5, 5, 5, 3]


@pytest.mark.parametrize(
    "news",
    [None, Report(balancer="new"), Report(balancer="b", is_whole=True, in_flight={1: 1})],
    ids=["no balancer", "one that has just started", "a long stream"],
)
def test_it_does_not_sleep_unless_it_is_known_to_be_idle(news):
    fleet = running(0, max_replicas=1, target_qps_per_replica=1, **AT_ONCE)
    report(fleet, held=1)
    fleet.run(START + 1)
    fleet.report = news
    fleet.run(600, 10)
    assert len(fleet.serving()) == 1


@pytest.mark.parametrize(
    ("gpus", "rate"),
    [({"H100": 1}, 3), ({"h100": 2}, 5), ({"L4": 4}, 4), ({"T4": 1}, 1), (None, 1)],
)
def test_what_a_machine_can_take(gpus, rate):
    rates = {"H100": 3, "H100:2": 5, "L4": 1}
    scaling = ReplicaScaling(min_replicas=1, max_replicas=9, target_qps_per_replica=rates)
    machine = Machine(cloud="sim", cpus=1, memory=1, accelerators=gpus)
    assert autoscaling.capacity(machine, scaling) == rate


COSTS = {"c/east/a": 1, "c/east/b": 1.1, "c/west/a": 1.2, "c/far/a": 1.6}
SPREADS = {
    "the cheapest first": (Spread(), "c/east/a"),
    "then another region": (Spread(taken={"c/east/a": 1}), "c/west/a"),
    "after two that are on their way": (Spread(ahead=2), "c/east/b"),
    "never at any price": (Spread(ahead=3), "c/west/a"),
    "not where it was preempted": (Spread(shunned=["c/east/a"]), "c/east/b"),
    "unless one zone is left": (
        Spread(taken={"c/west/a": 1}, shunned=["c/east/a", "c/east/b"]),
        "c/east/a",
    ),
}


@pytest.mark.parametrize(("spread", "place"), SPREADS.values(), ids=list(SPREADS))
def test_the_next_zone(spread, place):
    assert spreading.choose(COSTS, spread) == place


def zones(fleet):
    return Counter(m.machine.zone if m.machine.use_spot else "on demand" for m in fleet.serving())


@pytest.mark.parametrize(("placer", "zone"), [(None, "east-a"), ("dynamic_fallback", "east-b")])
def test_the_placer_keeps_away_from_a_zone_that_preempted(placer, zone):
    fleet = running(1, spot=True, spot_placer=placer)
    fleet.capacity["east-a"] = 0
    fleet.run(START + 1)
    fleet.capacity["east-a"] = 9
    fleet.update(revision(1, "new", spot=True, spot_placer=placer))
    fleet.run(START + 1)
    assert zones(fleet) == {zone: 1}


def test_spot_has_spares_a_floor_and_stand_ins_that_go_when_it_is_back():
    policy = {"num_overprovision": 1, "base_ondemand_fallback_replicas": 1}
    fleet = running(3, spot=True, dynamic_ondemand_fallback=True, **policy)
    whole = {"east-a": 1, "east-b": 1, "west-a": 1, "on demand": 1}
    assert (zones(fleet), fleet.record.state.last_id) == (whole, 4)
    fleet.capacity = dict.fromkeys(ZONES, 0)
    assert min(len(revisions) for revisions, _ in watch(fleet, 60)) == 3
    assert zones(fleet) == {"on demand": 3}
    fleet.capacity = dict.fromkeys(ZONES, 9)
    assert min(len(revisions) for revisions, _ in watch(fleet, 120)) >= 3
    assert (zones(fleet)["on demand"], len(fleet.boxes)) == (1, 4)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_it_stays_bounded_and_ends_as_it_should_be(seed):
    chance = random.Random(seed)
    policy = {"spot": True, "dynamic_ondemand_fallback": True}
    fleet, broken = running(3, **policy), set()
    fleet.crashes = lambda member: member.recipe in broken
    for number in range(12):
        fleet.capacity = {zone: chance.choice([0, 0, 1, 9]) for zone in ZONES}
        if chance.random() < 0.5:
            broken |= {fleet.record.state.last_revision + 1} if chance.random() < 0.3 else set()
            mode = chance.choice(["rolling", "blue_green"])
            fleet.update(revision(chance.randint(1, 4), f"run {number}", **policy), mode)
        for _ in range(chance.randint(1, 40)):
            fleet.run(1)
            assert sum(box.zone is not None for box in fleet.boxes.values()) <= 16
            assert broken.isdisjoint(serving(fleet, "recipe"))
    fleet.capacity = dict.fromkeys(ZONES, 9)
    fleet.run(900, 5)
    state = fleet.record.state
    assert serving(fleet) == [state.revision] * state.size
    assert (len(fleet.boxes), zones(fleet)["on demand"]) == (state.size, 0)
    assert not state.is_updating


def test_the_meter_forgets_what_has_left_its_window():
    meter = Meter(0)
    counts = {"arrived": 100, "answers": {"200": 90, "502": 10}, "retries": 0, "busy_seconds": 30}
    meter.add(counts | {"latencies": {"0": 90, "30": 10}, "latency_seconds": 9}, 1)
    traffic = meter.traffic(10, 5)
    assert (traffic.requests_per_second, traffic.errors_per_second, traffic.in_flight) == (10, 1, 3)
    assert 0.75 < traffic.latency_seconds < 1
    assert not meter.is_whole(10, 5)
    assert meter.traffic(10, 11) == type(traffic)()
    assert (meter.is_whole(10, 11), meter.is_whole(60, 60), meter.total.arrived) == (
        True,
        False,
        100,
    )


def test_on_real_traces_the_policy_is_nearly_as_available_as_on_demand_for_half_the_cost():
    folder = Path(os.environ.get("SKYBUS_TEST_DATA", "/none")) / "spot"
    if not folder.is_dir():
        pytest.skip("SKYBUS_TEST_DATA has no spot traces")
    traces = replicas.read_traces(folder)
    hedged = replicas.replay(traces, 4, "use_spot: true", "dynamic_ondemand_fallback: true")
    alone = replicas.replay(traces, 4, "use_spot: true, zone: us-east-2b")
    assert hedged.whole > 0.98 > 0.8 > alone.whole
    assert hedged.cost < 0.5
