"""Commands that list and change clusters."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.overview import show_overview
from skybus._client import Client
from skybus._errors import ConflictError, NotFoundError
from skybus._requests import Request
from skybus._resources import Autostop, Cluster, WaitFor
from skybus._ssh_config import SshFiles
from skybus._words import count, duration

DEFAULT_IDLE_MINUTES = 5


@click.command("status")
@session.clusters_argument
@click.option("--ip", is_flag=True, help="Print only the address of one cluster's head node.")
@click.option("--endpoints", is_flag=True, help="Show where the clusters' open ports are reached.")
@click.option(
    "--endpoint",
    "port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Print only where this port of one cluster is reached.",
)
@click.option("-r", "--refresh", is_flag=True, expose_value=False, help="Status is always live.")
@click.option(
    "--show-managed-jobs/--no-show-managed-jobs",
    default=True,
    help="Whether to list unfinished managed jobs too.",
)
@click.option("--show-pools/--no-show-pools", default=True, help="Whether to list pools too.")
@click.option(
    "--show-services/--no-show-services", default=True, help="Whether to list services too."
)
@session.all_users_option
@session.verbose_option
@session.output_option
@session.workspace_option
def status_command(
    names: tuple[str, ...],
    ip: bool,
    endpoints: bool,
    port: int | None,
    show_managed_jobs: bool,
    show_pools: bool,
    show_services: bool,
    all_users: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List clusters, unfinished managed jobs, pools and services. A name may be a glob."""
    if ip + endpoints + bool(port) > 1:
        raise click.UsageError("Give only one of --ip, --endpoints and --endpoint.")
    if (ip or port) and len(names) != 1:
        raise click.UsageError(f"{'--ip' if ip else '--endpoint'} needs exactly one cluster.")
    client = session.connect(workspace)
    clusters = client.status(all_users=all_users)
    SshFiles(client.workspace).keep_current()
    if names:
        chosen = session.matching(names, [cluster.name for cluster in clusters])
        clusters = [cluster for cluster in clusters if cluster.name in chosen]
    if ip or port:
        cluster = _only(clusters)
        address = _address_of(client, cluster, port) if port else _head_address(cluster)
        (console.json if output == "json" else console.result)(address)
    elif endpoints:
        _show_endpoints(client, [c for c in clusters if names or c.status == "UP"], output)
    elif output == "json":
        console.json(clusters)
    elif clusters:
        header = "NAME", "USER", "STATUS", "INFRA", "RESOURCES", "AUTOSTOP", "LAUNCHED"
        rows = [_row(cluster, all_users or verbose, verbose) for cluster in clusters]
        console.table((*header, "HEAD_IP", "$/HOUR", "MANAGED_BY", "DETAILS"), rows)
    elif not names:
        console.result("No clusters. To make one: skybus launch -c NAME TASK_FILE")
    if output == "table" and not (names or endpoints):
        show_overview(
            client.workspace,
            jobs=show_managed_jobs,
            pools=show_pools,
            services=show_services,
            all_users=all_users,
        )
    if not names and (strays := client.strays.list()):
        console.warn(
            f"No record knows {count(len(strays), 'machine')} of ours. See `skybus strays`."
        )


def _row(cluster: Cluster, with_user: bool, verbose: bool) -> Sequence[object]:
    machine = cluster.machine
    price = cluster.hourly_price
    return (
        cluster.name,
        cluster.owner if with_user else None,
        cluster.status,
        machine and cells.infra(machine),
        machine and f"{cluster.num_nodes}x({cells.hardware(machine)})",
        cells.autostop(cluster.autostop),
        cells.ago(cluster.created_at),
        cluster.nodes[0].address if verbose and cluster.nodes else None,
        f"{price:.2f}" if machine and (verbose or price) else None,
        cluster.managed_by,
        cluster.reason,
    )


def _only(clusters: Sequence[Cluster]) -> Cluster:
    if len(clusters) != 1:
        raise NotFoundError(f"That needs exactly one cluster, and {len(clusters)} match.")
    return clusters[0]


def _show_endpoints(client: Client, clusters: Sequence[Cluster], output: str) -> None:
    found = [(c.name, each) for c in clusters if c.ports for each in client.endpoints(c.name)]
    if output == "json":
        console.json([{"cluster": name, **asdict(each)} for name, each in found])
    elif found:
        rows = [(name, each.port, each.address, each.note) for name, each in found]
        console.table(("CLUSTER", "PORT", "ENDPOINT", "NOTE"), rows)
    else:
        console.result("No open ports. A task opens them with `resources.ports`, or --ports.")


def _address_of(client: Client, cluster: Cluster, port: int) -> str:
    for endpoint in client.endpoints(cluster.name):
        low, _, high = endpoint.port.partition("-")
        if int(low) <= port <= int(high or low):
            if endpoint.address is None:
                raise ConflictError(f"Port {port} has no address: {endpoint.note}.")
            return f"{endpoint.address.rpartition(':')[0]}:{port}" if high else endpoint.address
    hint = f"Open ports: {', '.join(cluster.ports) or 'none'}. `skybus port-forward` reaches any."
    raise NotFoundError(f"Cluster {cluster.name} has not opened port {port}.", hint)


def _head_address(cluster: Cluster) -> str:
    if cluster.status != "UP" or not cluster.nodes:
        raise ConflictError(f"Cluster {cluster.name} is {cluster.status}, so it has no address.")
    if cluster.nodes[0].address is None:
        hint = (
            "`skybus status --endpoints` shows its open ports. `skybus port-forward` reaches any."
        )
        raise ConflictError(f"Cluster {cluster.name} has no address of its own.", hint)
    return cluster.nodes[0].address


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
    """Start stopped clusters."""
    if idle_minutes is None and (down or wait_for):
        raise click.UsageError("--down and --wait-for need -i MINUTES.")
    rule = None if idle_minutes is None else _rule(idle_minutes, down, wait_for)

    def start(client: Client, name: str) -> Request:
        return client.start(name, autostop=rule, retry_until_up=retry_until_up, wait=False)

    _change(start, "is up", **flags)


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
