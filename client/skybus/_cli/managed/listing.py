"""`jobs queue`."""

from collections.abc import Sequence
from typing import Any

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._cli.jobs import JOB_ID
from skybus._cli.managed import tables, words
from skybus._cli.times import when
from skybus._client import Client
from skybus._managed import FAILURES, UNFINISHED
from skybus._resources import When

DEFAULT_LIMIT = 50
STATUSES = (*UNFINISHED, "SUCCEEDED", "CANCELLED", *FAILURES)


def statuses(text: str) -> list[str]:
    """A click type."""
    named = [word.strip().upper() for word in text.split(",")]
    if unknown := [word for word in named if word not in STATUSES]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(STATUSES)}.")
    return named


@click.command("queue")
@click.argument("job_id", metavar="[ID]", required=False, type=JOB_ID)
@click.argument("task", metavar="[TASK]", required=False)
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(min=1),
    default=DEFAULT_LIMIT,
    metavar="N",
    help=f"At most N (default: {DEFAULT_LIMIT}).",
)
@click.option("-a", "--all", "everything", is_flag=True, help="With no limit.")
@click.option("--skip-finished", is_flag=True, help="Only those that have not ended.")
@click.option(
    "-s", "--status", type=statuses, multiple=True, metavar="A,B", help="Only these statuses."
)
@click.option("-n", "--name", help="Only jobs of this name.")
@click.option("-p", "--pool", help="Only this pool's.")
@click.option("--infra", help="Only those in CLOUD[/REGION[/ZONE]].")
@click.option("--since", type=when, metavar="WHEN", help="Submitted in the last 12h, say.")
@click.option("--after", type=when, metavar="WHEN", help="The same, as for a date: 2030-01-31.")
@click.option("--before", type=when, metavar="WHEN", help="Submitted before this.")
@click.option("-r", "--refresh", is_flag=True, expose_value=False, help="The list is always live.")
@session.all_users_option
@session.verbose_option
@session.output_option
@session.workspace_option
def queue_command(
    job_id: int | None,
    task: str | None,
    limit: int,
    everything: bool,
    skip_finished: bool,
    status: tuple[list[str], ...],
    since: When | None,
    after: When | None,
    before: When | None,
    all_users: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
    **filters: Any,
) -> None:
    """List managed jobs, newest first; or a job's tasks; or a task's attempts.

    TASK is a task's number or its name.
    """
    if since is not None and after is not None:
        raise click.UsageError("Give --since or --after, not both.")
    filters |= {"submitted_after": after if since is None else since, "submitted_before": before}
    if job_id and any(filters.values()):
        raise click.UsageError("A job's tasks can be chosen only by --status or --skip-finished.")
    wanted, most = [word for given in status for word in given], None if everything else limit
    client = session.connect(workspace)
    if job_id and task is not None:
        _show_task(client, job_id, task, verbose, output)
    elif job_id:
        _show_tasks(client, job_id, wanted or UNFINISHED * skip_finished, most, verbose, output)
    else:
        jobs = client.jobs.queue(
            all_users=all_users,
            skip_finished=skip_finished,
            statuses=wanted,
            limit=most and most + 1,
            **filters,
        )
        if output == "json":
            console.json(jobs[:most])
        elif jobs:
            tables.show_jobs(jobs[:most], with_user=all_users, verbose=verbose)
        elif wanted or skip_finished or any(filters.values()):
            console.result("No managed jobs match.")
        else:
            console.result("No managed jobs. To start one: skybus jobs launch TASK_FILE")
        _tell_of_more(jobs, most)


def _show_tasks(
    client: Client, job_id: int, wanted: Sequence[str], most: int | None, verbose: bool, output: str
) -> None:
    tasks = client.jobs.tasks(job_id, statuses=wanted, limit=most and most + 1)
    if output == "json":
        console.json(tasks[:most])
    else:
        job = client.jobs.get(job_id)
        console.result(words.outcome(job))
        if tasks:
            tables.show_tasks(tasks[:most], verbose=verbose)
        if job.tasks.total == 1 and tasks and tasks[0].attempts:
            console.result("")
            tables.show_attempts(client.jobs.history(job_id).attempts, verbose=verbose)
    _tell_of_more(tasks, most)


def _show_task(client: Client, job_id: int, task: str, verbose: bool, output: str) -> None:
    history = client.jobs.history(job_id, task)
    if output == "json":
        console.json(history.attempts)
        return
    console.result(words.outcome(history.task))
    if history.task.matrix:
        console.result(words.values(history.task))
    if history.attempts:
        tables.show_attempts(history.attempts, verbose=verbose)


def _tell_of_more(found: Sequence[object], most: int | None) -> None:
    if most and len(found) > most:
        console.note(f"There are more than these {most}. -a lists all, and -l N lists N.")
