"""`serve scale` and `serve down`."""

import click

from skybus._cli import fleets, session
from skybus._cli.completion import service_names
from skybus._cli.console import console
from skybus._cli.serving.paying import agrees_to_scale
from skybus._requests import Request
from skybus._words import count_between

_COUNT = click.IntRange(min=0)


@click.command("scale")
@click.argument("service", shell_complete=service_names)
@click.argument("size", metavar="[N]", required=False, type=_COUNT)
@click.option("--replicas", type=_COUNT, metavar="N", help="A fixed size, as a flag.")
@click.option("--min", "fewest", type=_COUNT, metavar="N", help="The fewest that it scales to.")
@click.option("--max", "most", type=_COUNT, metavar="N", help="The most that it scales to.")
@session.workspace_option
@session.yes_option
@session.async_option
def scale_command(
    service: str,
    size: int | None,
    replicas: int | None,
    fewest: int | None,
    most: int | None,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Give a service N replicas, or new limits to scale between."""
    fixed = [number for number in (size, replicas) if number is not None]
    limits = [number for number in (fewest, most) if number is not None]
    if len(fixed) + bool(limits) != 1:
        raise click.UsageError("Give one number of replicas, or else --min, --max or both.")
    if limits != sorted(limits):
        raise click.UsageError("--max is less than --min.")
    if fixed:
        fewest = most = fixed[0]
    client = session.connect(workspace)
    may_pay = yes or agrees_to_scale(workspace, service, fewest, most)
    request = session.send(
        lambda: client.serve.scale(
            service, min_replicas=fewest, max_replicas=most, free_only=not may_pay, wait=False
        )
    )
    if no_wait:
        session.print_id(request)
    elif scaled := client.wait(request).service:
        span = count_between(scaled.scaling.min_replicas, scaled.scaling.max_replicas, "replica")
        console.result(f"Service {service} is to have {span}.")
        console.note(f"To watch it: {session.command_line('serve', 'status', service)}")


@click.command("down")
@click.argument("names", metavar="[SERVICE]...", nargs=-1, shell_complete=service_names)
@click.option("-a", "--all", "everything", is_flag=True, help="All your services.")
@click.option(
    "--replica-id",
    "replica",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only this replica, which is then replaced.",
)
@click.option("-p", "--purge", is_flag=True, help="Forget machines that cannot be terminated.")
@session.workspace_option
@session.yes_option
@session.async_option
def down_command(
    names: tuple[str, ...],
    everything: bool,
    replica: int | None,
    purge: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Close services' endpoints and terminate their replicas. A name may be a glob."""
    if everything == bool(names):
        raise click.UsageError("Name services, or give --all.")
    if replica and (len(names) != 1 or session.is_glob(names[0])):
        raise click.UsageError("--replica-id needs exactly one service, by its name.")
    client = session.connect(workspace)
    question, outcome = "Close {} and terminate the replicas there", "Service {} is gone."
    if replica:
        question = f"Terminate replica {replica} of {{}}"
        outcome = f"Replica {replica} of service {{}} is gone."

    def down(name: str) -> Request:
        if replica:
            return client.serve.down_replica(name, replica, purge=purge, wait=False)
        return client.serve.down(name, purge=purge, wait=False)

    chosen = fleets.choose_to_end(
        client, names, client.serve.status, noun="service", question=question, yes=yes
    )
    fleets.end_each(client, chosen, down, outcome, no_wait=no_wait)
