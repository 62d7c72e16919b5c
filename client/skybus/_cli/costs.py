"""`cost-report`."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._cli.times import when_in_utc
from skybus._costs import CostAmounts, CostReport, CostRow
from skybus._words import count, dollars, duration

_AMOUNTS = "RAN", "STOPPED", "GPU_TIME", "PREEMPTIONS", "SPOT_SAVED", "DISKS", "COST"
_TABLE_ROWS = 50
_MOST_ROWS = 2000


def _conditions(texts: Sequence[str]) -> dict[str, str]:
    found = {name: value for name, _, value in (text.partition("=") for text in texts)}
    if len(found) < len(texts) or not all("=" in text for text in texts):
        raise click.UsageError("--where takes DIMENSION=VALUE, once for each dimension.")
    return found


@click.command("cost-report")
@click.option(
    "--by",
    metavar="DIMENSION,...",
    multiple=True,
    help="cluster (the default), user, workspace, job, pool, service, volume, label:KEY, cloud, "
    "region, instance_type, gpu, pricing, span, hour, day or month.",
)
@click.option("--where", metavar="DIMENSION=VALUE", multiple=True, help="Count only this.")
@click.option("--days", type=click.IntRange(1, 15_000), help="How far back (default: 30).")
@click.option("--since", type=when_in_utc, metavar="WHEN", help="An age, or a time in UTC.")
@click.option("--until", type=when_in_utc, metavar="WHEN", help="Up to this, and not including it.")
@session.all_users_option
@click.option("-A", "--all-workspaces", is_flag=True, help="Include every workspace.")
@click.option("-a", "--all", "every_row", is_flag=True, help="In a table, more than 50 rows.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="csv is every line of the ledger, with FOCUS column names.",
)
@session.workspace_option
def cost_report_command(
    by: tuple[str, ...],
    where: tuple[str, ...],
    days: int | None,
    every_row: bool,
    output: str,
    workspace: str | None,
    **chosen: Any,
) -> None:
    """Show what work has cost."""
    if days and chosen["since"] is not None:
        raise click.UsageError("Give --days or --since, not both.")
    if by and output == "csv":
        raise click.UsageError("A CSV has a column for every dimension, so it takes no --by.")
    if days:
        end, span = chosen["until"] or timedelta(), timedelta(days=days)
        chosen["since"] = end + span if isinstance(end, timedelta) else end - span
    names = [name.strip() for names in by for name in names.split(",")] or ["cluster"]
    chosen["where"] = _conditions(where)
    chosen["all_users"] |= "user" in (*names, *chosen["where"])
    chosen["all_workspaces"] |= "workspace" in (*names, *chosen["where"])
    costs = session.connect(workspace).costs
    if output == "csv":
        for block in costs.export(**chosen):
            console.output(block)
    elif output == "json":
        console.json(costs.report(names, **chosen, limit=_MOST_ROWS))
    else:
        _show(costs.report(names, **chosen, limit=_MOST_ROWS if every_row else _TABLE_ROWS))


def _show(report: CostReport) -> None:
    period = f"from {report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC"
    if not report.rows:
        console.result(f"Nothing matching ran {period}.")
        return
    header = *(name.upper() for name in report.by), "NAME", *_AMOUNTS
    console.table(header, [_row(row) for row in report.rows])
    if report.rows_left_out:
        console.result(f"... and {count(report.rows_left_out, 'more row')}.")
    saved = report.totals.spot_savings
    console.result(
        f"Total: {_money(report.total)} {period}."
        + (f" Spot saved {_money(saved)}." if saved > 0 else "")
    )


def _row(row: CostRow) -> Sequence[object]:
    names = ("(none)" if value is None else value for value in row.group.values())
    return *names, row.job_name, *_amounts(row)


def _amounts(each: CostAmounts) -> Sequence[object]:
    times = each.running_hours, each.stopped_hours, each.gpu_hours
    return (
        *(_time(hours) if hours else None for hours in times),
        each.preemptions or None,
        *(_money(amount) if amount else None for amount in (each.spot_savings, each.disk_cost)),
        _money(each.cost),
    )


def _time(hours: Decimal) -> str:
    return f"{hours:,.1f}h" if hours >= 1 else duration(max(float(hours) * 3600, 1))


def _money(amount: Decimal) -> str:
    return "-" * (amount < 0) + dollars(float(abs(amount)))
