"""`api status`, `api logs` and `api cancel`."""

import sys

import click

from skybus._cli import cells, session
from skybus._cli.api.server import require_standalone
from skybus._cli.api.server_log import show_server_log
from skybus._cli.console import console
from skybus._cli.following import show_logs
from skybus._requests import Request
from skybus_shared.home import Home

SHORT_ID = 8


@click.command("status")
@click.argument("request_ids", metavar="[REQUEST]...", nargs=-1)
@click.option("-a", "--all-status", is_flag=True, help="Include finished requests.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(min=1),
    default=50,
    metavar="N",
    help="At most N (default: 50).",
)
@session.all_users_option
@session.verbose_option
@session.output_option
@session.workspace_option
def status_command(
    request_ids: tuple[str, ...],
    all_status: bool,
    limit: int,
    all_users: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List unfinished requests, newest first."""
    client = session.connect(workspace)
    requests = [client.request(request_id) for request_id in request_ids]
    if not request_ids:
        requests = client.requests(unfinished=not all_status, all_users=all_users, limit=limit)
    if output == "json":
        console.json(requests)
    elif not requests:
        console.result("No requests." if all_status else "No unfinished requests; -a lists all.")
    else:
        rows = [
            (
                request.id if verbose else request.id[:SHORT_ID],
                request.kind,
                request.cluster_name,
                request.owner if all_users or verbose else None,
                request.status,
                cells.ago(request.created_at),
                request.trace_id if verbose else None,
                request.error["detail"] if request.error else request.reason,
            )
            for request in requests
        ]
        header = "ID", "KIND", "CLUSTER", "USER", "STATUS", "CREATED", "TRACE", "DETAILS"
        console.table(header, rows)


@click.command("logs")
@click.argument("request_id", metavar="[REQUEST]", required=False)
@click.option("--server-logs", is_flag=True, help="Show the standalone server's own log.")
@session.follow_option
@session.tail_option
@session.workspace_option
def logs_command(
    request_id: str | None, server_logs: bool, follow: bool, tail: int | None, workspace: str | None
) -> None:
    """Follow a request, and then the job that it submitted."""
    if server_logs == (request_id is not None):
        raise click.UsageError("Give a request's id (see `skybus api status -a`) or --server-logs.")
    console.on_interrupt = f"Detached. To go back: {session.same_command()}"
    if request_id is None:
        require_standalone()
        show_server_log(Home.current().server_log, follow=follow, tail=tail or None)
        return
    client = session.connect(workspace)
    request = client.request(request_id)
    if follow or request.finished:
        request = client.wait(request)
    else:
        for warning in request.warnings:
            console.warn(warning)
        for step in request.progress:
            console.note(step["text"])
    if request.kind in ("launch", "exec") and request.jobs:
        show_logs(client, request.job, follow=follow, tail=tail or None)
    if request.kind in ("jobs_launch", "jobs_retry") and request.managed_jobs:
        from skybus._cli.managed.following import Reading, show_job

        show_job(client, client.jobs.get(request.managed_job.id), Reading(follow, tail or None))
    console.result(_state(request))


@click.command("cancel")
@click.argument("request_ids", metavar="[REQUEST]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All your unfinished requests.")
@click.option("-u", "--all-users", is_flag=True, help="Everyone's unfinished requests.")
@session.workspace_option
@session.yes_option
def cancel_command(
    request_ids: tuple[str, ...],
    everything: bool,
    all_users: bool,
    workspace: str | None,
    yes: bool,
) -> None:
    """Take back requests that have not finished."""
    if bool(request_ids) == (everything or all_users):
        raise click.UsageError("Give request ids or --all, but not both.")
    client = session.connect(workspace)
    if not request_ids:
        unfinished = client.requests(unfinished=True, all_users=all_users, limit=None)
        if not unfinished:
            console.result("No unfinished requests.")
            return
        listed = ", ".join(f"the {each.title}" for each in unfinished)
        session.confirm(f"Cancel {listed}", yes=yes, named=False)
        request_ids = tuple(request.id for request in unfinished)

    def cancel(request_id: str) -> None:
        request = client.cancel_request(request_id)
        for warning in request.warnings:
            console.warn(warning)
        console.result(_state(request))

    sys.exit(session.attempt_each(request_ids, cancel))


def _state(request: Request) -> str:
    about = " ".join(filter(None, (request.kind, request.cluster_name)))
    state = f"Request {request.id[:SHORT_ID]} ({about})"
    return f"{state}: {request.status}" + (f". {request.reason}" if request.reason else "")
