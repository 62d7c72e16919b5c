"""Shows a job's output and its outcome."""

import sys
from typing import NoReturn

from skybus._cli import exits
from skybus._cli.console import STATUS_COLORS, console
from skybus._cli.session import command_line
from skybus._client import Client
from skybus._errors import UnavailableError
from skybus._resources import Job
from skybus._words import duration


def show_logs(
    client: Client,
    job: Job,
    *,
    follow: bool = True,
    tail: int | None = None,
    rank: int | None = None,
) -> NoReturn:
    """Exits with the job's code."""
    come_back = command_line("logs", job.cluster, job.id)
    console.on_interrupt = (
        f"Detached. Job {job.id} goes on.\n  To follow it: {come_back}\n"
        f"  To cancel it: {command_line('cancel', job.cluster, job.id)}"
    )
    stream = client.logs(job.cluster, job.id, follow=follow, tail=tail, rank=rank)
    try:
        for data in stream:
            console.output(data)
    except UnavailableError as error:
        error.hint = f"Job {job.id} goes on. To follow it: {come_back}"
        raise
    job = stream.job
    console.waiting("")
    console.note(outcome(job), STATUS_COLORS.get(job.status))
    sys.exit(exits.for_job_status(job.status) if follow or job.finished else 0)


def outcome(job: Job) -> str:
    summary = f"Job {job.id} on {job.cluster}: {job.status}"
    if job.started_at and job.ended_at and (job.ended_at - job.started_at).total_seconds() >= 1:
        summary += f" after {duration((job.ended_at - job.started_at).total_seconds())}"
    if job.reason:
        summary += f". {job.reason[0].upper()}{job.reason[1:]}"
    if job.failed_rank is not None and job.ranks > 1:
        logs = command_line("logs", job.cluster, job.id, "--rank", job.failed_rank)
        summary += f"\nTo see rank {job.failed_rank} alone: {logs}"
    return summary
