"""A worker's life, from its cluster's news and its setup's progress. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from skybus_jobs import outcomes
from skybus_jobs.pools.records import Hand, PoolRecord, Rest
from skybus_jobs.records import Attempt, Rank
from skybus_shared import fit
from skybus_shared.contracts.base import new_id
from skybus_shared.contracts.clusters import Cluster, ClusterStatus, cluster_name
from skybus_shared.contracts.pools import WorkerStatus as Status

_PAST_KEPT = 20
_STARVED_AFTER = timedelta(seconds=50)  # Just under the time between a pool's looks.
_LONGEST_PAUSE_SECONDS = 600
_REST = timedelta(seconds=15)


@dataclass
class Crew:
    """A pool's workers in one pass, and what is to be done about them."""

    pool: PoolRecord
    clusters: dict[str, Cluster]
    now: datetime
    orders: list[Hand] = field(default_factory=list)  # To be sent to the provisioner.
    setups: list[tuple[Hand, Attempt]] = field(default_factory=list)  # New ones.
    forgotten: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)  # The jobs that have news of a seat.
    look_at: datetime | None = None

    def hire(self) -> None:
        state, cluster_id = self.pool.state, new_id()
        state.last_number += 1
        hand = Hand(
            number=state.last_number,
            revision=state.revision,
            cluster_id=cluster_id,
            name=cluster_name(self.pool.published.name, state.last_number, cluster_id),
            created_at=self.now,
            idle_since=self.now,
        )
        state.hands.append(hand)
        self.orders.append(hand)
        self.notes.append(f"Launching worker {hand.number}, as cluster {hand.name}")

    def release(self, hand: Hand, why: str) -> None:
        if hand.released is None:
            hand.status, hand.released, hand.reason = Status.SHUTTING_DOWN, why, why
            self.orders.append(hand)
            self.notes.append(f"Removing worker {hand.number}: {why}")

    def drain(self, hand: Hand, why: str, *, is_busy: bool) -> None:
        if is_busy:
            hand.status, hand.reason = Status.DRAINING, why
        else:
            self.release(hand, why)

    def rest(self, refused_by: Mapping[str, str]) -> None:
        """Or its empty seats would draw the whole queue. A new worker's disk might fill as fast."""
        for hand in self.pool.state.hands:
            if why := refused_by.get(hand.cluster_id):
                hand.rest = Rest(why=why, until=self.now + _REST)

    def review(self, hand: Hand, setup: Attempt | None, *, is_busy: bool) -> None:
        state, cluster = self.pool.state, self.clusters.get(hand.cluster_id)
        hand.idle_since = None if is_busy else hand.idle_since or self.now
        hand.rest = hand.rest if hand.rest and hand.rest.until > self.now else None
        if cluster is None:
            return
        hand.machine = cluster.machine or hand.machine
        is_placed = hand.is_set_up or any(node.running for node in cluster.nodes)
        hand.is_starved = not is_placed and self.now - hand.created_at > _STARVED_AFTER
        if cluster.machine and hand.revision == state.revision:
            state.shape = cluster.machine
        if hand.released:
            self._see_off(hand, cluster)
        elif cluster.problem:
            self._fail(hand, " ".join(filter(None, (cluster.problem.detail, cluster.problem.hint))))
        elif cluster.wanted is not ClusterStatus.UP or any(node.gone for node in cluster.nodes):
            is_taken = any(node.reclaim_at for node in cluster.nodes)
            end = self.release if hand.is_set_up or is_taken else self._fail
            end(hand, cluster.reason or "its cluster was taken down")
        elif any(node.reclaim_at for node in cluster.nodes):
            self.drain(hand, cluster.reason or "it will be preempted", is_busy=is_busy)
        elif cluster.stops:  # What its setup left running is gone.
            self.drain(hand, "it had stopped while the server was away", is_busy=is_busy)
        else:
            if not hand.is_set_up:
                self._set_up(hand, cluster, setup)
            if hand.is_set_up:
                is_ready = cluster.status is ClusterStatus.UP and not hand.rest
                hand.status = Status.READY if is_ready else Status.NOT_READY
                hand.reason = cluster.reason or (hand.rest.why if hand.rest else None)

    def _set_up(self, hand: Hand, cluster: Cluster, setup: Attempt | None) -> None:
        state, hand.reason = self.pool.state, cluster.reason
        if setup is None and cluster.status is not ClusterStatus.UP:
            return
        hand.status = Status.STARTING
        if setup is None and self.pool.moulds[hand.revision].program.prepares:
            ranks = [Rank(node_id=node.id, runs=False) for node in cluster.nodes]
            hand.setup_ranks = len(ranks)
            attempt = Attempt.begin(cluster.id, 1, cluster.id, ranks, run_allowed=True)
            self.setups.append((hand, attempt))
        elif setup and any(rank.warned for rank in setup.progress):
            self.release(hand, "it was preempted while it was being set up")
        elif setup and (failure := outcomes.first_failure(setup.progress)):
            logs = f"skybus jobs pool logs {self.pool.published.name} {hand.number}"
            self._fail(hand, f"{failure.reason}; see `{logs}`")
        elif setup is None or all(rank.outcome == "succeeded" for rank in setup.progress):
            hand.is_set_up, hand.idle_since = True, self.now
            if hand.revision == state.revision:
                state.has_worked, state.failures, state.failure = True, 0, None
            place = f" on {fit.spell_machine(cluster.machine)}" if cluster.machine else ""
            self.notes.append(f"Worker {hand.number} is ready{place}")

    def _fail(self, hand: Hand, why: str) -> None:
        state = self.pool.state
        self.release(hand, why)
        if hand.revision == state.revision:
            state.failures, state.failure = state.failures + 1, why
            pause = min(2 ** min(state.failures, 12) / 4, _LONGEST_PAUSE_SECONDS)
            state.resume_at = self.now + timedelta(seconds=pause)

    def _see_off(self, hand: Hand, cluster: Cluster) -> None:
        state = self.pool.state
        if cluster.wanted is ClusterStatus.TERMINATED:
            hand.reason = cluster.reason
        if cluster.status is ClusterStatus.TERMINATED:
            hand.status, hand.reason = Status.TERMINATED, hand.released
            state.hands.remove(hand)
            state.past = [*state.past, hand][-_PAST_KEPT:]
            self.forgotten.append(cluster.id)
