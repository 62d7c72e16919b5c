"""`jobs launch`."""

import os
from typing import Any

import click

from skybus._cli import session
from skybus._cli.completion import pool_names
from skybus._cli.console import console
from skybus._cli.managed.following import Reading, show_job
from skybus._cli.submit import TakesACommand, agrees_to_pay
from skybus._cli.task_flags import PATH, task_from, task_options


@click.command("launch", cls=TakesACommand)
@click.argument("entry_point", metavar="TASK_FILE | COMMAND...", nargs=-1, type=PATH)
@click.option("-d", "--detach-run", is_flag=True, help="Return once the job is stored.")
@click.option("-p", "--pool", shell_complete=pool_names, help="Run on this pool's workers.")
@click.option("--num-jobs", type=click.IntRange(1), metavar="N", help="Run N copies, as one job.")
@click.option("--max-parallel", metavar="N", help="The most tasks that run at once.")
@click.option("--job-recovery", help="EAGER_NEXT_REGION (default), FAILOVER or NONE.")
@click.option("--deadline", metavar="WHEN", help="Finish within 12h, say, or by an ISO 8601 time.")
@click.option("--estimated-duration", metavar="TIME", help="How long it runs if not interrupted.")
@click.option("--schedule", metavar="CRON", help="Run at these times: '0 3 * * *', or @daily.")
@click.option("--time-zone", metavar="NAME", help="The schedule's (default: UTC).")
@click.option("--job-group", metavar="ID|NAME", help="A running group, whose end cancels it.")
@click.option("--no-job-group", is_flag=True, help="Inside a group's task: do not join the group.")
@click.option("--dryrun", is_flag=True, help="Show the plan, and launch nothing.")
@task_options
@session.workspace_option
@session.yes_option
@session.async_option
def launch_command(
    entry_point: tuple[str, ...],
    detach_run: bool,
    pool: str | None,
    num_jobs: int | None,
    job_group: str | None,
    no_job_group: bool,
    dryrun: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
    **flags: Any,
) -> None:
    """Run a task, a pipeline, a graph, a group or a sweep, and follow it.

    Put `--` before a command that has flags of its own, or quote it. Ctrl-C leaves the job running.
    """
    if not entry_point:
        raise click.UsageError("Give a task file, or a command to run.")
    if job_group and no_job_group:
        raise click.UsageError("Give --job-group or --no-job-group, not both.")
    task = task_from(entry_point, flags)
    client = session.connect(workspace)
    if dryrun:
        from skybus._cli.plans import finish

        plan = client.jobs.plan(task, pool=pool, num_jobs=num_jobs)
        if plan.tasks:
            finish(plan, "table")
        else:
            console.result(f"It would run on the workers of pool {pool}, and launch nothing.")
        return
    may_pay = bool(yes or pool) or agrees_to_pay(
        lambda asking: asking.jobs.plan(task, num_jobs=num_jobs), workspace
    )
    group = None if no_job_group else _group(job_group)
    request = session.send(
        lambda: client.jobs.launch(
            task, pool=pool, num_jobs=num_jobs, job_group=group, free_only=not may_pay, wait=False
        )
    )
    if no_wait:
        session.print_id(request)
        return
    job = client.wait(request).managed_job
    if job.status == "SCHEDULED":
        show_job(client, job, Reading())
    elif detach_run:
        console.result(f"Managed job {job.id} submitted.")
        console.note(f"To follow it: {session.command_line('jobs', 'logs', job.id)}")
    else:
        console.note(f"Managed job {job.id} submitted.")
        show_job(client, job, Reading())


def _group(named: str | None) -> int | str | None:
    if named is None and os.environ.get("SKYBUS_JOBGROUP_NAME"):
        named = os.environ.get("SKYBUS_MANAGED_JOB_ID")
    return int(named) if named and named.isdecimal() else named
