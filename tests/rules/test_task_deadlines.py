"""The deadline policy as a task meets it: spot is known only by trying, and starts take time."""

import math
import random
from itertools import pairwise

import pytest

from tests.rules.managed import ON_DEMAND, at, demand, program, step
from tests.rules.world import ALWAYS, Cloud, Script, World

HOUR = 3600
WORK = 2 * HOUR


def race(deadline, spells=ALWAYS, *, work=WORK, saves_every=300, setup=30, **cloud):
    own = step(demand=demand(estimate=WORK), program=program("pip"), deadline=deadline)
    world = World(own, Script(work, setup, saves_every), Cloud(spells=spells, **cloud)).run()
    assert world.task.status == "SUCCEEDED"
    assert all(box.is_released for box in world.boxes.values())
    return world


def markets(world):
    return ["spot" if ending.machine.use_spot else "on demand" for ending in world.endings]


def unused(world):
    """Machines that were paid for, and that we gave back with nothing run on them."""
    paid = (box for box in world.boxes.values() if box.billed_from is not None)
    return sum(not (box.ranks or box.cluster.nodes[0].reclaim_at) for box in paid)


def random_spells(chance):
    lasts, away = (chance.choice([300, 1200, 4000]) for _ in range(2))
    spells, moment = [], chance.choice([0, chance.expovariate(1 / away)])
    while moment < 3 * WORK:
        spells.append((moment, moment + chance.expovariate(1 / lasts)))
        moment = spells[-1][1] + chance.expovariate(1 / away)
    return tuple(spells)


def random_race(seed, saves_every):
    chance = random.Random(seed)
    deadline = WORK + 700 + WORK * chance.choice([0.05, 0.2, 0.5, 1]) * chance.random()
    return deadline, race(
        deadline,
        random_spells(chance),
        saves_every=saves_every,
        setup=chance.choice([5, 60, 250]),
        launch=chance.choice([5, 60, 300]),
        notice=chance.choice([0, 30, 120]),
        lags=(0, 1, 0, 3, 0),
        timer_lag=chance.choice([0, 2, 10]),
    )


@pytest.mark.parametrize("saves_every", [300, 1500, None])
def test_a_true_estimate_meets_its_deadline_without_thrashing(saves_every):
    for seed in range(20):
        deadline, world = random_race(seed, saves_every)
        assert world.task.ended_at <= at(deadline), seed
        assert unused(world) <= 2, seed
        assert world.outcomes.count("moved") <= world.outcomes.count("preempted") + 2, seed
        asked = [box.asked_at for box in world.boxes.values()]
        assert all(later - first > 60 for first, later in zip(asked, asked[3:], strict=False)), seed


def test_steady_spot_is_kept_and_the_saving_is_the_difference_in_price():
    task = (world := race(1.5 * WORK)).task
    assert markets(world) == ["spot"]
    assert task.saved == pytest.approx(task.cost * 2, rel=0.01)


@pytest.mark.parametrize("saves_every", [300, None])
def test_work_done_twice_is_no_saving(saves_every):
    task = (world := race(3 * WORK, ((0, 4000), (4000, math.inf)), saves_every=saves_every)).task
    assert world.outcomes == ["preempted", "succeeded"]
    on_demand = (30 + 30 + WORK) / HOUR * ON_DEMAND.hourly_price
    assert task.cost + task.saved == pytest.approx(on_demand, rel=0.001)


def test_no_slack_means_on_demand_from_the_start():
    world = race(WORK + 100)
    assert (markets(world), len(world.boxes)) == (["on demand"], 1)
    assert world.task.saved == pytest.approx(0, abs=0.01)


def test_a_place_that_sells_no_spot_is_asked_once_and_not_waited_for():
    world = race(3 * WORK, None)
    assert (markets(world), len(world.boxes)) == (["on demand"], 2)
    assert world.task.ended_at < at(WORK + 100)


def test_spot_that_never_comes_is_tried_at_a_modest_rate():
    world = race(2 * WORK, ())
    assert (markets(world), world.task.ended_at <= at(2 * WORK)) == (["on demand"], True)
    tries = [box.asked_at for box in world.boxes.values() if box.cluster.machine.use_spot]
    assert min(later - first for first, later in pairwise(tries)) > 60


def test_it_goes_back_to_spot_when_that_pays():
    world = race(1.3 * WORK, ((0, 100), (1500, math.inf)), saves_every=120)
    assert markets(world)[-2:] == ["on demand", "spot"]
    assert (unused(world), world.task.ended_at <= at(1.3 * WORK)) == (0, True)
    assert world.task.saved > world.task.cost / 2


def test_it_never_leaves_on_demand_with_nothing_saved():
    world = race(1.3 * WORK, ((0, 100), (1500, math.inf)), saves_every=None)
    assert (markets(world)[-1], world.outcomes.count("moved"), unused(world)) == ("on demand", 0, 0)


@pytest.mark.parametrize("timer_lag", [0, 15, 30, 45])
def test_a_late_look_still_moves_it_while_on_demand_can_be_in_time(timer_lag):
    for slack in range(2000, 2100, 25):
        world = race(WORK + slack, ((0, WORK),), saves_every=None, launch=200, timer_lag=timer_lag)
        assert world.task.ended_at <= at(WORK + slack), slack


def test_an_overrun_with_no_checkpoint_is_not_thrown_away_for_a_start_that_would_be_late():
    world = race(3 * WORK, work=2.5 * WORK, saves_every=None)
    assert (markets(world), world.task.ended_at <= at(3 * WORK)) == (["spot"], True)


def test_an_overrun_does_not_wait_for_spot_as_if_it_were_done():
    world = race(3 * WORK, ((0, 1.2 * WORK),), work=1.5 * WORK)
    assert (markets(world), world.task.ended_at <= at(3 * WORK)) == (["spot", "on demand"], True)


def test_a_missed_deadline_still_ends_in_success():
    world = race(1.2 * WORK, ((0, 1000),), work=2 * WORK)
    assert markets(world) == ["spot", "on demand"]
