"""Moves a pool on: its workers, then its queue, then its size. A pass is one transaction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial

from skybus_jobs import attempts, holds, journal, variables
from skybus_jobs.managed.store import Blueprints
from skybus_jobs.pools import seating, sizing, store
from skybus_jobs.pools.asks import Asks
from skybus_jobs.pools.records import Ask, Hand, Line, PoolRecord, Sitter
from skybus_jobs.pools.workers import Crew
from skybus_jobs.records import MANAGED, POOL, Attempt
from skybus_shared import fit
from skybus_shared.contracts.attempts import AssignAttempt
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Cluster, KeepCluster
from skybus_shared.contracts.logs import LogTags
from skybus_shared.contracts.managed import ManagedJob
from skybus_shared.contracts.pools import PoolStatus, Worker, WorkerStatus
from skybus_shared.contracts.requests import AnswerRequest, ForgetSecrets
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

RESYNC = timedelta(minutes=1)


class PoolReconciler:
    def __init__(self, service: Service, config: LiveFile[Config], blueprints: Blueprints) -> None:
        self._service = service
        self._config = config
        self._asks = Asks(blueprints)

    async def __call__(self, lease: Lease) -> float | None:
        with self._service.tracing.span("reconcile pool", lease.traceparent):
            await self._service.catch_up_if_late()
            async with lease.transaction() as tx:
                pool = await store.lock(tx.db, lease.key)
                resync = now() - pool.state.synced_at >= RESYNC
                crew = await self._advance(tx, pool, {}, resync=resync)
                for job_uid in crew.answered:
                    tx.wake(MANAGED, job_uid)
            if resync:
                seen = [(h.cluster_id, crew.clusters.get(h.cluster_id)) for h in pool.state.hands]
                await holds.ask_about(self._service, lease, pool.published, seen)
        return _seconds_until(crew.look_at)

    async def change_seats(
        self,
        tx: Transaction,
        pool_uid: str,
        job: ManagedJob,
        leaving: Sequence[str],
        asking: Sequence[store.Asking],
        refused_by: Mapping[str, str],
    ) -> bool:
        """Within a job's own pass, so that a freed seat is filled in one transaction.

        Returns whether any of that job's tasks has been answered.
        """
        pool = await store.lock(tx.db, pool_uid)
        await store.change_seats(tx.db, pool_uid, job, leaving, asking)
        crew = await self._advance(tx, pool, refused_by, resync=False)
        for job_uid in crew.answered - {job.uid}:
            tx.wake(MANAGED, job_uid)
        if (delay := _seconds_until(crew.look_at)) is not None:
            tx.wake(POOL, pool_uid, delay=delay)
        return job.uid in crew.answered

    async def _advance(
        self, tx: Transaction, pool: PoolRecord, refused_by: Mapping[str, str], *, resync: bool
    ) -> Crew:
        state = pool.state
        clusters = await holds.known(tx.db, [hand.cluster_id for hand in state.hands])
        crew = Crew(pool, clusters, now())
        crew.rest(refused_by)
        unready = [h.cluster_id for h in state.hands if h.setup_ranks and not h.is_set_up]
        setups = await attempts.of_jobs(tx.db, unready)
        sitters = await store.sitters(tx.db, pool.published.uid)
        busy = Counter(sitter.share.cluster_id for sitter in sitters)
        changed = _review(crew, setups, busy)
        crew.answered |= {each.job_uid for each in sitters if each.share.cluster_id in changed}
        lines = await self._lines(tx, crew)
        busy.update(await self._seat(tx, crew, lines, sitters))
        resize_at = self._resize(crew, lines, busy)
        state.synced_at = crew.now if resync else state.synced_at
        await _order(tx, crew, setups if resync else None)
        await _publish(tx, pool, clusters, busy.total(), sum(line.count for line in lines))
        has_more = any(line.count and not line.first for line in lines)
        moments = (
            crew.now if has_more else resize_at,
            state.synced_at + RESYNC if state.hands else None,
            *(hand.rest.until for hand in state.hands if hand.rest),
        )
        crew.look_at = min(filter(None, moments), default=None)
        return crew

    async def _lines(self, tx: Transaction, crew: Crew) -> list[Line]:
        """Those that can never be seated are told so."""
        lines, refusal = [], cache(partial(_refusal, crew.pool))
        for row in await store.waiting(tx.db, crew.pool.published.uid):
            line = Line(**row._mapping, ask=await self._asks.of(tx.db, row.job_uid, row.step))
            if why := refusal(line.ask):
                await store.refuse(tx.db, line, why, crew.now)
                crew.answered.add(line.job_uid)
            else:
                lines.append(line)
        return lines

    async def _seat(
        self,
        tx: Transaction,
        crew: Crew,
        lines: list[Line],
        sitters: list[Sitter],
    ) -> list[str]:
        """Returns the cluster of each new seat."""
        state, grace = crew.pool.state, crew.pool.state.scaling.preemption_grace_seconds
        ready = [crew.clusters[h.cluster_id] for h in state.hands if h.status is WorkerStatus.READY]
        if not (lines and ready):
            return []
        result = seating.seat(
            lines,
            sitters,
            ready,
            state.served,
            jobs_per_node=self._config.last_good().jobs_per_node,
            may_evict=grace is not None,
        )
        state.served = result.served
        await store.grant(tx.db, {uid: share for _, uid, share in result.granted}, crew.now)
        await store.evict(tx.db, result.evicted, crew.now + timedelta(seconds=grace or 0))
        crew.answered |= {line.job_uid for line, *_ in result.granted}
        crew.answered |= {sitter.job_uid for sitter in result.evicted}
        return [share.cluster_id for *_, share in result.granted]

    def _resize(self, crew: Crew, lines: list[Line], busy: Counter[str]) -> datetime | None:
        pool, state = crew.pool, crew.pool.state
        if pool.removed:
            return None
        for hand in (hand for hand in state.hands if busy[hand.cluster_id]):
            hand.idle_since = None
        in_use = sum(not hand.idle_since and not hand.released for hand in state.hands)
        nodes = pool.moulds[state.revision].demand.num_nodes
        size = sizing.wanted(state, nodes, in_use, lines, self._config.last_good().jobs_per_node)
        has_shrunk, state.size = size < state.size, size
        count, launch_at = sizing.to_launch(state, crew.now)
        for _ in range(count):
            crew.hire()
        idle, remove_at = sizing.to_remove(state, crew.now)
        for hand in idle:
            crew.release(hand, "it was idle")
        is_updating = any(hand.revision != state.revision for hand in state.hands)
        again = crew.now if has_shrunk and is_updating else None
        return min(filter(None, (launch_at, remove_at, again)), default=None)


def _seconds_until(moment: datetime | None) -> float | None:
    return max((moment - now()).total_seconds(), 0) if moment else None


def _review(crew: Crew, setups: dict[str, Attempt], busy: Counter[str]) -> set[str]:
    """Returns the clusters of the workers that have news for their jobs."""
    state, changed = crew.pool.state, set()
    for hand in list(state.hands):
        own, before = hand.cluster_id, (hand.status, hand.reason)
        crew.review(hand, setups.get(own), is_busy=bool(busy[own]))
        if (hand.status, hand.reason) != before:
            changed.add(own)
    for hand in state.hands if crew.pool.removed else ():
        crew.release(hand, "its pool was taken down")
    for hand, why in sizing.to_drain(state, busy):
        crew.drain(hand, why, is_busy=bool(busy[hand.cluster_id]))
    return changed


def _refusal(pool: PoolRecord, ask: Ask) -> str | None:
    state, name = pool.state, pool.published.name
    hands = [hand for hand in state.hands if not hand.released]
    if pool.removed:
        return f"pool {name} was taken down"
    if sizing.has_failed(state) and not hands:
        return f"the workers of pool {name} keep failing: {state.failure}"
    if not hands or not all(hand.machine for hand in hands) or state.shape is None:
        return None
    causes = []
    for hand in hands:
        assert hand.machine is not None
        need = seating.need_on(hand.machine, pool.moulds[hand.revision].demand.num_nodes, ask)
        if not isinstance(need, str):
            return None
        causes.append(need)
    return f"the task fits no worker of pool {name}: {fit.summarise(causes)}"


async def _order(tx: Transaction, crew: Crew, again: dict[str, Attempt] | None) -> None:
    """With `again`, everything is sent once more, in case a command was lost."""
    pool, uid = crew.pool, crew.pool.published.uid
    hands = crew.orders if again is None else pool.state.hands
    await holds.send(tx, (POOL, uid), [_cluster_order(pool, hand) for hand in hands])
    await holds.forget(tx.db, crew.forgotten)
    await attempts.add(tx.db, (POOL, uid), [attempt for _, attempt in crew.setups])
    repeats = [(h, again[h.cluster_id]) for h in hands if again and h.cluster_id in again]
    for hand, attempt in *crew.setups, *repeats:
        tx.send(_setup_order(pool, hand, attempt, crew.clusters[hand.cluster_id]))
    await journal.write(tx, uid, crew.notes)


def _cluster_order(pool: PoolRecord, hand: Hand) -> KeepCluster:
    mould = pool.moulds[hand.revision]
    return KeepCluster(
        **pool.published.ownership(),
        id=hand.cluster_id,
        name=hand.name,
        managed_by=f"pool {pool.published.name}",
        demand=mould.demand,
        retry_until_up=True,
        free_only=pool.state.free_only,
        registry=mould.registry,
        hooks=mould.hooks,
        released=hand.released,
    )


def _setup_order(pool: PoolRecord, hand: Hand, attempt: Attempt, cluster: Cluster) -> AssignAttempt:
    identity = variables.Identity(
        owner=pool.published,
        job_id=0,  # So that the workdir of any job is newer than the pool's.
        task_id=f"sky-{variables.stamp(hand.created_at)}_{hand.name}_0",
        num_nodes=cluster.num_nodes,
        gpus=0,
        tags=LogTags(kind="pool_worker"),
    )
    return variables.assignment(identity, attempt, pool.moulds[hand.revision].program, cluster)


async def _publish(
    tx: Transaction, pool: PoolRecord, clusters: dict[str, Cluster], running: int, queued: int
) -> None:
    state = pool.state
    ready = sum(hand.status is WorkerStatus.READY for hand in state.hands)
    status, reason = _standing(pool, ready)
    in_use = {hand.revision for hand in state.hands} | {state.revision}
    for revision, mould in list(pool.moulds.items()):
        if revision not in in_use:
            del pool.moulds[revision]
        is_over = status is PoolStatus.TERMINATED and pool.published.status is not status
        if mould.program.secrets_id and (is_over or revision not in in_use):
            ownership = pool.published.ownership()
            tx.send(ForgetSecrets(**ownership, secrets_id=mould.program.secrets_id))
    waiters = state.waiters if status is PoolStatus.TERMINATED else []
    state.waiters = [] if waiters else state.waiters
    own = (clusters[hand.cluster_id] for hand in state.hands if hand.cluster_id in clusters)
    await store.save(
        tx,
        pool,
        status=status,
        reason=reason,
        ready_workers=ready,
        workers=[
            Worker.model_validate(dict(hand) | {"cluster": hand.name}) for hand in state.hands
        ],
        running=running,
        queued=queued,
        hourly_price=round(sum(cluster.hourly_price for cluster in own), 6),
    )
    for waiter in waiters:
        tx.send(AnswerRequest.to(waiter, waiter.request_id, done=True, pool=pool.published))


def _standing(pool: PoolRecord, ready: int) -> tuple[PoolStatus, str | None]:
    state = pool.state
    told = next((f"worker {h.number}: {h.reason}" for h in state.hands if h.reason), None)
    if pool.removed:
        return (PoolStatus.SHUTTING_DOWN, told) if state.hands else (PoolStatus.TERMINATED, None)
    if sizing.has_failed(state):
        return PoolStatus.FAILED, f"{state.failures} workers failed: {state.failure}"
    failure = state.failure and f"a worker failed: {state.failure}"
    if ready:
        return PoolStatus.READY, failure
    return (PoolStatus.STARTING, failure or told) if state.size else (PoolStatus.NO_WORKERS, None)
