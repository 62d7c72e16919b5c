"""`history` and `sim`."""

from collections.abc import Sequence
from datetime import UTC, datetime

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._history import Try, Usage
from skybus._sim import SimInstance
from skybus._words import count, dollars, duration


@click.command("history")
@session.cluster_argument
@session.output_option
@session.workspace_option
def history_command(cluster: str, output: str, workspace: str | None) -> None:
    """Show each place that a cluster tried, and what its nodes have cost."""
    history = session.connect(workspace).history(cluster)
    if output == "json":
        console.json(history)
        return
    if not history.tries:
        console.result(f"No place was tried. `skybus logs {cluster} --provision` says why.")
        return
    header = "TIME", "TRY", "INFRA", "RESOURCES", "$/HOUR", "OUTCOME", "REASON"
    console.table(header, list(map(_try, history.tries)))
    if history.usage:
        console.result("")
        header = "NODE", "INFRA", "INSTANCE", "STARTED", "RAN", "$/HOUR", "ENDED_BY"
        console.table(header, list(map(_usage, history.usage)))
        console.result(f"Its nodes have cost {dollars(history.cost)}, without disks and data.")


def _try(each: Try) -> Sequence[object]:
    return (
        cells.clock(each.started_at),
        each.purpose,
        cells.infra(each.machine),
        f"{each.num_nodes}x({cells.hardware(each.machine)})",
        dollars(each.machine.hourly_price * each.num_nodes)[1:],
        each.outcome or "under way",
        each.reason,
    )


def _usage(each: Usage) -> Sequence[object]:
    return (
        str(each.node_index),
        cells.infra(each.machine),
        each.instance_id,
        cells.clock(each.started_at),
        duration(((each.ended_at or datetime.now(UTC)) - each.started_at).total_seconds()),
        dollars(each.machine.hourly_price)[1:],
        each.ended_by or "still running",
    )


@click.group("sim")
def sim_command() -> None:
    """The simulated cloud's own side."""


@sim_command.command("instances")
@click.option("-a", "--all", "ended", is_flag=True, help="Also those that have ended.")
@session.output_option
def instances_command(ended: bool, output: str) -> None:
    """List its machines, from its own books."""
    instances = session.connect(None).sim.instances(ended=ended)
    if output == "json":
        console.json(instances)
    elif instances:
        header = "ID", "CLUSTER", "STATUS", "ZONE", "INSTANCE", "$/HOUR", "SIMULATED_COST"
        console.table((*header, "PREEMPTION"), list(map(_instance, instances)))
    else:
        console.result("The simulated cloud has no machines.")


def _instance(each: SimInstance) -> Sequence[object]:
    kind = each.instance_type + " (spot)" * each.use_spot
    money = dollars(each.hourly_price)[1:], dollars(each.cost)
    return each.id, each.name, each.status, each.zone, kind, *money, cells.clock(each.reclaim_at)


@sim_command.command("preempt")
@click.argument("names", metavar="[ID | CLUSTER]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every spot machine.")
@click.option("--notice", type=float, default=0, metavar="SECONDS", help="Warn this long before.")
@session.output_option
def preempt_command(names: tuple[str, ...], everything: bool, notice: float, output: str) -> None:
    """Take spot machines away."""
    if everything == bool(names):
        raise click.UsageError("Name machines or clusters, or give --all.")
    taken = session.connect(None).sim.preempt(names or None, notice_seconds=notice)
    if output == "json":
        console.json(taken)
    elif notice:
        console.result(f"{count(len(taken), 'machine')} will be preempted in {notice:g} seconds.")
    else:
        console.result(f"Preempted {count(len(taken), 'machine')}.")
