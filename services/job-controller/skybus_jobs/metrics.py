"""Prometheus metrics of jobs and pools. A managed job counts once for each of its tasks."""

from collections import Counter as Tally
from datetime import datetime
from functools import partial
from itertools import product
from typing import get_args

import sqlalchemy as sa
from prometheus_client import Counter, Gauge, Histogram

from skybus_jobs.managed.records import JobRecord, TaskRecord, Turn
from skybus_jobs.tables import pools
from skybus_shared.contracts.jobs import Job, JobStatus
from skybus_shared.contracts.managed import AttemptOutcome, ManagedStatus
from skybus_shared.contracts.pools import Pool
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.named_series import Labels, show_only, with_names
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_STATUSES: dict[str, list[JobStatus] | list[ManagedStatus]] = {
    "cluster": list(JobStatus),
    "managed": list(ManagedStatus),
    "pool": list(ManagedStatus),
}
_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 60, 180, 600, 1800, 3600, 10_800, 28_800, 86_400, 604_800)

_OPEN = Gauge("skybus_jobs", "Jobs that have not ended.", ["kind", "status"])
_LONGEST_WAIT = Gauge(
    "skybus_job_longest_wait_seconds", "Of the jobs that have yet to start.", ["kind"]
)
_ENDED = Counter("skybus_jobs_ended", "Jobs that have ended.", ["kind", "status"])
_WAIT = Histogram(
    "skybus_job_wait_seconds", "From submission to the first start.", ["kind"], buckets=_SECONDS
)
_RUN = Histogram(
    "skybus_job_run_seconds", "From the first start to the end.", ["kind"], buckets=_SECONDS
)
_RECOVERIES = Counter("skybus_job_recoveries", "Times that a task was started again.", ["kind"])
_ATTEMPTS = Counter("skybus_job_attempts", "Attempts of tasks, by how each ended.", ["outcome"])
_WORKERS = Gauge("skybus_pool_workers", "Workers of a pool.", ["workspace", "pool", "status"])
_SEATS = Gauge("skybus_pool_tasks", "Tasks in a pool.", ["workspace", "pool", "state"])

# A replica is a job too, but is not meant to end. Both halves read only unfinished rows.
# A task that waits for others of its own job lacks nothing, however long they run.
_UNFINISHED = sa.text("""
    SELECT 'cluster' AS kind, status, count(*) AS count,
        extract(epoch FROM now() - min(submitted_at) FILTER (WHERE started_at IS NULL)) AS waited
    FROM jobs WHERE ended_at IS NULL AND managed_by IS NULL GROUP BY status
    UNION ALL
    SELECT CASE WHEN pool_uid IS NULL THEN 'managed' ELSE 'pool' END, tasks.status, count(*),
        extract(epoch FROM now() - min(begun_at)
            FILTER (WHERE tasks.started_at IS NULL AND stage <> 'WAITING'))
    FROM managed_jobs JOIN tasks ON job_uid = managed_jobs.uid
    WHERE managed_jobs.ended_at IS NULL AND tasks.ended_at IS NULL GROUP BY 1, 2
""")
_POOLS = sa.select(pools.c.published).where(~pools.c.ended).order_by(*pools.c["workspace", "name"])


def serve(service: Service, config: LiveFile[Config]) -> None:
    # Prometheus sees no increase in a series that first appears with a count.
    for kind, statuses in _STATUSES.items():
        for status in (each for each in statuses if each.is_final):
            _ENDED.labels(kind, status)
    for metric, kind in product((_WAIT, _RUN, _RECOVERIES), _STATUSES):
        metric.labels(kind)
    for outcome in get_args(AttemptOutcome):
        _ATTEMPTS.labels(outcome)
    service.before_scrape(partial(_read_gauges, service, config))


def note_job(tx: Transaction, before: Job, job: Job) -> None:
    if job.managed_by is None:
        _note(tx, "cluster", job.submitted_at, before, job)


def note_task(tx: Transaction, job: JobRecord, before: TaskRecord, turn: Turn) -> None:
    kind = "pool" if job.pool_uid else "managed"
    _note(tx, kind, job.begun_at, before, turn.task)
    if (recoveries := turn.task.recoveries - before.recoveries) > 0:
        tx.after_commit.append(partial(_RECOVERIES.labels(kind).inc, recoveries))
    if turn.ended and turn.ended.outcome:
        tx.after_commit.append(_ATTEMPTS.labels(turn.ended.outcome).inc)


def _note(
    tx: Transaction, kind: str, since: datetime, before: Job | TaskRecord, job: Job | TaskRecord
) -> None:
    """`since` is its submission, or its last retry."""

    def observe(histogram: Histogram, start: datetime, end: datetime) -> None:
        seconds = max((end - start).total_seconds(), 0)
        tx.after_commit.append(partial(histogram.labels(kind).observe, seconds))

    if job.started_at and not before.started_at:
        observe(_WAIT, since, job.started_at)
    if job.ended_at and not before.ended_at:
        tx.after_commit.append(_ENDED.labels(kind, job.status).inc)
        if job.started_at:
            observe(_RUN, max(job.started_at, since), job.ended_at)


async def _read_gauges(service: Service, config: LiveFile[Config]) -> None:
    async with service.connection() as db:
        rows = (await db.execute(_UNFINISHED)).all()
        live: list[Pool] = list(await db.scalars(_POOLS))
    counts: dict[Labels, float] = {
        (kind, status): 0
        for kind, statuses in _STATUSES.items()
        for status in statuses
        if not status.is_final and status is not ManagedStatus.SCHEDULED
    }
    show_only(_OPEN, counts | {(kind, status): count for kind, status, count, _ in rows})
    for kind in _STATUSES:
        waits = (float(row.waited or 0) for row in rows if row.kind == kind)
        _LONGEST_WAIT.labels(kind).set(max(waits, default=0))
    workers, seats = Tally[Labels](), Tally[Labels]()
    for name, pool in with_names(live, lambda p: p.name, config.last_good().metrics.max_named):
        workers[pool.workspace, name, "READY"] += 0
        workers.update((pool.workspace, name, worker.status) for worker in pool.workers)
        seats[pool.workspace, name, "running"] += pool.running
        seats[pool.workspace, name, "queued"] += pool.queued
    show_only(_WORKERS, workers)
    show_only(_SEATS, seats)
