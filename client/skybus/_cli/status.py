"""`status`."""

import re
from collections.abc import Sequence
from dataclasses import asdict

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.overview import show_overview
from skybus._client import Client
from skybus._errors import ConflictError, NotFoundError
from skybus._resources import Cluster
from skybus._ssh_config import SshFiles
from skybus._words import count

_LONGEST_NAME = 63
MOST_WITH_MANAGED = 99  # With one more, to know of others, it is one page.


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
    is_crowded = False
    if names:
        clusters = _named(client, names, all_users=all_users)
    elif verbose or output == "json" or endpoints:
        clusters = client.status(all_users=all_users)
    else:
        clusters = client.status(all_users=all_users, limit=MOST_WITH_MANAGED + 1)
        if is_crowded := len(clusters) > MOST_WITH_MANAGED:
            clusters = client.status(all_users=all_users, skip_managed=True)
    SshFiles(client.workspace).keep_current()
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
    elif not (names or is_crowded):
        console.result("No clusters. To make one: skybus launch -c NAME TASK_FILE")
    if is_crowded:
        console.note("There are many clusters, so any of jobs, pools and services need -v.")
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


def _named(client: Client, patterns: Sequence[str], *, all_users: bool) -> list[Cluster]:
    """The server is asked for the longest plain part of each, so that it need not send all."""
    found: dict[str, Cluster] = {}
    for pattern in patterns:
        plain = max(re.split(r"[*?]|\[.*", pattern), key=len)[:_LONGEST_NAME]
        found |= {each.id: each for each in client.status(all_users=all_users, search=plain)}
    clusters = sorted(found.values(), key=lambda cluster: cluster.name)
    chosen = set(session.matching(patterns, [cluster.name for cluster in clusters]))
    return [cluster for cluster in clusters if cluster.name in chosen]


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
