"""`api` and `run`: the server, and the requests that it carries out."""

import os
import sys

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.following import show_logs
from skybus._cli.glance import Glance
from skybus._cli.login import login_command, logout_command
from skybus._cli.server_log import show_server_log
from skybus._errors import InvalidRequestError
from skybus._local import LocalServer
from skybus._login import STANDALONE, choose_endpoint, chooser
from skybus._requests import Request
from skybus._resources import ServerInfo
from skybus._words import count
from skybus_shared.home import Home
from skybus_shared.versions import RELEASE, rank

SERVICES = (
    *("gateway", "optimizer", "provisioner", "job-controller", "serve-controller"),
    *("load-balancer", "log-aggregator", "billing", "alerts", "init"),
)
SHORT_ID = 8


@click.command("run")
@click.argument(
    "services", nargs=-1, required=True, type=click.Choice(SERVICES), metavar="SERVICE..."
)
def run_command(services: tuple[str, ...]) -> None:
    """Run services against your own Postgres and NATS.

    A SERVICE is gateway, optimizer, provisioner, job-controller, serve-controller, load-balancer,
    log-aggregator, billing or alerts; `init` prepares the database and the streams.
    """
    os.execv(sys.executable, [sys.executable, "-P", "-m", "skybus_standalone", "run", *services])


@click.group("api")
def api_command() -> None:
    """Sign in to a server, or manage your own, and see its requests."""


api_command.add_command(login_command)
api_command.add_command(logout_command)


def _require_standalone() -> None:
    if choose_endpoint():
        raise InvalidRequestError(
            f"This command is for the standalone server, but {chooser()} names another.",
            f"To use the one on this machine, set SKYBUS_ENDPOINT={STANDALONE}.",
        )


@api_command.command("start")
@click.option("--separate", is_flag=True, help="Give each service its own process.")
@click.option("--host", help="Address to listen on (default: 127.0.0.1).")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="Port to listen on.")
@click.option("--foreground", is_flag=True, help="Stay attached; Ctrl-C stops the server.")
@click.option(
    "--shared/--no-shared",
    default=None,
    help="Admit other users, and run no job on this machine. It is remembered.",
)
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this. It is remembered.")
@click.option("--tls-key", metavar="FILE", help="The certificate's key.")
@click.option("--no-tls", is_flag=True, help="Go back to plain HTTP.")
def api_start(
    separate: bool,
    host: str | None,
    port: int | None,
    foreground: bool,
    shared: bool | None,
    tls_cert: str | None,
    tls_key: str | None,
    no_tls: bool,
) -> None:
    """Start the standalone server. Other commands do so too."""
    _require_standalone()
    server = LocalServer(console.progress)
    if (tls_cert is None) != (tls_key is None) or (no_tls and tls_cert):
        raise click.UsageError("Give both --tls-cert and --tls-key, or --no-tls.")
    if tls_cert is not None and tls_key is not None:
        server.set_certificate((tls_cert, tls_key))
    elif no_tls:
        server.set_certificate(None)
    if shared is not None:
        server.set_shared(shared)
    if foreground:
        server.run_in_foreground(separate=separate or None, host=host, port=port)
    server.hand_over_environment()
    console.on_interrupt = "Interrupted. The server may still start; `skybus api stop` stops it."
    gateway = server.locate(separate=separate or None, host=host, port=port)
    console.result(f"The server is running at {gateway.endpoint}")


@api_command.command("stop")
def api_stop() -> None:
    """Stop the standalone server. Clusters and their jobs go on; services' endpoints close."""
    _require_standalone()
    services = Glance(None, "serve-controller", lambda client: client.serve.status()).answer()
    console.waiting("Stopping the server")
    was_running = LocalServer(console.progress).stop()
    console.result("The server is stopped." if was_running else "The server was not running.")
    if services and isinstance(services, list):
        names = ", ".join(service.name for service in services)
        console.warn(
            f"Nothing answers for {names} until `skybus api start`. The replicas go on running."
        )


@api_command.command("info")
@session.output_option
def api_info(output: str) -> None:
    """Show the server's address, version and health, and who you are."""
    client = session.connect(None)
    info = client.info()
    # A newcomer is in no workspace, and must still be able to see who they are.
    health = client.diagnostics.health() if client.workspace in info.workspaces else None
    if output == "json":
        known = {key: value for key, value in vars(info).items() if value is not None}
        console.json(known | {"client_version": RELEASE, "health": health})
        return
    console.result(f"Endpoint:   {info.endpoint}\nVersion:    {info.version}")
    console.result(f"Client:     {RELEASE}")
    if health:
        console.result(f"Services:   {_by_version(health.versions)}")
    if health and health.agents:
        agents = (f"{version} on {count(n, 'node')}" for version, n in health.agents.items())
        console.result(f"Agents:     {', '.join(agents)}")
    console.result(f"User:       {info.user}\nRole:       {info.role}")
    console.result(f"Workspaces: {', '.join(info.workspaces) or 'none'}")
    console.result(f"Token:      {_about_token(info)}")
    if info.pids:
        processes = ", ".join(f"{name} {pid}" for name, pid in info.pids.items())
        console.result(f"Processes:  {processes}\nHome:       {Home.current().root}")
    if health is None:
        console.warn(f"The active workspace, {client.workspace}, is not one of yours.")
        return
    unwell = [f"{name}: {state}" for name, state in health.services.items() if state != "ok"]
    console.result("Health:     " + ("\n            ".join(unwell) or "ok"))
    for warning in health.warnings:
        console.warn(warning)


def _about_token(info: ServerInfo) -> str:
    source = "SKYBUS_TOKEN" if os.environ.get("SKYBUS_TOKEN") else "the saved login"
    origin = f"from {source if choose_endpoint() else 'the home'}"
    until = f", until {cells.clock(info.token_expires_at)}" if info.token_expires_at else ""
    return f"{info.token_id or 'built in'}, {origin}{until}"


def _by_version(services: dict[str, list[str]]) -> str:
    """During an upgrade, a service is under both."""
    found = sorted({version for each in services.values() for version in each}, key=rank)
    lines = (f"{v} ({', '.join(n for n in services if v in services[n])})" for v in found)
    return "\n            ".join(lines) or "none answers"


@api_command.command("token")
def api_token() -> None:
    """Print your bearer token for the REST API."""
    client = session.connect(None)
    if choose_endpoint():
        client.info()  # One that has expired or was revoked would only fail later, elsewhere.
    console.result(client.token())


@api_command.command("status")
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
def api_status(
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


@api_command.command("logs")
@click.argument("request_id", metavar="[REQUEST]", required=False)
@click.option("--server-logs", is_flag=True, help="Show the standalone server's own log.")
@click.option("--follow/--no-follow", default=True, help="Whether to wait for more.")
@click.option(
    "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines from the end (0: all)."
)
@session.workspace_option
def api_logs(
    request_id: str | None, server_logs: bool, follow: bool, tail: int | None, workspace: str | None
) -> None:
    """Follow a request, and then the job that it submitted."""
    if server_logs == (request_id is not None):
        raise click.UsageError("Give a request's id (see `skybus api status -a`) or --server-logs.")
    console.on_interrupt = f"Detached. To go back: {session.same_command()}"
    if request_id is None:
        _require_standalone()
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


@api_command.command("cancel")
@click.argument("request_ids", metavar="[REQUEST]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All your unfinished requests.")
@click.option("-u", "--all-users", is_flag=True, help="Everyone's unfinished requests.")
@session.workspace_option
@session.yes_option
def api_cancel(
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
