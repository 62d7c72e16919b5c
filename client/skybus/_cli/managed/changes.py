"""`jobs cancel` and `jobs retry`."""

import click

from skybus._cli import session
from skybus._cli.completion import pool_names
from skybus._cli.console import console
from skybus._cli.jobs import JOB_ID, numbered
from skybus._requests import Request
from skybus._words import count

DEFAULT_NOTICE_SECONDS = 60
MOST_IDS_SHOWN = 20


@click.command("cancel")
@click.argument("job_ids", metavar="[ID]...", nargs=-1, type=JOB_ID)
@click.option("-n", "--name", help="The unfinished jobs of this name.")
@click.option("-p", "--pool", shell_complete=pool_names, help="The jobs of this pool.")
@click.option("-a", "--all", "all_jobs", is_flag=True, help="All your unfinished jobs.")
@click.option("-u", "--all-users", is_flag=True, help="Everyone's.")
@click.option("--task", help="Only this task of one job: its number or its name.")
@click.option("--graceful", is_flag=True, help="Warn the tasks, and let them checkpoint first.")
@click.option(
    "--graceful-timeout",
    type=click.IntRange(min=0),
    metavar="SECONDS",
    help=f"How long they get (default: {DEFAULT_NOTICE_SECONDS}).",
)
@session.workspace_option
@session.yes_option
@session.async_option
def cancel_command(
    job_ids: tuple[int, ...],
    name: str | None,
    pool: str | None,
    all_jobs: bool,
    all_users: bool,
    task: str | None,
    graceful: bool,
    graceful_timeout: int | None,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Cancel managed jobs. Once this returns the cancel holds, and their clusters go."""
    ways = sum(map(bool, (job_ids, name, pool, all_jobs)))
    if ways > 1 or not (ways or all_users):
        raise click.UsageError("Give job ids, or one of --name, --pool and --all.")
    if task is not None and len(job_ids) != 1 and not name:
        raise click.UsageError("--task needs one job.")
    if graceful_timeout is None:
        graceful_timeout = DEFAULT_NOTICE_SECONDS if graceful else 0
    if job_ids:
        what = f"managed {numbered(job_ids)}"
    elif name or pool:
        what = f"the managed jobs {f'named {name}' if name else f'of pool {pool}'}"
    else:
        what = "everyone's managed jobs" if all_users else "all your managed jobs"
    part = "" if task is None else f"task {task} of "
    client = session.connect(workspace)
    session.confirm(f"Cancel {part}{what}", yes=yes, named=bool(job_ids or name))
    request = session.send(
        lambda: client.jobs.cancel(
            job_ids,
            name=name,
            pool=pool,
            all_jobs=all_jobs or not ways,
            all_users=all_users,
            task=task,
            notice_seconds=graceful_timeout,
            wait=False,
        )
    )
    if no_wait:
        session.print_id(request)
    elif ids := sorted(job.id for job in client.wait(request).managed_jobs):
        listed = count(len(ids), "job") if ids[MOST_IDS_SHOWN:] else numbered(ids)
        notice = f", with {graceful_timeout} seconds to checkpoint" if graceful_timeout else ""
        console.result(f"Cancelling {part}{listed}{notice}.")
    else:
        console.result("No job to cancel.")


@click.command("retry")
@click.argument("job_ids", metavar="ID...", nargs=-1, type=JOB_ID, required=True)
@session.workspace_option
@session.yes_option
@session.async_option
def retry_command(
    job_ids: tuple[int, ...], workspace: str | None, yes: bool, no_wait: bool
) -> None:
    """Run again only the tasks that failed, were cancelled or were skipped. The id stays."""
    client = session.connect(workspace)

    def outcome(request: Request) -> str:
        job = request.managed_job
        again = count(job.tasks.pending, "task")
        follow = session.command_line("jobs", "logs", job.id)
        return f"Job {job.id} runs {again} again. To follow it: {follow}"

    session.write_to_each(
        client,
        [str(job_id) for job_id in dict.fromkeys(job_ids)],
        lambda job_id: client.jobs.retry(int(job_id), wait=False),
        outcome,
        no_wait=no_wait,
    )
