"""What the end of an attempt means, and a task's whole life under faults and deadlines."""

import random
from itertools import pairwise

import pytest

from skybus_jobs.managed import life, recovery
from skybus_jobs.managed.records import Leaving, Memory, Scene, Seat, Stage, TaskRecord, Turn
from skybus_jobs.managed.recovery import Ending
from skybus_jobs.pools.records import Share
from skybus_jobs.records import Rank
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.managed import Blueprint
from tests.rules.managed import ON_DEMAND, SPOT, at, cluster, demand, job, program, step, with_head
from tests.rules.world import Cloud, Script, World

HOUR = 3600


def rank(outcome, code=None, phase=Phase.RUN, ended=1000, **more):
    reason = {"reason": "its node is gone"} if outcome == "lost" else {}
    return Progress(
        phase=phase, outcome=outcome, exit_code=code, ended_at=at(ended), **reason | more
    )


def taken(seconds, machine=SPOT):
    return with_head(cluster(machine=machine), reclaim_at=at(seconds), gone=True)


DONE, STOPPED = rank("succeeded", 0), rank("cancelled", ended=1005)
MOVING = Leaving(outcome="moved", why="spot capacity is back", at=at(1000))
# The ranks, other facts, and then the outcome and the exit code.
ENDINGS = {
    "finished": ([DONE, DONE], {}, ("succeeded", 0)),
    "finished, and then preempted": ([DONE], {"on": taken(1001)}, ("succeeded", 0)),
    "finished as it was being moved": ([DONE], {"leaving": MOVING}, ("succeeded", 0)),
    "vanished while saving": (
        [DONE, rank("lost", 0, Phase.SAVE, warned=True)],
        {"on": taken(1000)},
        ("succeeded", 0),
    ),
    "vanished with artifacts that it owed": (
        [rank("lost", 0, Phase.SAVE, warned=True)],
        {"on": taken(1000), "artifacts": ["model"]},
        ("preempted", None),
    ),
    "failed, and vanished while saving": ([rank("lost", 3, Phase.SAVE)], {}, ("failed", 3)),
    "its own error": ([rank("failed", 3)], {}, ("failed", 3)),
    "its own error, long before a preemption": (
        [rank("failed", 3)],
        {"on": taken(1000 + HOUR)},
        ("failed", 3),
    ),
    "died of a notice": ([rank("failed", 138, warned=True)], {}, ("preempted", None)),
    "died as its node was taken unannounced": (
        [rank("failed", 143)],
        {"on": taken(1010)},
        ("preempted", None),
    ),
    "a peer dies of a preemption first": (
        [rank("lost", warned=True, ended=1200), rank("failed", 1)],
        {"on": taken(1200)},
        ("preempted", None),
    ),
    "only one rank had finished": ([rank("lost"), DONE], {"on": taken(1000)}, ("preempted", None)),
    "the first rank to fail is heard": (
        [rank("failed", 1, ended=1002), rank("failed", 7), STOPPED],
        {},
        ("failed", 7),
    ),
    "a peer dies of a loss": ([rank("failed", 1), rank("lost", ended=1030)], {}, ("lost", None)),
    "lost with no reason given": ([rank("lost", reason=None)], {}, ("lost", None)),
    "only spot is preempted": ([rank("lost")], {"on": taken(1000, ON_DEMAND)}, ("lost", None)),
    "its cluster was taken down": ([STOPPED], {}, ("lost", None)),
    "stopped to move": ([STOPPED, rank("failed", 1)], {"leaving": MOVING}, ("moved", None)),
    "out of time, though warned": (
        [rank("failed", timed_out=True, warned=True)],
        {"on": taken(1000)},
        ("failed", None),
    ),
}


@pytest.mark.parametrize(("ranks", "facts", "expected"), ENDINGS.values(), ids=list(ENDINGS))
def test_how_an_attempt_ended(ranks, facts, expected):
    own = step(program=program(artifacts=facts.get("artifacts", ())))
    ending = recovery.ending_of(ranks, own, facts.get("on", cluster()), facts.get("leaving"))
    assert (ending.outcome, ending.exit_code) == expected
    is_doubtful = any(rank.warned and rank.outcome == "succeeded" for rank in ranks)
    assert bool(ending.cause) == (ending.outcome != "succeeded" or is_doubtful)


ERROR, CURABLE = Ending("failed", exit_code=1), Ending("failed", exit_code=42)
PREEMPTED, LOST = Ending("preempted"), Ending("lost")
IN_SETUP = recovery.ending_of([rank("failed", 1, Phase.SETUP)], step(), cluster(), None)
# The task's settings, and its endings, of which only the last settles it.
SETTLEMENTS = {
    "an error is final": ({}, [ERROR], "FAILED"),
    "so is one in setup": ({}, [IN_SETUP], "FAILED_SETUP"),
    "restarts run out": ({"max_restarts": 2}, [ERROR] * 3, "FAILED"),
    "preemptions neither use nor refund them": (
        {"max_restarts": 1},
        [*[PREEMPTED] * 50, ERROR, PREEMPTED, LOST, ERROR],
        "FAILED",
    ),
    "nor do the listed codes": (
        {"max_restarts": 1, "recover_on": [42]},
        [CURABLE, CURABLE, ERROR, CURABLE, ERROR],
        "FAILED",
    ),
    "max_duration is never restarted": (
        {"max_restarts": 5},
        [Ending("failed", timed_out=True)],
        "FAILED",
    ),
    "NONE is moved, and not recovered": (
        {"strategy": "NONE"},
        [Ending("moved"), PREEMPTED],
        "FAILED",
    ),
    "success after all": ({}, [PREEMPTED, LOST, Ending("succeeded")], "SUCCEEDED"),
    "losses in a row": (
        {},
        [*[LOST] * (recovery.MAX_LOSSES - 1), PREEMPTED, *[LOST] * recovery.MAX_LOSSES],
        "FAILED_CONTROLLER",
    ),
}


@pytest.mark.parametrize(("own", "endings", "status"), SETTLEMENTS.values(), ids=list(SETTLEMENTS))
def test_when_a_task_is_settled(own, endings, status):
    memory, settings = Memory(), step(**own)
    found = [recovery.settle(ending, settings, memory, saved=False) for ending in endings]
    assert found == [None] * (len(endings) - 1) + [status]


def test_losses_between_checkpoints_are_recovered_without_limit():
    memory, settings = Memory(), step()
    assert not any(recovery.settle(LOST, settings, memory, saved=True) for _ in range(50))


def on_spot(script=None, cloud=None, nodes=1, max_seconds=None, **settings):
    asked = {"demand": demand(nodes, use_spot=True), "program": program("pip", (), max_seconds)}
    return World(step(**asked | settings), script, cloud)


def first_box(world):
    return next(iter(world.boxes.values()))


def assert_cleaned_up(world):
    clusters = [box.cluster for box in world.boxes.values()]
    assert all(box.is_released and not box.is_live for box in world.boxes.values())
    assert all(each.status is ClusterStatus.TERMINATED for each in clusters)
    assert world.task.cost == pytest.approx(sum(each.cost for each in clusters), abs=1e-6)
    assert [ending.number for ending in world.endings] == list(range(1, world.task.attempts + 1))


def strike(world, chance):
    box = chance.choice(list(world.boxes.values())[-2:])
    match chance.randrange(4):
        case 0:
            world.vanish(box)
        case 1:
            world.silence(box, chance.uniform(1, 500))
        case _:
            world.preempt(box, chance.choice([0, 30, 120]))


def test_whatever_befalls_it_a_task_runs_once_at_a_time_ends_and_leaves_no_cluster():
    """The world itself checks each pass: one live attempt, and nothing new after a cancel."""
    seen = set()
    for seed in range(150):
        chance = random.Random(seed)
        script = Script(300, 20, chance.choice([None, 100]), (1,) * chance.randrange(3))
        refuses = frozenset(number for number in range(12) if chance.random() < 0.1)
        lags = tuple(chance.choice([0, 0, 1, 5, 90]) for _ in range(7))
        cloud, nodes = Cloud(refuses=refuses, lags=lags), chance.randint(1, 2)
        racing = {"deadline": chance.uniform(2000, 4000), "demand": demand(nodes, estimate=2000)}
        world = on_spot(script, cloud, nodes, max_restarts=1, **racing if seed % 5 == 0 else {})
        for _ in range(chance.randrange(7)):
            world.after(chance.uniform(1, 700), strike, world, chance)
        if chance.random() < 0.5:
            world.after(chance.expovariate(1 / 200), world.cancel, chance.choice([0, 60]))
        task = world.run().task
        assert_cleaned_up(world)
        assert "succeeded" not in world.outcomes[:-1], seed
        if task.cancelled:
            assert task.status == "CANCELLED", seed
        elif 0 in refuses and seed % 5:
            assert (task.status, task.attempts) == ("FAILED_PRECHECKS", 0), seed
        elif task.attempts:
            assert task.status == ("FAILED" if world.outcomes.count("failed") > 1 else "SUCCEEDED")
            assert task.recoveries == task.attempts - 1, seed
        seen |= {task.status, *world.outcomes}
    assert seen >= {"SUCCEEDED", "FAILED", "CANCELLED", "preempted", "lost", "cancelled"}


@pytest.mark.parametrize("moment", [0, 10, 35, 100, 205, 235, 325])
@pytest.mark.parametrize("grace", [0, 60])
def test_a_cancel_holds_in_every_state(moment, grace):
    world = on_spot(nodes=2)
    world.after(200, lambda: world.preempt(first_box(world), 120))
    world.after(moment, world.cancel, grace)
    assert world.run().task.status == "CANCELLED"
    assert world.clock <= moment + grace + 5
    assert_cleaned_up(world)


def test_silence_restarts_nothing():
    world = on_spot().run(until=100)
    world.silence(first_box(world), 10 * HOUR)
    assert (world.run(until=9 * HOUR).task.status, world.task.reason) == ("RUNNING", "no link")
    assert (world.run().outcomes, len(world.boxes)) == (["succeeded"], 1)


def test_a_notice_orders_the_replacement_at_once_and_it_waits_for_the_old_attempt():
    world = on_spot().run(until=100)
    world.after(100 - world.clock, world.preempt, first_box(world), 120)
    assert world.run(until=219).attempt.notice.at == at(220)
    assert ([box.asked_at for box in world.boxes.values()], world.task.attempts) == ([0, 100], 1)
    assert world.run().outcomes == ["preempted", "succeeded"]
    assert world.endings[1].started_at == at(220)


@pytest.mark.parametrize(
    ("strategy", "steers"), [("FAILOVER", [True]), ("EAGER_NEXT_REGION", [False]), ("NONE", [])]
)
def test_where_the_replacement_goes(strategy, steers):
    world = on_spot(strategy=strategy).run(until=100)
    world.preempt(first_box(world), 120)
    later = world.run(until=101).memory.holds[1:]
    assert [(hold.steer.region, hold.steer.towards) for hold in later] == [
        ("west", towards) for towards in steers
    ]


def test_max_duration_counts_all_attempts():
    world = on_spot(max_seconds=250)
    for moment in 200, 400:
        world.after(moment, lambda: world.preempt(list(world.boxes.values())[-1]))
    assert (world.run().task.status, world.task.attempts) == ("FAILED", 2)
    assert "max_duration" in world.task.reason


def test_what_fails_at_once_is_restarted_ever_more_slowly():
    world = on_spot(Script(1, 0, None, (42,) * 15), Cloud(launch=0), recover_on=[42]).run()
    gaps = [b.asked_at - a.asked_at for a, b in pairwise(world.boxes.values())]
    assert (world.task.status, gaps[0], round(gaps[-1])) == ("SUCCEEDED", 1, 61)


def test_a_recovery_that_is_always_refused_is_given_up():
    world = on_spot(cloud=Cloud(refuses=frozenset(range(1, 100))))
    world.after(100, lambda: world.preempt(first_box(world)))
    task = world.run().task
    assert (task.status, task.reason) == ("FAILED_NO_RESOURCE", "nothing is to be had")
    assert world.clock > HOUR / 2
    assert_cleaned_up(world)


def test_an_evicted_task_is_warned_then_stopped_and_queues_again():
    share = Share(cluster_id="c", ranks=[Rank(node_id="c/0", runs=True)], gpus=0, cpus=1, memory=0)
    blueprint = Blueprint(name="job", kind="task", steps=[step()], pool="warm")
    task, memory = TaskRecord("task", "job", 0, 0, 0, "train"), Memory()

    def advance(moment, attempt, seat):
        turn = Turn(task, blueprint.steps[0], memory, attempt, seat)
        life.advance(turn, Scene(job("pool"), blueprint, {"c": cluster()}, at(moment)))
        return turn

    evicted = Seat(share, evict_at=at(40))
    warned = advance(10, advance(0, None, Seat(share)).attempt, evicted)
    assert (warned.attempt.notice.at, warned.look_at) == (at(40), at(40))
    assert not warned.attempt.stopping
    stopping = advance(40, warned.attempt, evicted)
    assert (stopping.attempt.stopping, stopping.leaves_seat) == (True, False)
    stopping.attempt.ranks[0] = Rank(node_id="c/0", runs=True, progress=STOPPED)
    last = advance(41, stopping.attempt, evicted)
    assert (last.ended.outcome, last.leaves_seat, last.asks_seat) == ("preempted", True, True)
    assert (task.stage, task.recoveries, memory.restarts) == (Stage.QUEUED, 1, 0)
