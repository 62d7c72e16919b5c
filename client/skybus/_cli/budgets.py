"""`budgets`."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import click

from skybus._budgets import Budget
from skybus._cli import session
from skybus._cli.console import console
from skybus._errors import NotFoundError
from skybus._words import dollars

_KEPT = "dollars", "period", "hourly_dollars", "gpus", "warn_percent", "action", "stop_running"
_NO_LIMIT = "none"


def _limit(text: str) -> Decimal | str:
    """A click type. A comma is refused, since it means a fraction in some countries."""
    if text.lower() == _NO_LIMIT:
        return _NO_LIMIT
    try:
        if (amount := Decimal(text.removeprefix("$"))).is_finite() and amount >= 0:
            return amount
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a number like 1500 or 0.5, nor `{_NO_LIMIT}`.")


@click.group("budgets")
def budgets_command() -> None:
    """Limits on what a user or a workspace spends and holds."""


@budgets_command.command("set")
@click.argument("name")
@click.option("--user", metavar="NAME", help="Limit this user, in all workspaces.")
@click.option("-w", "--workspace", metavar="NAME", help="Limit this workspace (default: yours).")
@click.option("--dollars", type=_limit, metavar="N", help="In each period.")
@click.option(
    "--period",
    type=click.Choice(["day", "week", "month", "quarter", "year"]),
    help="Of the calendar, in UTC (default: month).",
)
@click.option("--hourly-dollars", type=_limit, metavar="N", help="For all machines at once.")
@click.option("--gpus", type=_limit, metavar="N", help="At once.")
@click.option(
    "--warn-percent", type=click.IntRange(1, 100), metavar="N", help="Of a limit (default: 80)."
)
@click.option(
    "--action",
    type=click.Choice(["refuse", "queue", "warn"]),
    help="For a launch that does not fit (default: refuse).",
)
@click.option(
    "--stop-running/--no-stop-running",
    default=None,
    help="Past a limit, stop clusters, and terminate those that cannot be stopped.",
)
@session.yes_option
@session.output_option
def set_command(
    name: str, user: str | None, workspace: str | None, yes: bool, output: str, **flags: Any
) -> None:
    """Create a budget, or change the terms that are given. `none` removes a limit."""
    if "" in (user, workspace):  # As from an unset variable. It must not limit someone else.
        raise click.UsageError("--user and --workspace take a name, and this one is empty.")
    if user and workspace:
        raise click.UsageError("A budget is for a --user or a --workspace, not both.")
    client = session.connect(None)
    try:
        old = client.budgets.get(name)
        terms, target = {key: getattr(old, key) for key in _KEPT}, {old.scope: old.target}
    except NotFoundError:
        terms, target = {}, {"workspace": client.workspace}
    if user or workspace:
        target = {"user": user} if user else {"workspace": str(workspace)}
    terms |= {key: None if v == _NO_LIMIT else v for key, v in flags.items() if v is not None}
    if all(terms.get(key) is None for key in ("dollars", "hourly_dollars", "gpus")):
        raise click.UsageError("A budget needs a limit: --dollars, --hourly-dollars or --gpus.")
    if terms.get("stop_running"):
        what = "stop clusters, or terminate those that cannot be stopped, once it is exceeded"
        session.confirm(f"Let budget {name} {what}", yes=yes, named=True)
    budget = client.budgets.set(name, **{**target, **terms})
    if output == "json":
        console.json(budget)
    else:
        show([budget])


@budgets_command.command("list")
@click.option("-u", "--all-users", is_flag=True, help="Everyone's, in every workspace.")
@session.output_option
@session.workspace_option
def list_command(all_users: bool, output: str, workspace: str | None) -> None:
    """List the budgets that bind you, and how much of each is used."""
    budgets = session.connect(workspace).budgets.list(all_users=all_users)
    if output == "json":
        console.json(budgets)
    elif budgets:
        show(budgets)
    else:
        console.result("No budgets." if all_users else "No budget binds you here.")


@budgets_command.command("delete")
@click.argument("name")
@session.yes_option
def delete_command(name: str, yes: bool) -> None:
    """Remove a budget. What waits in its queue goes ahead."""
    session.confirm(f"Delete budget {name}", yes=yes, named=True)
    session.connect(None).budgets.delete(name)
    console.result(f"Budget {name} is deleted.")


def show(budgets: Sequence[Budget]) -> None:
    header = "NAME", "FOR", "STATUS", "SPENT", "$/HOUR", "GPUS", "ACTION", "WAITING"
    console.table(header, [_row(budget) for budget in budgets])


def _row(budget: Budget) -> Sequence[object]:
    used = budget.used
    spent = _part(used.dollars, budget.dollars)
    return (
        budget.name,
        f"{budget.scope} {budget.target}",
        budget.status,
        spent and f"{spent} a {budget.period}",
        _part(used.hourly_dollars, budget.hourly_dollars),
        None if budget.gpus is None else f"{float(used.gpus):.12g} of {float(budget.gpus):.12g}",
        budget.action + ", stop" * budget.stop_running,
        budget.waiting or None,
    )


def _part(used: Decimal, limit: Decimal | None) -> str | None:
    return None if limit is None else f"{dollars(float(used))} of {dollars(float(limit))}"
