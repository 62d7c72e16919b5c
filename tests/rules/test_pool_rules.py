"""Who gets which part of a pool's workers, and who must make way."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from skybus_jobs.pools import seating
from skybus_jobs.pools.records import Ask, Line, Sitter
from skybus_shared.clashes import Clash, clash_of
from tests.rules.managed import ON_DEMAND, at, changed, cluster, demand

JOBS_PER_NODE = 6


def worker(name="w", gpus=4, nodes=1):
    machine = changed(ON_DEMAND, accelerators={"T4": gpus} if gpus else None)
    return cluster(name, machine, nodes, gpus=int(max(gpus, 1)) if gpus else 0)


class Queue:
    """A pool's seats from pass to pass. A task is named for its line and its place in it."""

    def __init__(self, *workers, may_evict=False):
        self.workers, self.may_evict = workers or [worker()], may_evict
        self.lines, self.sitters, self.served, self.evicted, self.clock = [], {}, [], [], 0

    def add(self, name, count=1, owner="ann", priority=0, shown=None, clash=Clash.NONE, **wanted):
        uids = [f"{name}{number}" for number in range(count)][:shown]
        ask = Ask(demand(**wanted), clash is Clash.COPIES, name if clash else None)
        self.lines.append(Line(name, len(self.lines), 0, owner, priority, count, uids, ask))
        return self

    def seat(self, leaving=()):
        for uid in leaving:
            del self.sitters[uid]
        lines, sitters = [line for line in self.lines if line.count], list(self.sitters.values())
        rules = {"jobs_per_node": JOBS_PER_NODE, "may_evict": self.may_evict}
        result = seating.seat(lines, sitters, self.workers, self.served, **rules)
        self.served = result.served
        for line, uid, share in result.granted:
            self.clock += 1
            known = uid, line.job_uid, line.owner, line.priority, share, at(self.clock)
            self.sitters[uid] = Sitter(*known)
        for sitter in result.evicted:
            self.sitters[sitter.task_uid] = replace(sitter, evict_at=at(999))
            self.evicted.append(sitter.task_uid)
        return [uid for _, uid, _ in result.granted]


# The worker, what each task asks for, and how many it holds.
HOLDS = {
    "one CPU each, up to the limit": (worker(gpus=0), {}, JOBS_PER_NODE),
    "by CPUs": (worker(gpus=0), {"cpus": 3}, 2),
    "by memory": (worker(gpus=0), {"memory": 10}, 3),
    "a GPU node is taken whole": (worker(), {}, 1),
    "by GPUs": (worker(), {"gpus": 2}, 2),
    "thirds": (worker(gpus=1), {"gpus": 0.3333}, 3),
    "a fraction does not span GPUs": (worker(), {"gpus": 0.6}, 4),
    "half a GPU is not a whole one": (worker(gpus=0.5), {"gpus": 0.25}, 2),
    "gangs": (worker(nodes=2), {"gpus": 2, "nodes": 2}, 2),
    "gangs that overlap": (worker(nodes=4), {"gpus": 4, "nodes": 3}, 1),
    "each node counts": (worker(nodes=2), {"gpus": 4}, 2),
    "artifacts that would be mixed up": (worker(), {"gpus": 1, "clash": Clash.COPIES}, 1),
    "too many GPUs": (worker(), {"gpus": 8}, 0),
    "too many nodes": (worker(), {"nodes": 2}, 0),
}


@pytest.mark.parametrize(("one", "wanted", "count"), HOLDS.values(), ids=list(HOLDS))
def test_a_worker_holds_as_many_as_sizing_counts_on(one, wanted, count):
    queue = Queue(one).add("a", 20, **wanted)
    expected = seating.fit_into_one(one.machine, one.num_nodes, queue.lines[0].ask, JOBS_PER_NODE)
    assert (len(queue.seat()), expected) == (count, count)


GRID = {"LR": ["1", "2"], "SEED": ["1", "2"], "DATA": ["only"]}
# Artifact paths, the matrix, the repeats, and whose files they could be mixed up with.
CLASHES = {
    "no artifacts": ([], GRID, 9, Clash.NONE),
    "the task's id": (["out/${SKYPILOT_TASK_ID}"], GRID, 9, Clash.NONE),
    "the rank": (["out/$SKYBUS_JOB_RANK"], GRID, 9, Clash.OTHER_JOBS),
    "a lone task": (["out"], {}, 1, Clash.OTHER_JOBS),
    "all that varies": (["$LR-$SEED"], GRID, 1, Clash.OTHER_JOBS),
    "part of it": (["$LR"], GRID, 1, Clash.COPIES),
    "all of it, repeated": (["$LR-$SEED"], GRID, 2, Clash.COPIES),
    "a variable that is the same for all": (["$HOME/out"], {}, 2, Clash.COPIES),
    "the worst path decides": (["$SKYBUS_TASK_ID", "out"], {}, 2, Clash.COPIES),
}


@pytest.mark.parametrize(
    ("paths", "matrix", "repeats", "clash"), CLASHES.values(), ids=list(CLASHES)
)
def test_whose_artifacts_could_be_mixed_up(paths, matrix, repeats, clash):
    assert clash_of(paths, matrix, repeats) is clash


def test_a_worker_has_one_job_at_a_time_whose_paths_others_may_have():
    writes = {"gpus": 1, "clash": Clash.OTHER_JOBS}
    queue = Queue().add("a", 2, **writes).add("plain", gpus=1).add("b", **writes)
    assert queue.seat() == ["a0", "a1", "plain0"]
    assert queue.seat(leaving=["a0"]) == []
    assert queue.seat(leaving=["a1"]) == ["b0"]


def test_priority_then_fair_share_then_order():
    queue = Queue(worker("v"), worker("w")).add("a", 2, gpus=1).add("b", 9, gpus=1)
    queue.add("c", 9, "bob", gpus=1).add("urgent", 2, "bob", priority=1, gpus=1)
    assert queue.seat() == ["urgent0", "urgent1", "a0", "a1", "c0", "b0", "c1", "b1"]


def test_fair_share_counts_what_is_taken_and_not_tasks():
    queue = Queue(worker("v"), worker("w")).add("large", 9, gpus=4).add("small", 9, "bob", gpus=1)
    assert queue.seat() == ["large0", "small0", "small1", "small2", "small3"]


def test_owners_take_turns_at_a_single_slot():
    queue = Queue().add("a", 9).add("b", 9, "bob").add("c", 1, "cy")
    order = [uid for _ in range(6) for uid in queue.seat(leaving=list(queue.sitters))]
    assert order == ["a0", "b0", "c0", "a1", "b1", "a2"]


def test_nobody_passes_the_part_of_a_long_line_that_was_not_read():
    queue = Queue().add("urgent", 9, priority=1, shown=2, gpus=1).add("a", 9, gpus=1)
    assert queue.seat() == ["urgent0", "urgent1"]


@pytest.mark.parametrize("rank", [{"priority": 1}, {"owner": "bob"}])
def test_small_tasks_do_not_starve_a_large_one(rank):
    for seed in range(10):
        queue, chance = Queue(worker("v"), worker("w")).add("a", 200, gpus=1), random.Random(seed)
        queue.seat()
        queue.add("large", gpus=4, **rank)
        while "large0" not in queue.sitters:
            queue.seat(leaving=[chance.choice(list(queue.sitters))])
        assert queue.lines[0].count > 150


def running(*tasks, workers=1):
    """Each is a name, a priority and a count of GPUs. They are seated one by one."""
    queue = Queue(*(worker(f"w{number}") for number in range(workers)))
    for name, priority, gpus in tasks:
        assert queue.add(name, priority=priority, gpus=gpus).seat()
    queue.may_evict = True
    return queue


# Who is running, on how many workers; and who goes for a task of priority 5 with so many GPUs.
EVICTIONS = {
    "never an equal": ([("a", 5, 4)], 1, 1, ""),
    "nobody, if it would not be enough": ([("a", 5, 2), ("b", 0, 2)], 1, 4, ""),
    "the lowest": ([("a", 0, 2), ("b", 1, 2)], 1, 2, "a"),
    "the youngest": ([("a", 0, 2), ("b", 0, 2)], 1, 2, "b"),
    "the youngest of any worker": ([("a", 0, 4), ("b", 0, 4)], 2, 4, "b"),
    "the fewest": ([("a", 0, 2), ("b", 0, 1), ("c", 0, 1)], 1, 2, "a"),
    "the fewest of any worker": ([("a", 0, 2), ("b", 0, 2), ("c", 0, 4)], 2, 4, "c"),
    "lower before fewer": ([("a", 1, 4), ("b", 0, 2), ("c", 0, 2)], 2, 4, "bc"),
    "not one whose room is no use": ([("a", 1, 3), ("b", 0, 1)], 1, 3, "a"),
}


@pytest.mark.parametrize(
    ("tasks", "workers", "gpus", "victims"), EVICTIONS.values(), ids=list(EVICTIONS)
)
def test_who_makes_way(tasks, workers, gpus, victims):
    queue = running(*tasks, workers=workers).add("urgent", priority=5, gpus=gpus)
    assert queue.seat() == queue.seat() == []
    assert sorted(queue.evicted) == [f"{name}0" for name in victims]


def test_nobody_makes_way_unless_the_pool_allows_it():
    queue = Queue().add("a", gpus=4)
    queue.seat()
    assert (queue.add("urgent", priority=5, gpus=4).seat(), queue.evicted) == ([], [])


def test_room_that_is_being_made_is_kept_for_the_task_that_it_is_for():
    queue = running(*((name, 0, 1) for name in "abcd"), ("e", 5, 1), workers=2)
    queue.add("urgent", priority=5, gpus=4).seat()
    queue.add("later", 9, gpus=1)
    for victim in list(queue.evicted):
        queue.seat(leaving=[victim])
    assert (sorted(queue.evicted), "urgent0" in queue.sitters) == (["a0", "b0", "c0", "d0"], True)


def test_nobody_makes_way_on_a_worker_that_is_kept_for_another():
    queue = running(("a", 9, 2), ("b", 0, 2)).add("first", priority=9, gpus=4)
    assert (queue.add("second", priority=5, gpus=2).seat(), queue.evicted) == ([], [])


def assert_nothing_is_given_twice(queue):
    used = Counter()
    for share in (sitter.share for sitter in queue.sitters.values()):
        assert len({rank.node_id for rank in share.ranks}) == len(share.ranks)
        for rank in share.ranks:
            node = rank.node_id
            assert len(rank.gpus) * min(share.gpus, 1) == share.gpus
            used.update({(node, gpu): min(share.gpus, 1) for gpu in rank.gpus})
            used[node, "cpus"] += share.cpus / ON_DEMAND.cpus
            used[node, "memory"] += share.memory / ON_DEMAND.memory
            used[node, "jobs"] += 1 / JOBS_PER_NODE
    assert max(used.values(), default=0) < 1.000001


@pytest.mark.parametrize("may_evict", [False, True])
def test_nothing_is_given_twice_and_every_task_gets_its_turn(may_evict):
    for seed in range(15):
        chance = random.Random(seed)
        queue = Queue(worker("v", nodes=2), worker("w", nodes=2), may_evict=may_evict)
        while len(queue.lines) < 10 or queue.sitters:
            if len(queue.lines) < 10:
                queue.add(
                    f"job{len(queue.lines)}-",
                    chance.randint(1, 5),
                    chance.choice(["ann", "bob"]),
                    chance.randrange(3),
                    nodes=chance.randint(1, 2),
                    gpus=chance.choice([None, 0.25, 0.75, 1, 2, 4]),
                    cpus=chance.choice([None, 1, 3, 8]),
                    memory=chance.choice([None, 4, 20]),
                )
            earlier = len(queue.evicted)
            queue.seat(leaving=chance.sample(list(queue.sitters), min(len(queue.sitters), 1)))
            assert_nothing_is_given_twice(queue)
            highest = max((line.priority for line in queue.lines if line.count), default=0)
            assert all(queue.sitters[uid].priority < highest for uid in queue.evicted[earlier:])
        assert not any(line.count for line in queue.lines), "tasks wait on an empty pool"
        assert len(set(queue.evicted)) == len(queue.evicted)
