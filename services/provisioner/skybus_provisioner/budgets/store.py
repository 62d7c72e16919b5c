"""Reads and writes budgets, and measures what their users hold and have spent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.budgets import ceilings, rules
from skybus_provisioner.budgets.rules import Holder
from skybus_provisioner.records import BUDGET, Ceiling, Ticket
from skybus_provisioner.tables import budgets, clusters, usage
from skybus_shared.contracts.base import Ownership, now
from skybus_shared.contracts.budgets import Budget, BudgetEvent, BudgetTerms, BudgetUse
from skybus_shared.money import rounded
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

BINDS = ((budgets.c.scope == "user") & (budgets.c.target == sa.bindparam("owner"))) | (
    (budgets.c.scope == "workspace") & (budgets.c.target == sa.bindparam("workspace"))
)
_LOCK = sa.select(budgets.c.published).order_by(budgets.c.id).with_for_update()
_LOCK_BINDING = Prepared(_LOCK.add_columns(budgets.c.ceiling).where(BINDS))
_BINDING = Prepared(sa.select(*budgets.c["published", "ceiling"]).where(BINDS))
_CHANGE = Prepared(sa.update(budgets).where(budgets.c.id == sa.bindparam("budget")))
_IS_LISTED = sa.text("status <> 'TERMINATED'")  # For its index.
_Sums = defaultdict[tuple[str, str], tuple[Decimal, Decimal]]  # By scope and target.


@dataclass(frozen=True)
class Reading:
    at: datetime
    used: BudgetUse
    rate: Decimal  # Dollars an hour that are being spent, disks included.
    queue: dict[str, Ticket]  # By cluster.

    def ceiling(self) -> Ceiling | None:
        return None if self.queue else Ceiling(at=self.at, used=self.used, rate=self.rate)


async def lock_binding(
    db: AsyncConnection, ownership: Ownership
) -> list[tuple[Budget, Ceiling | None]]:
    return [(budget, ceiling) for budget, ceiling in await _LOCK_BINDING.rows(db, ownership)]


async def save_ceilings(db: AsyncConnection, by_budget: Mapping[str, Ceiling | None]) -> None:
    await _CHANGE.run(db, *({"budget": key, "ceiling": by_budget[key]} for key in by_budget))


async def lock(db: AsyncConnection, **key: str) -> Budget | None:
    found: Budget | None = await db.scalar(_LOCK.filter_by(**key))
    return found


async def drop_ceilings(db: AsyncConnection, ownership: Ownership) -> None:
    await save_ceilings(db, {budget.id: None for budget, _ in await lock_binding(db, ownership)})


async def wake_binding(tx: Transaction, ownership: Ownership) -> None:
    for budget, ceiling in await _BINDING.rows(tx.db, ownership):
        can_wait = ceilings.is_ample(budget, ceiling, now())
        tx.wake(BUDGET, budget.id, delay=ceilings.SECONDS / 2 * can_wait)


async def read(db: AsyncConnection, budget: Budget) -> Reading:
    return (await read_all(db, [budget]))[0][1]


async def read_all(db: AsyncConnection, found: Sequence[Budget]) -> list[tuple[Budget, Reading]]:
    """A thousand budgets take as few statements as one of each period."""
    if not found:
        return []
    moment, own = now(), _own(clusters, found) & _IS_LISTED
    held = await _sums(db, clusters, own, *map(sa.func.sum, clusters.c["held_gpus", "held_price"]))
    queues: defaultdict[str, dict[str, Ticket]] = defaultdict(dict)
    waiting = sa.select(*clusters.c["id", "ticket"]).where(own, clusters.c.ticket.is_not(None))
    for cluster_id, ticket in await db.execute(waiting):
        queues[ticket.budget_id][cluster_id] = ticket
    spending = {
        period: await _spending(db, [b for b in found if b.period == period], moment)
        for period in {budget.period for budget in found}
    }

    def reading(budget: Budget) -> Reading:
        gpus, price = held[budget.scope, budget.target]
        spent, rate = spending[budget.period][budget.scope, budget.target]
        used = BudgetUse(dollars=rounded(spent / 3600), hourly_dollars=price, gpus=gpus)
        return Reading(moment, used, rate, queues[budget.id])

    return [(budget, reading(budget)) for budget in found]


async def _spending(db: AsyncConnection, alike: Sequence[Budget], moment: datetime) -> _Sums:
    """Price times seconds in their period, and the price of what goes on."""
    start, _ = rules.period_of(alike[0].period, moment)
    price, began, ended = usage.c["hourly_price", "started_at", "ended_at"]
    length = sa.func.coalesce(ended, moment) - sa.func.greatest(began, start)
    return await _sums(
        db,
        usage,
        _own(usage, alike) & (ended.is_(None) | (ended > start)),
        sa.func.sum(price * sa.extract("epoch", length)),
        sa.func.sum(price).filter(ended.is_(None)),
    )


async def _sums(
    db: AsyncConnection, table: sa.Table, where: sa.ColumnElement[bool], *two: sa.ColumnElement[Any]
) -> _Sums:
    whose = table.c["owner", "workspace"]
    sums: _Sums = defaultdict(lambda: (Decimal(0), Decimal(0)))
    rows = await db.execute(sa.select(*whose, *two).where(where).group_by(*whose))
    for owner, workspace, first, second in rows:
        for key in ("user", owner), ("workspace", workspace):
            sums[key] = sums[key][0] + (first or 0), sums[key][1] + (second or 0)
    return sums


async def holders(db: AsyncConnection, terms: BudgetTerms) -> list[Holder]:
    listing = (
        sa.select(*clusters.c["id", "held_gpus", "held_price"])
        .where(_own(clusters, [terms]), _IS_LISTED, clusters.c.held_nodes > 0)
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
    row = {"scope": budget.scope, "target": budget.target, "published": budget, "ceiling": None}
    await _CHANGE.run(tx.db, {"budget": budget.id, **row})
    tx.send(BudgetEvent.of(verb, budget))
    return budget


async def publish_news(tx: Transaction, budget: Budget, reading: Reading) -> Budget:
    """A new status or period is an event. What is used changes all the time, and is none."""
    current = as_it_stands(budget, reading)
    if rules.is_news(budget, budget.used, current.used):
        return await publish(tx, current.status.lower(), current)
    if current.period_start != budget.period_start:
        return await publish(tx, "changed", current)
    return current


def _own(table: sa.Table, found: Sequence[BudgetTerms]) -> sa.ColumnElement[bool]:
    users = [terms.target for terms in found if terms.scope == "user"]
    workspaces = [terms.target for terms in found if terms.scope == "workspace"]
    return table.c.owner.in_(users) | table.c.workspace.in_(workspaces)
