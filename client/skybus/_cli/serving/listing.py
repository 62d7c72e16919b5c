"""`serve status`."""

import click

from skybus._cli import session
from skybus._cli.completion import service_names
from skybus._cli.console import console
from skybus._cli.serving import tables
from skybus._errors import ConflictError
from skybus._services import Service

REPLICAS_SHOWN = 10


@click.command("status")
@click.argument("names", metavar="[SERVICE]...", nargs=-1, shell_complete=service_names)
@click.option("--endpoint", is_flag=True, help="Print only the URL of one service.")
@click.option("-a", "--all", "everything", is_flag=True, help="List every replica.")
@session.verbose_option
@session.output_option
@session.workspace_option
def status_command(
    names: tuple[str, ...],
    endpoint: bool,
    everything: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List services and their replicas. A name may be a glob."""
    if endpoint and (len(names) != 1 or session.is_glob(names[0])):
        raise click.UsageError("--endpoint needs exactly one service, by its name.")
    client = session.connect(workspace)
    if endpoint:
        (console.json if output == "json" else console.result)(_url(client.serve.get(names[0])))
        return
    services = client.serve.status()
    if names:
        chosen = session.matching(names, [each.name for each in services], "service")
        services = [each for each in services if each.name in chosen]
    if output == "json":
        console.json(services)
    elif services:
        _show(services, verbose=verbose, limit=None if everything else REPLICAS_SHOWN)
    elif not names:
        console.result("No services. To make one: skybus serve up -n NAME TASK_FILE")


def _show(services: list[Service], *, verbose: bool, limit: int | None) -> None:
    tables.show_services(services, verbose=verbose)
    if any(service.replicas for service in services):
        console.result("")
        tables.show_replicas(services, verbose=verbose, limit=limit)
    if limit and any(service.replicas[limit:] for service in services):
        console.note("There are more replicas. -a lists all.")


def _url(service: Service) -> str:
    if service.endpoint is None:
        state = f"Service {service.name} is {service.status}, and has no endpoint"
        reason = service.reason or "the load balancer is not listening for it"
        raise ConflictError(f"{state}: {reason.rstrip('.')}.")
    return service.endpoint
