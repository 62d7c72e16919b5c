"""`serve logs`."""

from pathlib import Path

import click

from skybus._cli import session
from skybus._cli.completion import service_names
from skybus._cli.console import console
from skybus._cli.log_files import log_folder_option, save_log
from skybus._client import Client
from skybus._serve import Writer

_WRITERS: tuple[Writer, ...] = "controller", "load-balancer"


@click.command("logs")
@click.argument("service", shell_complete=service_names)
@click.argument("replica", metavar="[REPLICA_ID]", required=False, type=click.IntRange(min=1))
@click.option("--controller", is_flag=True, help="Show what the serve-controller did, and why.")
@click.option("--load-balancer", is_flag=True, help="Show what the load balancer has noted.")
@session.follow_option
@session.tail_option
@click.option("-s", "--sync-down", is_flag=True, help="Save those named, or all, in --dir.")
@log_folder_option
@session.workspace_option
def logs_command(
    service: str,
    replica: int | None,
    controller: bool,
    load_balancer: bool,
    follow: bool,
    tail: int | None,
    sync_down: bool,
    folder: Path,
    workspace: str | None,
) -> None:
    """Show the output of a replica's `setup` and `run`, by default the latest replica's."""
    writers = [w for w, given in zip(_WRITERS, (controller, load_balancer), strict=True) if given]
    if len(writers) + bool(replica) > 1 and not sync_down:
        raise click.UsageError("Give only one of REPLICA_ID, --controller and --load-balancer.")
    client, tail = session.connect(workspace), tail or None
    console.on_interrupt = f"Interrupted. To go back: {session.same_command()}"
    if sync_down:
        console.result(str(_save(client, service, writers, replica, tail, folder.expanduser())))
        return
    if writers:
        log = client.serve.journal(service, writers[0], follow=follow, tail=tail)
    else:
        log = client.serve.logs(service, replica, follow=follow, tail=tail)
    for data in log:
        console.output(data)


def _save(
    client: Client,
    name: str,
    writers: list[Writer],
    replica: int | None,
    tail: int | None,
    under: Path,
) -> Path:
    service = client.serve.get(name)
    folder = under / Path(f"service-{service.name}-{service.uid[:8]}").name
    replicas = [replica] if replica else []
    if not (writers or replicas):
        writers, replicas = list(_WRITERS), [each.id for each in service.replicas]
    for number in replicas:
        log = client.serve.logs(name, number, follow=False, tail=tail)
        save_log(log, folder / f"replica-{number}.log")
    for writer in writers:
        log = client.serve.journal(name, writer, follow=False, tail=tail)
        save_log(log, folder / f"{writer}.log")
    return folder
