"""How many workers a pool has, and how they come and go."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from skybus_jobs.pools import sizing
from skybus_jobs.pools.records import Ask, Line, PoolRecord, PoolState
from skybus_jobs.pools.workers import Crew
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.pools import Mould, Scaling, WorkerStatus
from tests.rules.managed import ON_DEMAND, START, at, changed, cluster, demand, program, with_head

MOULD = Mould(demand=demand(), program=program(setup="pip install"))
WORKS = Progress(phase=Phase.SETUP, outcome="succeeded")
FAILS = Progress(phase=Phase.SETUP, outcome="failed", exit_code=1)
VANISHES = Progress(phase=Phase.SETUP, outcome="lost", reason="its node is gone")


def state_of(fewest, most, mode="rolling", **scaling):
    scaling = Scaling(min_workers=fewest, max_workers=most, **scaling)
    return PoolState(scaling=scaling, mode=mode, free_only=False, synced_at=START)


def line(count, cpus=8, writer=None):
    return Line("job", 1, 0, "ann", 0, count, [], Ask(demand(cpus=cpus), writer=writer))


# The pool's settings, its busy workers, its queue, and the size that it wants. A worker has 8 CPUs.
SIZES = {
    "idle": (state_of(0, 99), 0, [], 0),
    "never under its minimum": (state_of(2, 99), 0, [], 2),
    "running plus queued, in one step": (state_of(0, 99), 3, [line(40)], 43),
    "never over its maximum": (state_of(0, 10), 3, [line(40)], 10),
    "small tasks share": (state_of(0, 99), 1, [line(9, cpus=2)], 4),
    "also those of several jobs": (state_of(0, 99), 0, [line(1, cpus=1)] * 16, 2),
    "unless their artifacts clash": (state_of(0, 99), 0, [line(1, 1, job) for job in "abc"], 3),
    "what fits no worker adds none": (state_of(0, 99), 1, [line(9, cpus=64)], 1),
    "under the threshold": (state_of(0, 99, queue_length_threshold=5), 2, [line(4)], 2),
    "at the threshold": (state_of(0, 99, queue_length_threshold=5), 2, [line(5)], 7),
    "one task wakes an empty pool": (state_of(0, 99, queue_length_threshold=5), 0, [line(1)], 1),
}


@pytest.mark.parametrize(("state", "busy", "lines", "size"), SIZES.values(), ids=list(SIZES))
def test_how_many_workers_are_wanted(state, busy, lines, size):
    assert sizing.wanted(changed(state, shape=ON_DEMAND), 1, busy, lines, jobs_per_node=8) == size


class Site:
    """The rules in the reconciler's order, a pass each second. A task takes a whole worker."""

    def __init__(self, *limits, **settings):
        self.state = state_of(*limits, **settings)
        self.pool = PoolRecord(False, {1: MOULD}, self.state, SimpleNamespace(name="warm"))
        self.clusters, self.setups, self.busy_until, self.queued = {}, {}, {}, []
        self.clock, self.setup_ends, self.look_at = 0, WORKS, None
        self.fewest_ready = self.most_held = 0
        self.machines = 1000

    def update(self, mode):
        state = self.state
        state.revision, state.mode = state.revision + 1, mode
        state.shape, state.has_worked, state.failures, state.resume_at = None, False, 0, None
        self.pool.moulds[state.revision] = MOULD
        self.fewest_ready = self.most_held = len(self.ready)

    @property
    def ready(self):
        return [hand for hand in self.state.hands if hand.status is WorkerStatus.READY]

    @property
    def revisions(self):
        return [hand.revision for hand in self.state.hands]

    def run(self, seconds):
        for _ in range(seconds):
            self.clock += 1
            self._pass()
            self.fewest_ready = min(self.fewest_ready, len(self.ready))
            held = sum(not hand.released for hand in self.state.hands)
            self.most_held = max(self.most_held, held)
        return self

    def _pass(self):
        state, crew = self.state, Crew(self.pool, self.clusters, at(self.clock))
        busy = Counter(own for own, until in self.busy_until.items() if until > self.clock)
        for hand in list(state.hands):
            crew.review(hand, self.setups.get(hand.cluster_id), is_busy=hand.cluster_id in busy)
        for hand, why in sizing.to_drain(state, busy):
            crew.drain(hand, why, is_busy=hand.cluster_id in busy)
        for hand in self.ready:
            if self.queued and hand.cluster_id not in busy:
                self.busy_until[hand.cluster_id] = self.clock + self.queued.pop(0)
                busy[hand.cluster_id], hand.idle_since = 1, None
        lines = [line(len(self.queued))] if self.queued else []
        state.size = sizing.wanted(state, 1, len(busy), lines, jobs_per_node=8)
        count, launch_at = sizing.to_launch(state, crew.now)
        for _ in range(count):
            crew.hire()
        idle, remove_at = sizing.to_remove(state, crew.now)
        for hand in idle:
            crew.release(hand, "it was idle")
        self.look_at = launch_at or remove_at
        for hand in crew.orders:
            assert not (hand.released and hand.cluster_id in busy), "a busy worker was released"
            status = ClusterStatus.TERMINATED if hand.released else ClusterStatus.UP
            self.clusters[hand.cluster_id] = cluster(hand.cluster_id, ON_DEMAND, status=status)
        for place, hand in enumerate(hand for hand in state.hands if not hand.released):
            if place >= self.machines:
                self.clusters[hand.cluster_id] = cluster(nodes=0, status=ClusterStatus.INIT)
            elif not self.clusters[hand.cluster_id].nodes:
                self.clusters[hand.cluster_id] = cluster(hand.cluster_id, ON_DEMAND)
        for hand, _ in crew.setups:
            own = hand.cluster_id
            assert own not in self.setups, "a setup ran twice"
            self.setups[own] = SimpleNamespace(progress=[self.setup_ends])
            if self.setup_ends is VANISHES:
                self.clusters[own] = with_head(self.clusters[own], gone=True)


def test_it_grows_in_one_step_once_it_knows_a_worker_and_shrinks_after_the_delay():
    site = Site(1, 20, downscale_delay_seconds=50)
    site.queued = [100] + [10] * 9
    assert [len(site.run(1).revisions) for _ in range(2)] == [1, 10]
    assert (len(site.run(50).ready), site.look_at) == (10, at(64))
    assert len(site.run(20).revisions) == 1
    assert len(site.run(200).ready) == 1


def test_a_queue_must_last_the_upscale_delay():
    site = Site(1, 20, upscale_delay_seconds=30).run(5)
    site.queued = [20, 5]
    assert site.run(60).state.last_number == 1
    site.queued = [100] * 4
    assert (site.run(30).state.last_number, site.look_at) == (1, at(96))
    assert site.run(1).state.last_number == 4


def test_the_upscale_delay_does_not_hold_up_the_minimum_or_the_first_worker():
    assert len(Site(3, 20, upscale_delay_seconds=300).run(5).ready) == 3
    site = Site(0, 20, upscale_delay_seconds=300)
    site.queued = [1]
    assert site.run(5).queued == []


def test_a_pool_that_is_made_smaller_lets_its_tasks_finish():
    site = Site(4, 4).run(5)
    site.queued = [20, 20]
    site.run(1).state.scaling = Scaling(min_workers=1, max_workers=1)
    assert sorted(hand.status for hand in site.run(5).state.hands) == ["DRAINING", "READY"]
    assert len(site.run(20).revisions) == 1


def test_a_warned_worker_takes_no_more_tasks_and_is_replaced_at_once():
    site = Site(1, 1).run(5)
    site.queued = [20, 20]
    [first] = site.run(1).ready
    site.clusters[first.cluster_id] = with_head(site.clusters[first.cluster_id], reclaim_at=at(99))
    assert [hand.status for hand in site.run(1).state.hands] == ["DRAINING", "PROVISIONING"]
    assert [hand.number for hand in site.run(25).state.hands] == [2]


def test_a_worker_that_has_stopped_is_replaced_though_it_is_up_again():
    site = Site(1, 1).run(5)
    [first] = site.ready
    site.clusters[first.cluster_id] = changed(site.clusters[first.cluster_id], stops=1)
    assert [hand.number for hand in site.run(5).ready] == [2]


@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
@pytest.mark.parametrize("size", [0, 1, 4])
@pytest.mark.parametrize("tasks", [0, 100])
def test_an_update_ends_also_under_load(mode, size, tasks):
    site = Site(size, size)
    site.queued = [7] * tasks
    site.run(5).update(mode)
    assert (site.run(60).revisions, len(site.ready)) == ([2] * size, size)
    if mode == "rolling":
        assert (site.fewest_ready, site.most_held) == (size, size + bool(size))
    else:
        assert (site.fewest_ready, site.most_held) == (size, 2 * size)


@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
def test_a_failing_revision_stops_and_the_old_workers_serve_until_it_is_mended(mode):
    site = Site(4, 4).run(5)
    site.setup_ends = FAILS
    site.update(mode)
    assert (site.run(60).revisions, len(site.ready)) == ([1] * 4, 4)
    assert sizing.has_failed(site.state)
    site.setup_ends = WORKS
    site.update(mode)
    assert site.run(60).revisions == [3] * 4


def test_a_rolling_update_makes_room_where_there_is_no_spare_machine():
    site = Site(3, 3).run(5)
    site.machines = 3
    site.update("rolling")
    assert site.run(45).revisions == [1, 1, 1, 2]
    assert (site.run(200).revisions, site.fewest_ready) == ([2, 2, 2], 2)


@pytest.mark.parametrize("ending", [FAILS, VANISHES], ids=["fails", "vanishes"])
def test_workers_that_never_get_through_setup_are_not_launched_for_ever(ending):
    site = Site(1, 1)
    site.setup_ends = ending
    assert (site.run(100).state.last_number, site.revisions) == (sizing.MAX_FAILURES, [])
    assert site.state.failure


def test_a_preemption_in_setup_is_no_failure_whichever_news_comes_first():
    site = Site(1, 1)
    site.setup_ends = changed(VANISHES, warned=True)
    assert (site.run(30).state.failures, site.state.last_number > 3) == (0, True)


def test_a_revision_that_has_worked_is_tried_on_but_ever_more_slowly():
    site = Site(1, 1).run(5)
    site.setup_ends, site.state.scaling = FAILS, Scaling(min_workers=2, max_workers=2)
    assert 5 < site.run(600).state.last_number < 15
    assert site.look_at > at(site.clock)


def test_whatever_is_applied_no_busy_worker_goes_and_the_pool_settles():
    for seed in range(15):
        chance, site = random.Random(seed), Site(1, 3)
        for _ in range(8):
            fewest, most = sorted([chance.randrange(4), chance.randint(1, 5)])
            site.state.scaling = state_of(
                fewest, max(most, 1), downscale_delay_seconds=chance.choice([0, 9])
            ).scaling
            site.queued += [chance.randint(1, 12) for _ in range(chance.randrange(5))]
            if chance.random() < 0.4:
                site.update(chance.choice(["rolling", "blue_green"]))
            site.run(chance.randint(1, 8))
        assert (site.run(150).queued, site.revisions) == ([], [site.state.revision] * fewest), seed
