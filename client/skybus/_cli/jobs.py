"""`queue`, `logs` and `cancel`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skybus._cli import cells, exits, session
from skybus._cli.console import console
from skybus._cli.following import outcome, show_logs
from skybus._cli.log_search import Grep, grep_options
from skybus._client import Client
from skybus._logs import LogStream
from skybus._requests import Request
from skybus._resources import Job

if TYPE_CHECKING:
    from skybus._task_logs import TaskLogStream

JOB_ID = click.IntRange(min=1, max=2**31 - 1)
JOB_ID.name = "job id"

log_folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="~/sky_logs",
    show_default=True,
    help="Where --sync-down makes its folders.",
)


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


@click.command("logs")
@session.cluster_argument
@click.argument("job_ids", metavar="[JOB_ID]...", nargs=-1)
@session.follow_option
@session.tail_option
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="One rank's bytes, unmarked.")
@grep_options
@click.option("--status", is_flag=True, help="Only print the job's status and exit with its code.")
@click.option(
    "-s", "--sync-down", "--download", is_flag=True, help="Save a file for each rank, in --dir."
)
@log_folder_option
@click.option("--hook", is_flag=True, help="Show the output of its lifecycle hooks.")
@click.option("--provision", is_flag=True, help="Show how the cluster was brought up.")
@click.option(
    "-w",
    "--worker",
    type=click.IntRange(min=0),
    metavar="N",
    help="With --provision: one node (0 is the head).",
)
@click.option("--workspace", metavar="NAME", help=session.WORKSPACE_HELP)
def logs_command(
    cluster: str,
    job_ids: tuple[str, ...],
    follow: bool,
    tail: int | None,
    rank: int | None,
    grep: Grep | None,
    status: bool,
    sync_down: bool,
    folder: Path,
    hook: bool,
    provision: bool,
    worker: int | None,
    workspace: str | None,
) -> None:
    """Show the output of a job, by default the latest.

    The exit code is the job's: 0 succeeded, 100 failed, 102 not found, 103 cancelled, and with
    --status 101 not finished. With --grep it is 1 if no line has the text.
    """
    if status + sync_down + provision + hook > 1:
        raise click.UsageError("Give only one of --status, --sync-down, --provision and --hook.")
    if hook and (job_ids or rank is not None):
        raise click.UsageError("--hook takes no job id or --rank.")
    if provision and (job_ids or tail or rank is not None):
        raise click.UsageError("--provision takes no job id, --tail or --rank. For a node, use -w.")
    if worker is not None and not provision:
        raise click.UsageError("--worker needs --provision. For a job's output, use --rank.")
    numbers = [JOB_ID(word) for word in job_ids if word != "*"]
    if (len(job_ids) > 1 or "*" in job_ids) and not sync_down:
        raise click.UsageError("Several jobs can only be given with --sync-down.")
    client = session.connect(workspace)
    console.on_interrupt = f"Interrupted. To go back: {session.same_command()}"
    if provision or hook:
        if hook:
            log = client.hook_log(cluster, follow=follow, tail=tail or None)
        else:
            log = client.provision_log(cluster, node=worker, follow=follow)
        for data in log:
            console.output(data)
        return
    if "*" in job_ids:
        jobs = client.queue(cluster, all_users=True)
    else:
        jobs = [client.job(cluster, number) for number in numbers] or [client.job(cluster)]
    if sync_down:
        for job in jobs:
            _download(client, job, folder.expanduser(), tail or None, rank)
    elif grep:
        grep.show(
            client.search_logs(
                cluster, jobs[0].uid, text=grep.text, ignore_case=grep.ignore_case, rank=rank
            )
        )
    elif status:
        console.result(outcome(jobs[0]))
        sys.exit(exits.for_job_status(jobs[0].status))
    else:
        show_logs(client, jobs[0], follow=follow, tail=tail or None, rank=rank)


def _download(client: Client, job: Job, parent: Path, tail: int | None, only: int | None) -> None:
    # The uid tells apart the jobs of clusters that had the same name.
    folder = parent / Path(f"{job.cluster}-{job.id}-{job.uid[:8]}").name
    folder.mkdir(parents=True, exist_ok=True)
    console.waiting(f"Downloading the logs of job {job.id}")
    for rank in range(job.ranks) if only is None else [only]:
        stream = client.logs(job.cluster, job.id, follow=False, tail=tail, rank=rank)
        save_log(with_end_mark(stream), folder / f"rank-{rank}.log")
    if not job.finished:
        console.note(f"Job {job.id} is {job.status}, so its logs are not complete yet.")
    console.result(str(folder))


def with_end_mark(stream: "LogStream | TaskLogStream") -> Iterator[bytes]:
    """A file outlives the warning that its end may be missing."""
    data = b"\n"
    for data in stream:
        yield data
    for gap in (gap for gap in stream.gaps if gap.size is None):
        yield b"\n" * (not data.endswith(b"\n")) + f"[skybus: {gap}]\n".encode()


def save_log(log: Iterable[bytes], path: Path) -> None:
    blocks = iter(log)
    first = next(blocks, b"")  # A log that is refused must leave no file.
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(first)
        file.writelines(blocks)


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
