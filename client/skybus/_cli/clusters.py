"""`stop`, `start`, `down` and `autostop`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._client import Client
from skybus._errors import NotFoundError
from skybus._requests import Request
from skybus._resources import Autostop, WaitFor
from skybus._ssh_config import SshFiles
from skybus._words import count, dollars, duration

DEFAULT_IDLE_MINUTES = 5


def _on_clusters(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that `_change` takes."""
    for option in (
        session.async_option,
        session.yes_option,
        session.workspace_option,
        click.option("-u", "--all-users", is_flag=True, help="Everyone's clusters."),
        click.option("-a", "--all", "everything", is_flag=True, help="All your clusters."),
        session.clusters_argument,
    ):
        command = option(command)
    return command


def _change(
    write: Callable[[Client, str], Request],
    outcome: str,
    *,
    ask: str | None = None,
    agree: Callable[[Client, list[str]], None] | None = None,
    names: tuple[str, ...],
    everything: bool,
    all_users: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    if everything and names:
        raise click.UsageError("Give cluster names or --all, not both.")
    if not (everything or all_users or names):
        raise click.UsageError("Name a cluster, or give --all.")
    client = session.connect(workspace)
    if names:
        chosen = session.expand(client, names, all_users=all_users)
    elif not (chosen := session.own_clusters(client, all_users=all_users)):
        console.note("There are no clusters, other than any of managed jobs, pools and services.")
    if ask and chosen:
        named = bool(names) and not any(map(session.is_glob, names))
        session.confirm(ask.format(", ".join(chosen)), yes=yes, named=named)
    if agree and not yes:
        agree(client, chosen)
    click.get_current_context().call_on_close(SshFiles(client.workspace).keep_current)
    session.write_to_each(
        client,
        chosen,
        lambda name: write(client, name),
        lambda request: f"Cluster {request.cluster_name} {outcome}.",
        no_wait=no_wait,
    )


_graceful_option = click.option(
    "--graceful", is_flag=True, expose_value=False, help="Store cached writes first, as always."
)


@click.command("stop")
@_graceful_option
@_on_clusters
def stop_command(**flags: Any) -> None:
    """Stop clusters, keeping their disks."""
    ask = "Stop {} and end any jobs there"
    _change(lambda client, name: client.stop(name, wait=False), "is stopped", ask=ask, **flags)


@click.command("down")
@_graceful_option
@click.option(
    "-p", "--purge", is_flag=True, help="Forget nodes that cannot be reached to end them."
)
@_on_clusters
def down_command(purge: bool, **flags: Any) -> None:
    """Terminate clusters. Their jobs' logs stay readable."""
    ask = "Terminate {} and delete the files there"

    def down(client: Client, name: str) -> Request:
        return client.down(name, purge=purge, wait=False)

    _change(down, "is terminated", ask=ask, **flags)


@click.command("start")
@session.autostop_options
@session.retry_option
@_on_clusters
def start_command(
    idle_minutes: float | None,
    down: bool,
    wait_for: WaitFor | None,
    retry_until_up: bool,
    **flags: Any,
) -> None:
    """Start stopped clusters. If that costs money, it shows the price and asks."""
    if idle_minutes is None and (down or wait_for):
        raise click.UsageError("--down and --wait-for need -i MINUTES.")
    rule = None if idle_minutes is None else _rule(idle_minutes, down, wait_for)

    def start(client: Client, name: str) -> Request:
        return client.start(name, autostop=rule, retry_until_up=retry_until_up, wait=False)

    _change(start, "is up", agree=_agree_to_price, **flags)


def _agree_to_price(client: Client, names: list[str]) -> None:
    """Of those that would begin to cost money again."""
    paid, nodes, price = [], 0, 0.0
    for name in names:
        with suppress(NotFoundError):  # Its own start will say so.
            cluster = client.cluster(name)
            if cluster.wanted == "STOPPED" and cluster.machine and cluster.machine.rented:
                paid.append(name)
                nodes += cluster.num_nodes
                price += cluster.machine.hourly_price * cluster.num_nodes
    if paid:
        what = f"{count(nodes, 'node')} of {', '.join(paid)}"
        session.confirm(f"Switch on {what} for {dollars(price)} an hour", yes=False, named=False)


@click.command("autostop")
@click.option(
    "-i",
    "--idle-minutes",
    type=session.minutes,
    metavar="MINUTES",
    help=f"How long to be idle first (default: {DEFAULT_IDLE_MINUTES}).",
)
@click.option("--down", is_flag=True, help="Terminate instead of stopping.")
@session.wait_for_option
@click.option("--cancel", is_flag=True, help="Remove the rule.")
@_on_clusters
def autostop_command(
    idle_minutes: float | None, down: bool, wait_for: WaitFor | None, cancel: bool, **flags: Any
) -> None:
    """Have clusters stop themselves when idle."""
    if cancel and (idle_minutes is not None or down or wait_for):
        raise click.UsageError("--cancel does not go with -i, --down or --wait-for.")
    rule, outcome = None, "will not stop by itself"
    if not cancel:
        rule = _rule(DEFAULT_IDLE_MINUTES if idle_minutes is None else idle_minutes, down, wait_for)
        verb = "terminate" if down else "stop"
        outcome = f"will {verb} after being idle for {duration(rule.idle_minutes * 60)}"
    _change(lambda client, name: client.autostop(name, rule, wait=False), outcome, **flags)


def _rule(idle_minutes: float, down: bool, wait_for: WaitFor | None) -> Autostop:
    return Autostop(idle_minutes, down, wait_for or "jobs_and_ssh")
