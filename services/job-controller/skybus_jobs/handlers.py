"""What the job-controller records for each command and event. The reconciler acts on it."""

import sqlalchemy as sa

from skybus_jobs import store
from skybus_jobs.managed.placing import is_ending
from skybus_jobs.records import MANAGED, QUEUE, Needs
from skybus_jobs.tables import cancels, jobs, queues
from skybus_shared import fit, pinning
from skybus_shared.contracts.attempts import WORKDIR
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.contracts.clusters import Cluster, ClusterEvent, ClusterStatus, Note
from skybus_shared.contracts.jobs import (
    CancelJobs,
    Job,
    JobEvent,
    JobStatus,
    SubmitJob,
    WithdrawJob,
)
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.transaction import Transaction

_NEXT_ID = (
    sa.update(queues)
    .where(queues.c.cluster_id == sa.bindparam("queue"))
    .values(last_job_id=queues.c.last_job_id + 1)
    .returning(queues.c.last_job_id, queues.c.cluster)
)

_STEPS_SECONDS = 0.5


async def submit_job(tx: Transaction, command: SubmitJob) -> None:
    if command.managed_by and await tx.db.scalar(sa.select(jobs.c.id).filter_by(uid=command.uid)):
        return
    if command.cluster:
        await store.know_cluster(tx.db, command.cluster)
    named = command.cluster or await store.cluster_named(
        tx.db, command.workspace, command.cluster_name
    )
    job_id, cluster = (await tx.db.execute(_NEXT_ID, {"queue": named.id})).one()
    _require_up(cluster, command.managed_by)
    command.require_right_to(f"Cluster {cluster.name}", cluster.owner)
    wanted = fit.choose_for(cluster, command.resources, command.num_nodes)
    program = command.program
    pinning.require_mounted(cluster.name, cluster.volumes, command.volumes)
    if any(each.destination == WORKDIR for each in program.files):
        pinning.require_free_workdir(cluster.volumes)
    job = Job(
        **command.ownership(),
        **command.model_dump(include={"uid", "name", "request_id", "priority", "num_nodes"}),
        id=job_id,
        version=1,
        cluster=cluster.name,
        cluster_id=cluster.id,
        status=JobStatus.PENDING,
        reason=None,
        accelerators=wanted.accelerators,
        attempt=0,
        recoveries=0,
        ranks=0,
        exit_code=None,
        failed_rank=None,
        submitted_at=now(),
        started_at=None,
        ended_at=None,
        managed_by=command.managed_by,
    )
    needs = Needs(
        gpus=fit.gpus_asked(wanted) if program.run else 0,
        runs=bool(program.run),
        prepares=program.prepares,
        sets_up=command.sets_up and program.prepares,
        stops=named.stops,
    )
    private = {"needs": needs, "program": program, "traceparent": telemetry.traceparent()}
    private["cancelled"] = command.cancelled
    await tx.db.execute(sa.insert(jobs), dict(job) | private)
    tx.send(JobEvent.of("submitted", job))
    tx.wake(QUEUE, cluster.id)
    if command.request_id:
        warnings = fit.unheeded(wanted, cluster.machine)
        answer = AnswerRequest.to(
            command, command.request_id, done=True, jobs=[job], warnings=warnings
        )
        tx.send(answer)


def _require_up(cluster: Cluster, sender: str | None) -> None:
    name = cluster.name
    is_another = cluster.managed_by != sender
    if cluster.managed_by and is_another and cluster.wanted is not ClusterStatus.TERMINATED:
        raise Refusal.managed(name, cluster.managed_by)
    if cluster.wanted is ClusterStatus.TERMINATED:
        raise Refusal.no_cluster(name)
    if cluster.wanted is ClusterStatus.STOPPED:
        raise Refusal("conflict", f"Cluster {name} is stopped.", f"Run `skybus start {name}`.")
    if cluster.status is ClusterStatus.INIT:
        detail = f"Cluster {name} is not up: {cluster.reason}."
        raise Refusal("conflict", detail, f"`skybus logs {name} --provision` follows it.")


async def cancel_jobs(tx: Transaction, command: CancelJobs) -> None:
    cluster = await store.cluster_named(tx.db, command.workspace, command.cluster_name)
    await store.lock_queue(tx.db, cluster.id)
    chosen = sa.select(*jobs.c["uid", "id", "status", "owner"]).filter_by(cluster_id=cluster.id)
    if command.ids:
        chosen = chosen.where(jobs.c.id.in_(command.ids))
    else:
        chosen = chosen.where(jobs.c.ended_at.is_(None)).order_by(jobs.c.id.desc())
        if not command.all_users:
            chosen = chosen.filter_by(owner=command.owner).limit(None if command.all else 1)
    rows = (await tx.db.execute(chosen)).all()
    if missing := sorted(set(command.ids) - {row.id for row in rows}):
        raise Refusal.no_job(cluster.name, missing[0])
    for row in rows:
        command.require_right_to(f"Job {row.id}", row.owner)
    uids = [row.uid for row in rows if not row.status.is_final]
    await _mark_cancelled(tx, cluster.id, uids, f"cancelled by {command.owner}")
    if command.request_id:
        waiting = {"request_id": command.request_id, "cluster_id": cluster.id, "job_uids": uids}
        await tx.db.execute(sa.insert(cancels), {**command.ownership(), **waiting})
        warnings = [f"Job {r.id} had already ended: {r.status}." for r in rows if r.status.is_final]
        notes = [Note(time=now(), text="Waiting for the jobs' processes to end")] if uids else []
        tx.send(
            AnswerRequest.to(
                command, command.request_id, done=False, notes=notes, warnings=warnings
            )
        )


async def withdraw_job(tx: Transaction, command: WithdrawJob) -> None:
    await tx.ignore(command.command_id)
    if cluster_id := await tx.db.scalar(sa.select(jobs.c.cluster_id).filter_by(uid=command.uid)):
        await store.lock_queue(tx.db, cluster_id)
        await _mark_cancelled(tx, cluster_id, [command.uid], "its request was cancelled")


async def _mark_cancelled(tx: Transaction, cluster_id: str, uids: list[str], why: str) -> None:
    chosen = jobs.c.uid == sa.any_(sa.literal(uids, sa.ARRAY(sa.Text)))
    await tx.db.execute(
        sa.update(jobs).where(chosen, jobs.c.cancelled.is_(None)), {"cancelled": why}
    )
    tx.wake(QUEUE, cluster_id)


async def note_cluster(tx: Transaction, event: ClusterEvent) -> None:
    if concerned := await store.know_cluster(tx.db, event.data):
        is_on_its_way = event.data.status is ClusterStatus.INIT and not is_ending(event.data)
        # A launch's steps only change the reason that a job shows, so quick ones share a pass.
        can_wait = concerned[0] == MANAGED and is_on_its_way
        tx.wake(*concerned, delay=_STEPS_SECONDS * can_wait)
