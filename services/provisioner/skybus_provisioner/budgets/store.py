"""Reads and writes budgets, and measures what their users hold and have spent."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.budgets import rules
from skybus_provisioner.budgets.rules import Holder
from skybus_provisioner.records import BUDGET, Ticket
from skybus_provisioner.tables import budgets, clusters, usage
from skybus_shared.contracts.base import Ownership, now
from skybus_shared.contracts.budgets import Budget, BudgetEvent, BudgetTerms, BudgetUse
from skybus_shared.money import rounded
from skybus_shared.runtime.transaction import Transaction

BINDS = ((budgets.c.scope == "user") & (budgets.c.target == sa.bindparam("owner"))) | (
    (budgets.c.scope == "workspace") & (budgets.c.target == sa.bindparam("workspace"))
)
_LOCK = sa.select(budgets.c.published).order_by(budgets.c.id).with_for_update()
_LOCK_BINDING = _LOCK.where(BINDS)
_BINDING = sa.select(budgets.c.id).where(BINDS)
_IS_LISTED = sa.text("status <> 'TERMINATED'")  # For its index.


@dataclass(frozen=True)
class Reading:
    at: datetime
    used: BudgetUse
    rate: Decimal  # Dollars an hour that are being spent, disks included.
    queue: dict[str, Ticket]  # By cluster.


async def lock_binding(db: AsyncConnection, ownership: Ownership) -> list[Budget]:
    return list(await db.scalars(_LOCK_BINDING, ownership))


async def lock(db: AsyncConnection, **key: str) -> Budget | None:
    found: Budget | None = await db.scalar(_LOCK.filter_by(**key))
    return found


async def wake_binding(tx: Transaction, ownership: Ownership) -> None:
    for budget_id in await tx.db.scalars(_BINDING, ownership):
        tx.wake(BUDGET, budget_id)


async def read(db: AsyncConnection, budget_id: str, terms: BudgetTerms) -> Reading:
    moment, own = now(), _own(clusters, terms)
    sums = [sa.func.coalesce(sa.func.sum(c), 0) for c in clusters.c["held_gpus", "held_price"]]
    gpus, price = (await db.execute(sa.select(*sums).where(own, _IS_LISTED))).one()
    waiting = sa.select(*clusters.c["id", "ticket"]).where(
        own, _IS_LISTED, clusters.c.ticket.is_not(None)
    )
    queue = {r.id: r.ticket for r in await db.execute(waiting) if r.ticket.budget_id == budget_id}
    start, _ = rules.period_of(terms.period, moment)
    length = sa.func.coalesce(usage.c.ended_at, moment) - sa.func.greatest(
        usage.c.started_at, start
    )
    is_open = usage.c.ended_at.is_(None)
    spending = sa.select(
        sa.func.sum(usage.c.hourly_price * sa.extract("epoch", length)),
        sa.func.sum(usage.c.hourly_price).filter(is_open),
    ).where(_own(usage, terms), is_open | (usage.c.ended_at > start))
    spent, rate = (await db.execute(spending)).one()
    dollars = rounded(Decimal(spent or 0) / 3600)
    used = BudgetUse(dollars=dollars, hourly_dollars=price, gpus=gpus)
    return Reading(moment, used, Decimal(rate or 0), queue)


async def holders(db: AsyncConnection, terms: BudgetTerms) -> list[Holder]:
    listing = (
        sa.select(*clusters.c["id", "held_gpus", "held_price"])
        .where(_own(clusters, terms), _IS_LISTED, clusters.c.held_nodes > 0)
        .filter_by(wanted="UP")
        .order_by(clusters.c.created_at)
    )
    return [Holder(*row) for row in await db.execute(listing)]


def as_it_stands(budget: Budget, reading: Reading) -> Budget:
    status, reason = rules.standing(budget, reading.used)
    start, end = rules.period_of(budget.period, reading.at)
    news = {"status": status, "reason": reason, "used": reading.used, "waiting": len(reading.queue)}
    return budget.model_copy(update=news | {"period_start": start, "period_end": end})


async def publish(tx: Transaction, verb: str, budget: Budget) -> Budget:
    budget = budget.model_copy(update={"version": budget.version + 1})
    row = {"scope": budget.scope, "target": budget.target, "published": budget}
    await tx.db.execute(sa.update(budgets).filter_by(id=budget.id), row)
    tx.send(BudgetEvent.of(verb, budget))
    return budget


async def publish_news(tx: Transaction, budget: Budget, reading: Reading) -> Budget:
    """A new status or period is an event. What is used changes all the time, and is none."""
    current = as_it_stands(budget, reading)
    if current.status is not budget.status:
        return await publish(tx, current.status.lower(), current)
    if current.period_start != budget.period_start:
        return await publish(tx, "changed", current)
    return current


def _own(table: sa.Table, terms: BudgetTerms) -> sa.ColumnElement[bool]:
    return table.c["owner" if terms.scope == "user" else "workspace"] == terms.target
