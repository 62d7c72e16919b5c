"""One managed task's real rules against a small cloud, on virtual time.

There is no slow timer here: a task moves only on a message, or at the moment that it asked for.
"""

import heapq
import itertools
import math
from dataclasses import dataclass, field, replace

from skybus_jobs.managed import life
from skybus_jobs.managed.records import Memory, Scene, Stage, TaskRecord, Turn
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.base import Problem
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.managed import Blueprint
from tests.rules import managed
from tests.rules.managed import ON_DEMAND, SPOT, START, at, changed, with_head

ALWAYS = ((0, math.inf),)
_MOST_PASSES = 5000


@dataclass
class Script:
    """What the task does on a node. Times are in seconds."""

    work: float = 600
    setup: float = 10
    saves_every: float | None = None
    exit_codes: tuple[int, ...] = ()  # Of the runs that reach their end, and then 0.


@dataclass
class Cloud:
    launch: float = 30
    spells: tuple[tuple[float, float], ...] | None = ALWAYS  # With spot. None: it sells none.
    notice: float = 0
    refuses: frozenset[int] = frozenset()  # Launches, by their number from 0.
    lags: tuple[float, ...] = (0,)  # Of messages, in turn. One that is overtaken is dropped.
    timer_lag: float = 0


@dataclass
class Box:
    """A cluster as it really is."""

    cluster: Cluster
    asked_at: float
    billed_from: float | None = None
    is_released: bool = False
    ranks: list[Progress] = field(default_factory=list)
    told: list[Progress] = field(default_factory=list)  # What has got out of its nodes.
    orders: object = None
    restored: float = 0

    @property
    def is_live(self):
        return any(rank.outcome is None for rank in self.ranks)


class World:
    def __init__(self, step, script=None, cloud=None):
        self.step, self.script, self.cloud = step, script or Script(), cloud or Cloud()
        self.task = TaskRecord("task", "job", 0, 0, 0, "train", stage=Stage.ACTIVE)
        self.memory, self.attempt, self.endings = Memory(), None, []
        self.boxes, self.known = {}, {}
        self.clock = self.stored_work = 0
        self._job = managed.job()
        self._blueprint = Blueprint(name="job", kind="task", steps=[step])
        self._events, self._order, self._passes = [], itertools.count(), 0
        self._lags, self._codes = itertools.cycle(self.cloud.lags), iter(self.script.exit_codes)
        self.after(0, self._take_turn)

    def after(self, seconds, action, *arguments):
        if seconds < math.inf:
            event = self.clock + max(seconds, 0), next(self._order), action, arguments
            heapq.heappush(self._events, event)

    def run(self, until=math.inf):
        while self._events and self._events[0][0] <= until and self.task.stage is not Stage.ENDED:
            self.clock, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        assert until < math.inf or self.task.stage is Stage.ENDED, f"stuck: {self.task.reason}"
        return self

    @property
    def outcomes(self):
        return [ending.outcome for ending in self.endings]

    # What can befall it.

    def cancel(self, grace=0):
        if not (self.task.status.is_final or self.task.cancelled):
            self.task.cancelled = "cancelled by ann"
            self.task.cancel_at = at(self.clock + grace) if grace else None
            self._take_turn()

    def preempt(self, box, notice=0):
        if box.cluster.wanted is Status.UP and not box.cluster.nodes[0].reclaim_at:
            box.cluster = with_head(box.cluster, reclaim_at=at(self.clock + notice))
            if notice:
                self._publish(box)
                self._warn(box)
            self.after(notice, self.vanish, box)

    def vanish(self, box):
        """Its head does. Any other node runs on."""
        if box.cluster.wanted is Status.UP:
            box.cluster = with_head(box.cluster, gone=True)
            self._publish(box, status=Status.INIT)
            self._abandon(box, nodes=1)
            self._catch_up(box)

    def silence(self, box, seconds):
        if box.cluster.status is Status.UP:
            self._publish(box, status=Status.UNREACHABLE, reason="no link")
            self.after(seconds, self._hear_again, box)

    # The job-controller.

    def _take_turn(self):
        self._passes += 1
        assert self._passes < _MOST_PASSES, "it spins"
        before, attempts = self.attempt, self.task.attempts
        turn = Turn(self.task, self.step, self.memory, before)
        life.advance(turn, Scene(self._job, self._blueprint, self.known, at(self.clock)))
        self.attempt = turn.attempt
        self.endings += filter(None, [turn.ended])
        if self.task.cancelled:
            assert self.task.attempts == attempts
            assert all(hold.released for hold in turn.orders)
            assert not turn.attempt or turn.attempt.run_allowed == before.run_allowed
        if self.task.attempts > attempts:
            assert not any(box.is_live for box in self.boxes.values()), "two live attempts"
        for hold in turn.orders:
            (self._release if hold.cluster_id in self.boxes else self._launch)(hold)
        if turn.attempt not in (None, before):
            box = self.boxes[turn.attempt.cluster_id]
            box.orders = turn.attempt
            self.after(0, self._obey, box)
        if turn.look_at:
            delay = (turn.look_at - START).total_seconds() - self.clock
            self.after(delay + self.cloud.timer_lag + 1e-5, self._look, self._passes)

    def _look(self, asked_in_pass):
        if asked_in_pass == self._passes:
            self._take_turn()

    def _learn_cluster(self, cluster):
        if cluster.id not in self.known or cluster.version > self.known[cluster.id].version:
            self.known[cluster.id] = cluster
            self._take_turn()

    def _learn_progress(self, attempt_id, index, progress):
        if self.attempt and self.attempt.id == attempt_id:
            ranks = list(self.attempt.ranks)
            if progress.is_news_to(ranks[index].progress):
                ranks[index] = changed(ranks[index], progress=progress)
                self.attempt = replace(self.attempt, ranks=ranks)
                self._take_turn()

    # The provisioner.

    def _publish(self, box, **news):
        box.cluster = changed(box.cluster, version=box.cluster.version + 1, **news)
        self.after(next(self._lags), self._learn_cluster, box.cluster)

    def _launch(self, hold):
        demand, cloud = self.step.demand, self.cloud
        is_spot = demand.resources[0].use_spot if hold.spot is None else hold.spot
        machine = SPOT if is_spot else ON_DEMAND
        made = managed.cluster(hold.cluster_id, machine, demand.num_nodes, status=Status.INIT)
        is_refused = len(self.boxes) in cloud.refuses
        box = self.boxes[hold.cluster_id] = Box(made, self.clock)
        ends = next((end for begin, end in cloud.spells or () if begin <= self.clock < end), None)
        if is_refused or (is_spot and ends is None):
            code = "unsupported" if is_refused or cloud.spells is None else "no-capacity"
            self.after(1, self._terminate, box, Problem(code=code, detail="nothing is to be had"))
            return
        box.billed_from = self.clock
        self.after(cloud.launch, self._come_up, box)
        if is_spot:
            notice = min(cloud.notice, ends - self.clock)
            self.after(ends - self.clock - notice, self.preempt, box, notice)

    def _come_up(self, box):
        if box.cluster.wanted is Status.UP and not box.cluster.nodes[0].gone:
            self._publish(box, status=Status.UP)

    def _release(self, hold):
        assert hold.released
        box = self.boxes[hold.cluster_id]
        box.is_released = True
        self.after(2, self._terminate, box)

    def _terminate(self, box, problem=None):
        if box.cluster.status is not Status.TERMINATED:
            hours = 0 if box.billed_from is None else (self.clock - box.billed_from) / 3600
            cost = hours * box.cluster.machine.hourly_price * box.cluster.num_nodes
            ended = Status.TERMINATED
            self._publish(box, status=ended, wanted=ended, problem=problem, cost=cost)
            self._abandon(box, nodes=box.cluster.num_nodes)

    def _abandon(self, box, nodes):
        warned = bool(box.cluster.nodes[0].reclaim_at)
        for index, told in enumerate(box.told[:nodes]):
            if not told.outcome:
                loss = {"outcome": "lost", "reason": "it is gone", "ended_at": at(self.clock)}
                box.ranks[index] = changed(told, **loss, warned=told.warned or warned)
                self._tell(box, index)

    def _hear_again(self, box):
        if box.cluster.status is Status.UNREACHABLE:
            self._publish(box, status=Status.UP, reason=None)
            self._catch_up(box)

    def _catch_up(self, box):
        for index in range(len(box.ranks)):
            self._tell(box, index)
        if box.orders:
            self._obey(box)

    def _tell(self, box, index):
        box.told[index] = box.ranks[index]
        self.after(next(self._lags), self._learn_progress, box.orders.id, index, box.ranks[index])

    # The nodes.

    def _report(self, box, **news):
        for index, rank in enumerate(box.ranks):
            if not rank.outcome:
                box.ranks[index] = changed(rank, **news)
                if box.cluster.status is not Status.UNREACHABLE:
                    self._tell(box, index)

    def _obey(self, box):
        orders, cluster = box.orders, box.cluster
        if not box.ranks:
            box.ranks, box.told = orders.progress, orders.progress
        if cluster.status is Status.TERMINATED or cluster.nodes[0].gone:
            self._abandon(box, cluster.num_nodes if cluster.status is Status.TERMINATED else 1)
        if cluster.status is Status.UNREACHABLE or not box.is_live:
            return
        phase = box.ranks[-1].phase
        if orders.stopping:
            self._report(box, outcome="cancelled", ended_at=at(self.clock))
        elif phase is Phase.ASSIGNED:
            self._report(box, phase=Phase.SETUP, started_at=at(self.clock))
            self.after(self.script.setup, self._get_ready, box)
        elif phase is Phase.READY and orders.run_allowed:
            box.restored = self.stored_work
            self._report(box, phase=Phase.RUN, ran_at=at(self.clock))
            self.after(self.script.work - box.restored, self._finish, box)
            self.after(self.script.saves_every or math.inf, self._save_on_timer, box)
        if orders.notice:
            self._warn(box)

    def _get_ready(self, box):
        self._report(box, phase=Phase.READY)
        self._obey(box)

    def _warn(self, box):
        if box.is_live and not box.ranks[-1].warned:
            self._report(box, warned=True)

    def _save_on_timer(self, box):
        if not any(rank.outcome for rank in box.ranks):
            if box.cluster.status is not Status.UNREACHABLE:
                head = box.ranks[0]
                self.stored_work = box.restored + (at(self.clock) - head.ran_at).total_seconds()
                self._report(box, saves=head.saves + 1, saved_at=at(self.clock))
            self.after(self.script.saves_every, self._save_on_timer, box)

    def _finish(self, box):
        if box.is_live:
            code = next(self._codes, 0)
            outcome = "failed" if code else "succeeded"
            self._report(box, outcome=outcome, exit_code=code, ended_at=at(self.clock))
