"""`jobs logs`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from skybus._cli import exits, session
from skybus._cli.console import console
from skybus._cli.log_files import log_folder_option, save_log, with_end_mark
from skybus._cli.log_search import Grep, grep_options
from skybus._cli.managed import words
from skybus._cli.managed.choosing import choose, job_and_task
from skybus._cli.managed.following import Reading, show_job
from skybus._client import Client
from skybus._errors import NotFoundError
from skybus._managed import ManagedJob, ManagedTask


@click.command("logs")
@job_and_task
@session.follow_option
@session.tail_option
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="One rank's bytes, unmarked.")
@grep_options
@click.option("--controller", is_flag=True, help="Show what the job-controller did, and why.")
@click.option("--status", is_flag=True, help="Only print the status and exit with its code.")
@click.option("-s", "--sync-down", is_flag=True, help="Save each attempt and rank, in --dir.")
@log_folder_option
@click.option("-r", "--refresh", is_flag=True, expose_value=False, hidden=True)
@session.workspace_option
def logs_command(
    target: tuple[str, ...],
    name: str | None,
    follow: bool,
    tail: int | None,
    attempt: int | None,
    rank: int | None,
    grep: Grep | None,
    controller: bool,
    status: bool,
    sync_down: bool,
    folder: Path,
    workspace: str | None,
) -> None:
    """Show a managed job's output through every recovery. The default is your latest.

    TASK is a task's number or its name. The exit code is the job's, or that task's: 0 succeeded,
    100 failed, 102 not found, 103 cancelled, and with --status 101 not finished. With --grep
    it is 1 if no line has the text.
    """
    if status and (controller or sync_down):
        raise click.UsageError("--status does not go with --controller or --sync-down.")
    if controller and (attempt or rank is not None):
        raise click.UsageError("--controller takes no --attempt or --rank.")
    client = session.connect(workspace)
    console.on_interrupt = f"Interrupted. To go back: {session.same_command()}"
    job, named = choose(client, target, name)
    if grep:
        search = client.jobs.search_logs(
            job.id, named, text=grep.text, ignore_case=grep.ignore_case, rank=rank, attempt=attempt
        )
        grep.show(search, of_tasks=job.tasks.total > 1)
    task = None if named is None else client.jobs.history(job.id, named).task
    reading = Reading(follow and not sync_down, tail or None, rank, attempt)
    if attempt and not task and job.tasks.total > 1:
        raise click.UsageError(f"Job {job.id} has several tasks, so --attempt needs a TASK.")
    if status:
        console.result(words.outcome(task or job))
        sys.exit(exits.for_job_status((task or job).status))
    elif sync_down:
        # The uid tells apart the jobs of other workspaces and servers.
        folder = folder.expanduser() / Path(f"managed-{job.id}-{job.uid[:8]}").name
        save_log(client.jobs.journal(job.id, follow=False), folder / "controller.log")
        if not controller:
            _save(client, job, [task] if task else client.jobs.tasks(job.id), reading, folder)
        console.result(str(folder))
    elif controller:
        for data in client.jobs.journal(job.id, follow=follow, tail=reading.tail):
            console.output(data)
    else:
        show_job(client, job, reading, task)


def _save(
    client: Client, job: ManagedJob, tasks: Sequence[ManagedTask], reading: Reading, folder: Path
) -> None:
    saved = 0
    for task in (task for task in tasks if task.attempts):
        console.waiting(f"Downloading the logs of task {task.index}")
        for attempt in client.jobs.history(job.id, task.index).attempts:
            ranks = [rank for rank in range(attempt.ranks) if reading.rank in (None, rank)]
            for rank in ranks if reading.attempt in (None, attempt.number) else ():
                one = replace(reading, attempt=attempt.number, rank=rank)
                path = folder / f"task-{task.index}/attempt-{attempt.number}/rank-{rank}.log"
                save_log(with_end_mark(one.of(client, task)), path)
                saved += 1
    console.waiting("")
    if not saved and (reading.attempt or reading.rank is not None):
        raise NotFoundError(f"Job {job.id} has no such attempt or rank.")
    if not job.finished:
        console.note(f"Job {job.id} is {job.status}, so its logs are not complete yet.")
