"""`queue` and `cancel`."""

from collections.abc import Sequence

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._requests import Request

JOB_ID = click.IntRange(min=1, max=2**31 - 1)
JOB_ID.name = "job id"


@click.command("queue")
@session.clusters_argument
@click.option("-s", "--skip-finished", is_flag=True, help="Only pending and running jobs.")
@session.all_users_option
@session.verbose_option
@session.output_option
@session.workspace_option
def queue_command(
    names: tuple[str, ...],
    skip_finished: bool,
    all_users: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List the jobs of some clusters, or of all."""
    client = session.connect(workspace)
    if names:
        clusters = session.expand(client, names, all_users=all_users)
    else:
        clusters = session.own_clusters(client, all_users=all_users)
    jobs = [
        job
        for name in clusters
        for job in client.queue(name, all_users=all_users, skip_finished=skip_finished)
    ]
    if output == "json":
        console.json(jobs)
    elif not jobs:
        console.result("No unfinished jobs." if skip_finished else "No jobs.")
    else:
        header = "CLUSTER", "ID", "NAME", "USER", "STATUS", "SUBMITTED", "DURATION", "RESOURCES"
        rows = [
            (
                None if list(names) == [job.cluster] else job.cluster,
                job.id,
                job.name,
                job.owner if all_users or verbose else None,
                job.status,
                cells.ago(job.submitted_at),
                cells.run_time(job),
                f"{job.num_nodes}x({', '.join(cells.gpus(job.accelerators)) or 'CPU'})",
                job.priority if verbose else None,
                job.exit_code if verbose else None,
                job.reason,
            )
            for job in jobs
        ]
        console.table((*header, "PRIORITY", "EXIT", "DETAILS"), rows)


@click.command("cancel")
@session.cluster_argument
@click.argument("job_ids", metavar="[JOB_ID]...", nargs=-1, type=JOB_ID)
@click.option("-a", "--all", "all_jobs", is_flag=True, help="All your unfinished jobs.")
@click.option("-u", "--all-users", is_flag=True, help="Everyone's unfinished jobs.")
@session.workspace_option
@session.yes_option
@session.async_option
def cancel_command(
    cluster: str,
    job_ids: tuple[int, ...],
    all_jobs: bool,
    all_users: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Cancel jobs, by default your latest unfinished one."""
    if job_ids and (all_jobs or all_users):
        raise click.UsageError("Give job ids, or --all or --all-users, not both.")
    client = session.connect(workspace)
    if not (names := session.expand(client, [cluster], all_users=all_users)):
        return
    if job_ids:
        what = numbered(job_ids)
    elif all_jobs or all_users:
        what = "everyone's jobs" if all_users else "all your jobs"
    else:
        what = "your latest unfinished job"
    named = bool(job_ids) and not session.is_glob(cluster)
    session.confirm(f"Cancel {what} on {', '.join(names)}", yes=yes, named=named)

    def write(name: str) -> Request:
        ids = job_ids or None
        return client.cancel(name, ids, all_jobs=all_jobs, all_users=all_users, wait=False)

    session.write_to_each(client, names, write, _cancelled, no_wait=no_wait)


def _cancelled(request: Request) -> str:
    ids = sorted(job.id for job in request.jobs if job.status == "CANCELLED")
    lines = [f"Cancelled {numbered(ids)} on {request.cluster_name}."] if ids else []
    lines += [
        f"Job {job.id} had already ended: {job.status}."
        for job in request.jobs
        if job.id not in ids
    ]
    return "\n".join(lines) or f"No job to cancel on {request.cluster_name}."


def numbered(ids: Sequence[int]) -> str:
    return f"{'job' if len(ids) == 1 else 'jobs'} {', '.join(map(str, ids))}"
