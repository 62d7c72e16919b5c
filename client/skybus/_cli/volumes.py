"""`volumes`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from skybus._cli import cells, fleets, session
from skybus._cli.completion import volume_names
from skybus._cli.console import console
from skybus._cli.task_flags import PATH
from skybus._volumes import Volume, VolumePlan
from skybus._words import dollars

_HOURS_IN_A_MONTH = 730
_USERS_SHOWN = 3


@click.group("volumes")
def volumes_command() -> None:
    """Disks and folders that outlast clusters."""


@volumes_command.command("apply")
@click.argument("file", metavar="[VOLUME_FILE]", required=False, type=PATH)
@click.option("-n", "--name", help="The name that tasks mount it by.")
@click.option("--infra", metavar="CLOUD[/REGION[/ZONE]]", help="Where it is to be.")
@click.option("--type", help="Such as k8s-pvc or aws-ebs. Default: the usual one of its infra.")
@click.option("--size", metavar="SIZE", help="Gigabytes, or with a unit, as 2Ti.")
@click.option(
    "--use-existing/--no-use-existing",
    default=None,
    help="Adopt the claim or disk of that name. Skybus never destroys it.",
)
@click.option("--dryrun", is_flag=True, help="Show its place and price, and make nothing.")
@session.output_option
@session.workspace_option
@session.yes_option
@session.async_option
def apply_command(
    file: str | None,
    dryrun: bool,
    output: str,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
    **settings: Any,
) -> None:
    """Make a volume from a file, from flags, or both. Applying it again changes nothing."""
    if not (file or settings["name"]):
        raise click.UsageError("Give a volume's file, or --name with --infra or --type.")
    client = session.connect(workspace)
    plan = client.volumes.plan(file, **settings)
    if dryrun:
        if output == "json":
            console.json(plan)
        else:
            verb = "exists" if plan.exists else "would be"
            console.result(f"Volume {plan.name} {verb} {_described(plan)}.")
        return
    if plan.adds_cost:
        console.note(f"Volume {plan.name} will be {_described(plan)}.")
        session.confirm(f"Make it, for {_price(plan)}", yes=yes, named=False)
    apply = partial(client.volumes.apply, free_only=not plan.adds_cost, wait=False)
    request = session.send(lambda: apply(file, **settings))
    if no_wait:
        session.print_id(request)
        return
    client.wait(request)
    volume = client.volumes.get(plan.name)
    if output == "json":
        console.json(volume)
        return
    state = "exists already" if plan.exists else "is ready"
    console.result(f"Volume {volume.name} {state}, on {cells.infra(volume)}.")
    console.note(f"To mount it, put this in a task: volumes: {{/data: {volume.name}}}")


def _described(plan: VolumePlan) -> str:
    size = f", {plan.size} GB" if plan.size else ""
    price = f", and billed until it is deleted, at {_price(plan)}" if plan.adds_cost else ""
    return f"on {cells.infra(plan)} ({plan.type}{size}){price}"


def _price(plan: VolumePlan) -> str:
    if plan.hourly_price is None:
        return "a price that Skybus does not know"
    return f"about {dollars(round(plan.hourly_price * _HOURS_IN_A_MONTH, 2))} a month"


@volumes_command.command("ls")
@click.argument("names", metavar="[VOLUME]...", nargs=-1, shell_complete=volume_names)
@click.option("-r", "--refresh", is_flag=True, expose_value=False, hidden=True)
@session.verbose_option
@session.output_option
@session.workspace_option
def ls_command(names: tuple[str, ...], verbose: bool, output: str, workspace: str | None) -> None:
    """List the workspace's volumes, and who uses them. A name may be a glob."""
    volumes = session.connect(workspace).volumes.list()
    if names:
        chosen = session.matching(names, [volume.name for volume in volumes], "volume")
        volumes = [volume for volume in volumes if volume.name in chosen]
    if output == "json":
        console.json(volumes)
    elif volumes:
        header = "NAME", "TYPE", "INFRA", "SIZE", "STATUS", "USED BY", "$/MONTH", "NOTE"
        more = "ACCESS", "OWNER", "CREATED", "LAST USED", "RESOURCE"
        shown = len(header) + len(more) * verbose
        rows = [_row(volume, verbose)[:shown] for volume in volumes]
        console.table((*header, *more)[:shown], rows)
    elif not names:
        console.result("No volumes. To make one: skybus volumes apply -n NAME --infra local")


def _row(volume: Volume, verbose: bool) -> Sequence[object]:
    users = volume.used_by if verbose else volume.used_by[:_USERS_SHOWN]
    notes = (
        volume.reason,
        volume.cluster and "goes with its cluster",
        "adopted" * volume.use_existing,
    )
    return (
        volume.name,
        volume.type,
        cells.infra(volume),
        volume.size and f"{volume.size} GB",
        volume.status,
        ", ".join(users) + " and more" * (users != volume.used_by),
        f"{volume.hourly_price * _HOURS_IN_A_MONTH:.2f}" if volume.hourly_price else None,
        "; ".join(filter(None, notes)),
        volume.access_mode,
        volume.owner,
        cells.ago(volume.created_at),
        cells.ago(volume.last_used_at),
        volume.resource,
    )


@volumes_command.command("delete")
@click.argument("names", metavar="[VOLUME]...", nargs=-1, shell_complete=volume_names)
@click.option("-a", "--all", "everything", is_flag=True, help="All your volumes.")
@click.option("-p", "--purge", is_flag=True, help="Forget one that its provider cannot delete.")
@session.workspace_option
@session.yes_option
@session.async_option
def delete_command(
    names: tuple[str, ...],
    everything: bool,
    purge: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Destroy volumes, with their data. One that was adopted is only forgotten."""
    if everything == bool(names):
        raise click.UsageError("Name volumes, or give --all.")
    client = session.connect(workspace)

    def lasting() -> list[Volume]:
        return [volume for volume in client.volumes.list() if not volume.cluster]

    question = "Delete volume {} (and its data, unless it was adopted)"
    chosen = fleets.choose_to_end(
        client, names, lasting, noun="volume", question=question, yes=yes, is_final=True
    )
    delete = partial(client.volumes.delete, purge=purge, wait=False)
    fleets.end_each(
        client, list(dict.fromkeys(chosen)), delete, "Volume {} is gone.", no_wait=no_wait
    )
