"""Moves a cluster's queue on. There is no slow step, so a pass is one transaction."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from skybus_jobs import attempts, outcomes, scheduling, store, variables
from skybus_jobs.outcomes import Verdict
from skybus_jobs.records import QUEUE, Attempt, Entry, Rank
from skybus_jobs.tables import cancels, jobs, queues
from skybus_shared.contracts.attempts import Progress
from skybus_shared.contracts.base import Owned, Refusal, now
from skybus_shared.contracts.clusters import Cluster, GetCluster
from skybus_shared.contracts.jobs import JobStatus, Listening
from skybus_shared.contracts.logs import LogTags
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

RESYNC = timedelta(minutes=1)
_JOBS_IN_AN_ANSWER = 1000
_PROGRAM = sa.select(jobs.c.program).filter_by(uid=sa.bindparam("uid"))
_CANCELS = sa.select(cancels).filter_by(cluster_id=sa.bindparam("cluster_id"))


class QueueReconciler:
    def __init__(self, service: Service, config: LiveFile[Config]) -> None:
        self._service = service
        self._config = config

    async def __call__(self, lease: Lease) -> float | None:
        with self._service.tracing.span("reconcile queue", lease.traceparent):
            await self._service.catch_up_if_late()
            async with lease.transaction() as tx:
                cluster, synced_at = await store.lock_queue(tx.db, lease.key)
                entries = await store.unfinished(tx.db, lease.key)
                await self._advance(tx, cluster, entries)
                entries = [entry for entry in entries if not entry.job.status.is_final]
                await _answer_cancels(tx, cluster, {entry.job.uid for entry in entries})
                resync = any(now() - max(synced_at, e.job.submitted_at) >= RESYNC for e in entries)
                if resync:
                    await _send_again(tx, cluster, entries)
        if resync:
            await self._ask_about(lease, cluster)
        return RESYNC.total_seconds() if entries else None

    async def _advance(self, tx: Transaction, cluster: Cluster, entries: list[Entry]) -> None:
        waits = set()
        for entry in entries:
            if entry.attempt:
                await _follow(tx, cluster, entry, entry.attempt)
            elif verdict := outcomes.judge_waiting(entry, cluster):
                await _apply(tx, entry, verdict)
            else:
                waits.add(entry.job.uid)
        if not waits:
            return
        live = [entry for entry in entries if not entry.job.status.is_final]
        decisions = scheduling.schedule(cluster.nodes, live, self._config.last_good().jobs_per_node)
        for entry in live:
            decision = decisions.get(entry.job.uid)
            if isinstance(decision, str):
                await store.change_job(tx, entry, reason=decision)
            elif decision:
                await _start(tx, cluster, entry, decision)

    async def _ask_about(self, lease: Lease, known: Cluster) -> None:
        """In case an event was lost."""
        query = GetCluster(**known.ownership(), name=known.name, id=known.id)
        with suppress(Refusal):
            cluster = await self._service.bus.ask(query, patience=0)
            async with lease.transaction() as tx:
                if await store.know_cluster(tx.db, cluster):
                    tx.wake(lease.kind, lease.key)


async def _start(tx: Transaction, cluster: Cluster, entry: Entry, ranks: list[Rank]) -> None:
    at_once = len(ranks) == 1 or not entry.needs.prepares  # Else none runs until all are prepared.
    attempt = entry.attempt = Attempt.begin(
        entry.job.uid, entry.job.attempt + 1, cluster.id, ranks, run_allowed=at_once
    )
    await attempts.add(tx.db, (QUEUE, cluster.id), [attempt])
    await _assign(tx, cluster, entry, attempt)
    reason = outcomes.judge(entry, attempt, cluster).reason
    await store.change_job(tx, entry, attempt=attempt.epoch, ranks=len(ranks), reason=reason)


async def _follow(tx: Transaction, cluster: Cluster, entry: Entry, attempt: Attempt) -> None:
    verdict = outcomes.judge(entry, attempt, cluster)
    entry.attempt = attempt.ordered(
        run_allowed=attempt.run_allowed or verdict.allow_run,
        stopping=attempt.stopping or verdict.stop,
    )
    if entry.attempt is not attempt:
        await attempts.save_orders(tx.db, [entry.attempt])
        await _assign(tx, cluster, entry, entry.attempt)
    await _apply(tx, entry, verdict)


async def _apply(tx: Transaction, entry: Entry, verdict: Verdict) -> None:
    job, ranks = entry.job, entry.attempt.ranks if entry.attempt else []

    def by_node(moment: datetime | None) -> datetime:
        """We may be hearing of it long after. A node's clock, though, may be wrong."""
        return max(min(moment or now(), now()), job.submitted_at)

    starts = [by_node(rank.progress.started_at) for rank in ranks if rank.progress.phase]
    started_at, ended_at = job.started_at or min(starts, default=None), None
    if verdict.status.is_final:
        ended_at = max((by_node(rank.progress.ended_at) for rank in ranks), default=by_node(None))
        started_at = started_at and min(started_at, ended_at)
    head, listening = ranks[0].progress if ranks else Progress(), None
    if head.ports and head.proof_port:
        listening = Listening(port=head.ports[-1], proof_port=head.proof_port)
    await store.change_job(
        tx,
        entry,
        listening=listening,
        status=verdict.status,
        reason=verdict.reason,
        exit_code=verdict.exit_code,
        failed_rank=verdict.failed_rank,
        started_at=started_at,
        ended_at=ended_at,
    )


async def _assign(tx: Transaction, cluster: Cluster, entry: Entry, attempt: Attempt) -> None:
    program = (await tx.db.execute(_PROGRAM, {"uid": entry.job.uid})).scalar_one()
    job = entry.job
    identity = variables.Identity(
        owner=job,
        job_id=job.id,
        task_id=f"sky-{variables.stamp(job.submitted_at)}_{cluster.name}_{job.id}",
        num_nodes=job.num_nodes,
        gpus=entry.needs.gpus,
        tags=LogTags(job=job.id, job_name=job.name),
    )
    order = variables.assignment(identity, attempt, program, cluster)
    tx.send(order, traceparent=entry.traceparent)


async def _send_again(tx: Transaction, cluster: Cluster, entries: list[Entry]) -> None:
    """In case a command was lost. The provisioner answers a repeat with the progress it knows."""
    for entry in entries:
        if entry.attempt:
            await _assign(tx, cluster, replace(entry, traceparent=None), entry.attempt)
    await tx.db.execute(sa.update(queues).filter_by(cluster_id=cluster.id), {"synced_at": now()})


async def _answer_cancels(tx: Transaction, cluster: Cluster, unfinished: set[str]) -> None:
    for cancel in (await tx.db.execute(_CANCELS, {"cluster_id": cluster.id})).all():
        if unfinished.isdisjoint(cancel.job_uids):
            chosen = store.JOBS.where(jobs.c.uid.in_(cancel.job_uids[:_JOBS_IN_AN_ANSWER]))
            ended = [store.job_of(row) for row in await tx.db.execute(chosen.order_by(jobs.c.id))]
            warnings = [
                f"Job {job.id} ended first: {job.status}."
                for job in ended
                if job.status is not JobStatus.CANCELLED
            ]
            asker = Owned(owner=cancel.owner, workspace=cancel.workspace)
            tx.send(
                AnswerRequest.to(asker, cancel.request_id, done=True, jobs=ended, warnings=warnings)
            )
            await tx.db.execute(sa.delete(cancels).filter_by(request_id=cancel.request_id))
