"""`sim`."""

from collections.abc import Sequence

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._sim import SimInstance
from skybus._words import count, dollars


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
