"""Moves a managed job on. There is no slow step, so a pass is one transaction."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from skybus_jobs import holds, journal
from skybus_jobs.managed import creating, graph, lateness, passing, store, timetable
from skybus_jobs.managed.graph import Gates, Tally
from skybus_jobs.managed.records import JobRecord, Stage, Turn
from skybus_jobs.managed.store import Blueprints
from skybus_jobs.pools.reconciler import PoolReconciler
from skybus_jobs.tables import managed_jobs, tasks
from skybus_shared.contracts.base import new_id, now
from skybus_shared.contracts.managed import Blueprint, ManagedStatus
from skybus_shared.contracts.requests import ForgetSecrets
from skybus_shared.contracts.saves import DropCheckpoints
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.spec import MAX_SWEEP

RESYNC = timedelta(minutes=1)
_FAILURES = [status for status in ManagedStatus if status.is_failure]


class ManagedReconciler:
    def __init__(
        self,
        service: Service,
        config: LiveFile[Config],
        blueprints: Blueprints,
        pools: PoolReconciler,
    ) -> None:
        self._service = service
        self._config = config
        self._blueprints = blueprints
        self._pools = pools

    async def __call__(self, lease: Lease) -> float | None:
        with self._service.tracing.span("reconcile managed job", lease.traceparent):
            await self._service.catch_up_if_late()
            async with lease.transaction() as tx:
                job = await store.lock(tx.db, lease.key)
                blueprint = await self._blueprints.of(tx.db, lease.key)
                resync = job.resync_at is not None and job.resync_at <= now()
                run = passing.Pass(tx, job, blueprint, resync=resync)
                was_open = job.published.ended_at is None
                if blueprint.schedule:
                    await _keep_timetable(run)
                elif was_open or job.published.cleaning_up:
                    await self._advance(run)
                if was_open and job.published.ended_at:
                    await _cancel_children(tx, job)
                if job.published.ended_at and not job.published.cleaning_up:
                    await self._expire(run)
            if run.resync:
                await holds.ask_about(self._service, lease, job.published, run.clusters.items())
        return max((run.look_at - now()).total_seconds(), 0) if run.look_at else None

    async def _advance(self, run: passing.Pass) -> None:
        tx, job, blueprint = run.tx, run.job, run.blueprint
        most = MAX_SWEEP if job.pool_uid else self._config.last_good().jobs.max_clusters
        most = len(blueprint.steps) if blueprint.kind == "job_group" else most
        most = blueprint.max_parallel or most
        turns = await run.take_turns()
        if await self._tell_pool(run):
            turns += await run.take_turns(just_seated=True)
        tallies = await store.tally(tx.db, job.published.uid)
        gates = graph.gates(blueprint, tallies, most, now())
        await _open(run, gates)
        if await self._tell_pool(run) or gates.admit or gates.cancel:
            run.look_again(now())
        if any(t.is_cancelled and t.stage in (Stage.WAITING, Stage.QUEUED) for t in tallies):
            run.look_again(now())
        await _summarise(run, turns, tallies)
        await _watch_deadlines(run, turns, tallies)
        await _plan_resync(run, turns)
        active = sum(tally.tasks for tally in tallies if tally.stage is Stage.ACTIVE)
        if active and gates.look_at:
            run.look_again(gates.look_at)
        if active >= most and any(tally.stage is Stage.WAITING for tally in tallies):
            run.look_again(now() + RESYNC)  # In case `jobs.max_clusters` is raised.

    async def _tell_pool(self, run: passing.Pass) -> bool:
        """Returns whether any task now needs a turn."""
        leaving, asking, pool_uid = run.leaving, run.asking, run.job.pool_uid
        refused_by, run.leaving, run.asking, run.refused_by = run.refused_by, [], [], {}
        if not (pool_uid and (leaving or asking)):
            return False
        return await self._pools.change_seats(
            run.tx, pool_uid, run.job.published, leaving, asking, refused_by
        )

    async def _expire(self, run: passing.Pass) -> None:
        """Checkpoints, uploads and secrets are kept for a while, for `jobs retry`."""
        tx, job, shown = run.tx, run.job, run.job.published
        assert shown.ended_at is not None
        due = shown.ended_at + timedelta(days=self._config.last_good().jobs.keep_days)
        is_due = due <= now() or shown.schedule is not None
        if (secrets_id := job.secrets_id) and (is_due or shown.status is ManagedStatus.SUCCEEDED):
            await store.change(tx, job, secrets_id=None)
            # The runs of a schedule share its secrets. The lock makes one of them the last.
            await tx.db.execute(
                sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(secrets_id)))
            )
            sharing = (managed_jobs.c.secrets_id == secrets_id) & sa.text("secrets_id <> ''")
            if not await tx.db.scalar(sa.select(sa.exists().where(sharing))):
                tx.send(ForgetSecrets(**shown.ownership(), secrets_id=secrets_id))
        if not is_due:
            run.look_again(due)
        elif not job.expired:
            await store.change(tx, job, expired=True)
            ran = (tasks.c.job_uid == shown.uid) & (tasks.c.attempts > 0)
            forgotten = sa.update(tasks).where(ran).values(checkpoint_at=None)
            rows = await tx.db.execute(forgotten.returning(*tasks.c["uid", "attempts"]))
            if last := {row.uid: row.attempts for row in rows}:
                tx.send(DropCheckpoints(**shown.ownership(), attempts=last))


async def _open(run: passing.Pass, gates: Gates) -> None:
    tx, job, uid = run.tx, run.job, run.job.published.uid
    for step, why in gates.cancel.items():
        await store.cancel_tasks(tx, uid, why, tasks.c.step == step)
    for step, count in gates.admit.items():
        stage = Stage.QUEUED if job.pool_uid else Stage.ACTIVE
        admitted = await store.admit(tx.db, uid, step, count, stage)
        run.asking += [(row.uid, step, row.index) for row in admitted if job.pool_uid]


async def _plan_resync(run: passing.Pass, turns: list[Turn]) -> None:
    """What only runs needs no timer: `comparing` looks after it."""
    job, resync_at = run.job, None
    if not all(turn.is_settled for turn in turns):
        resync_at = (not run.resync and job.resync_at) or now() + RESYNC
        run.look_again(resync_at)
    if resync_at != job.resync_at:
        await store.change(run.tx, job, resync_at=resync_at)


async def _summarise(run: passing.Pass, turns: list[Turn], tallies: list[Tally]) -> None:
    job, shown = run.job, run.job.published
    status = graph.status_of(run.blueprint, tallies, is_cancelled=job.cancelled is not None)
    counts = graph.counts_of(tallies)
    placed = next((turn.task for turn in reversed(turns) if turn.task.machine), None)
    savings = [tally.saved for tally in tallies if tally.saved is not None]
    ends: list[datetime] = [tally.ended_at for tally in tallies if tally.ended_at]
    reason = shown.reason if shown.ended_at else await _reason(run, turns, status)
    await store.publish(
        run.tx,
        job,
        status=status,
        reason=reason,
        tasks=counts,
        cluster=placed.cluster if placed and counts.total == 1 else shown.cluster,
        machine=placed.machine if placed else shown.machine,
        recoveries=sum(tally.recoveries for tally in tallies),
        cleaning_up=status.is_final and any(tally.stage is not Stage.ENDED for tally in tallies),
        cost=round(sum(tally.cost for tally in tallies), 8),
        saved=round(sum(savings), 8) if savings else None,
        started_at=min((t.started_at for t in tallies if t.started_at), default=None),
        ended_at=max(ends) if status.is_final else None,
    )
    if status.is_final and not shown.ended_at:
        await journal.write(run.tx, shown.uid, [f"Job {shown.id} has ended: {status}"])


async def _watch_deadlines(run: passing.Pass, turns: list[Turn], tallies: list[Tally]) -> None:
    """A job is announced as at risk once, however many of its tasks are."""
    job, shown = run.job, run.job.published
    if shown.deadline is None or shown.deadline_risk or shown.ended_at:
        return
    risk = lateness.first_risk(run.blueprint, job.begun_at, turns, tallies)
    if risk and risk.at > now():
        run.look_again(risk.at)
    elif risk:
        await store.publish(run.tx, job, deadline_risk=risk.why)
        await journal.write(run.tx, shown.uid, [f"Its deadline is at risk: {risk.why}"])


async def _reason(run: passing.Pass, turns: list[Turn], status: ManagedStatus) -> str | None:
    job, is_alone = run.job, run.job.published.tasks.total == 1
    telling = [turn.task for turn in turns if turn.task.reason and not turn.task.status.is_final]
    if status.is_final and status is not ManagedStatus.SUCCEEDED and not job.cancelled:
        ended = sa.select(*tasks.c["index", "name", "reason"]).filter_by(job_uid=job.published.uid)
        ended = ended.where(tasks.c.status.in_(_FAILURES if status.is_failure else [status]))
        task = (await run.tx.db.execute(ended.order_by(tasks.c.ended_at).limit(1))).one()
        return str(task.reason) if is_alone else f"task {task.name or task.index}: {task.reason}"
    if job.cancelled:
        return telling[0].reason if telling and is_alone else job.cancelled
    if status.is_final:
        return turns[-1].task.reason if turns and is_alone else None
    if not job.pool_uid or is_alone:
        for first in telling:
            return first.reason if is_alone else f"task {first.name or first.index}: {first.reason}"
    is_queued = job.pool_uid and not any(turn.attempt for turn in turns)
    return f"waiting for a worker of pool {job.published.pool}" if is_queued else None


async def _keep_timetable(run: passing.Pass) -> None:
    """Firings that were missed, as while the server slept, come to one run."""
    tx, job, shown = run.tx, run.job, run.job.published
    if shown.ended_at:
        return
    if job.cancelled or not (shown.schedule and shown.next_run_at):
        await store.publish(tx, job, status=ManagedStatus.CANCELLED, ended_at=now())
        return
    if shown.next_run_at <= now():
        going = sa.select(managed_jobs.c.id).filter_by(parent_uid=shown.uid, ended_at=None)
        if last := await tx.db.scalar(going):
            note = f"Skipped a run, as job {last} has not ended"
        else:
            once: Blueprint = run.blueprint.model_copy(update={"schedule": None})
            child = await creating.create(tx, shown, new_id(), once, job.pool_uid, job)
            note = f"Started job {child.published.id}"
        await journal.write(tx, shown.uid, [note])
        next_run_at = timetable.next_after(shown.schedule, now())
        await store.publish(tx, job, next_run_at=next_run_at, reason=note[0].lower() + note[1:])
    run.look_again(job.published.next_run_at or now())


async def _cancel_children(tx: Transaction, job: JobRecord) -> None:
    """The runs of a schedule, and the jobs that have joined a group."""
    shown = job.published
    if shown.schedule or shown.kind == "job_group":
        is_child = managed_jobs.c.parent_uid == shown.uid
        for child in await store.lock_where(tx.db, is_child, managed_jobs.c.ended_at.is_(None)):
            await store.cancel(tx, child, f"job {shown.id}, which it belongs to, has ended")
