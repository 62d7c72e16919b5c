"""`logs`."""

import sys
from pathlib import Path

import click

from skybus._cli import exits, session
from skybus._cli.console import console
from skybus._cli.following import outcome, show_logs
from skybus._cli.jobs import JOB_ID
from skybus._cli.log_files import log_folder_option, save_log, with_end_mark
from skybus._cli.log_search import Grep, grep_options
from skybus._client import Client
from skybus._resources import Job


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
