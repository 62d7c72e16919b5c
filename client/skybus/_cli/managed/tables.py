"""Managed jobs, tasks, attempts, pools and workers, as tables."""

from collections.abc import Sequence

from skybus._cli import cells
from skybus._cli.console import console
from skybus._cli.managed import words
from skybus._managed import ManagedJob, ManagedTask, Pool, TaskAttempt
from skybus._words import dollars


def show_jobs(
    jobs: Sequence[ManagedJob], *, with_user: bool = False, verbose: bool = False
) -> None:
    header = "ID", "NAME", "USER", "STATUS", "TASKS", "SUBMITTED", "DURATION", "RECOVERIES", "COST"
    more = "INFRA", "RESOURCES", "PRIORITY", "CLUSTER", "SAVED", "DEADLINE", "PARENT", "DETAILS"
    rows = [
        (
            job.id,
            job.name,
            job.owner if with_user or verbose else None,
            job.status,
            words.progress(job.tasks) if job.tasks.total > 1 and not job.next_run_at else None,
            cells.ago(job.submitted_at),
            cells.run_time(job),
            job.recoveries,
            _money(job.cost),
            f"pool {job.pool}" if job.pool else job.machine and cells.infra(job.machine),
            job.resources if verbose else None,
            job.priority if verbose else None,
            job.cluster if verbose else None,
            _money(job.saved) if verbose else None,
            cells.clock(job.deadline) if verbose else None,
            job.parent_id if verbose else None,
            _details(job),
        )
        for job in jobs
    ]
    console.table((*header, *more), rows)


def _details(job: ManagedJob) -> str | None:
    if job.schedule and job.next_run_at:
        return "; ".join(filter(None, (words.next_run(job), job.reason)))
    return job.reason or ("cleaning up" if job.cleaning_up else None)


def show_tasks(
    tasks: Sequence[ManagedTask], *, verbose: bool = False, as_note: bool = False
) -> None:
    header = "TASK", "NAME", "VALUES", "STATUS", "DURATION", "RECOVERIES", "EXIT", "COST", "INFRA"
    rows = [
        (
            task.index,
            task.name,
            words.values(task),
            task.status,
            cells.run_time(task),
            task.recoveries,
            task.exit_code if verbose else None,
            _money(task.cost),
            task.machine and cells.infra(task.machine),
            task.cluster if verbose else None,
            cells.ago(task.checkpoint_at),
            task.reason,
        )
        for task in tasks
    ]
    console.table((*header, "CLUSTER", "CHECKPOINT", "DETAILS"), rows, as_note=as_note)


def show_attempts(attempts: Sequence[TaskAttempt], *, verbose: bool) -> None:
    header = "ATTEMPT", "STARTED", "DURATION", "INFRA", "RESOURCES", "CLUSTER", "OUTCOME", "CAUSE"
    rows = [
        (
            attempt.number,
            cells.clock(attempt.started_at),
            cells.run_time(attempt),
            attempt.machine and cells.infra(attempt.machine),
            attempt.machine and cells.hardware(attempt.machine),
            attempt.cluster if verbose else None,
            attempt.outcome or "under way",
            attempt.cause,
        )
        for attempt in attempts
    ]
    console.table(header, rows)


def show_pools(pools: Sequence[Pool], *, verbose: bool = False) -> None:
    header = "POOL", "USER", "STATUS", "READY", "WORKERS", "RUNNING", "QUEUED", "RESOURCES"
    rows = [
        (
            pool.name,
            pool.owner if verbose else None,
            pool.status,
            pool.ready_workers,
            "-".join(map(str, sorted({pool.scaling.min_workers, pool.scaling.max_workers}))),
            pool.running,
            pool.queued,
            pool.resources,
            f"{pool.hourly_price:.2f}" if pool.hourly_price else None,
            pool.revision if verbose else None,
            cells.ago(pool.created_at),
            pool.reason,
        )
        for pool in pools
    ]
    console.table((*header, "$/HOUR", "REVISION", "CREATED", "DETAILS"), rows)


def show_workers(pools: Sequence[Pool], *, limit: int | None) -> None:
    """At most `limit` of each pool."""
    header = "POOL", "WORKER", "STATUS", "REVISION", "INFRA", "RESOURCES", "CLUSTER", "LAUNCHED"
    rows = [
        (
            pool.name,
            worker.number,
            worker.status,
            worker.revision,
            worker.machine and cells.infra(worker.machine),
            worker.machine and cells.hardware(worker.machine),
            worker.cluster,
            cells.ago(worker.created_at),
            worker.reason,
        )
        for pool in pools
        for worker in pool.workers[:limit]
    ]
    console.table((*header, "DETAILS"), rows)


def _money(amount: float | None) -> str | None:
    return dollars(amount) if amount else None
