"""Sets, deletes and lists budgets."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.budgets import rules, store
from skybus_provisioner.budgets.store import Reading
from skybus_provisioner.records import BUDGET, CLUSTER
from skybus_provisioner.tables import budgets
from skybus_shared.contracts.base import SERVER, Page, Refusal, new_id, now
from skybus_shared.contracts.budgets import (
    MAX_BUDGETS,
    Budget,
    BudgetStatus,
    BudgetTerms,
    DeleteBudget,
    ListBudgets,
    SetBudget,
)
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_ONE_AT_A_TIME = sa.text("SELECT pg_advisory_xact_lock(hashtext('skybus.budgets'))")


async def set_budget(service: Service, query: SetBudget) -> Budget:
    async with service.transaction() as tx:
        await tx.db.execute(_ONE_AT_A_TIME)
        before = await store.lock(tx.db, name=query.name)
        if before and all(getattr(before, key) == value for key, value in query.terms):
            return store.as_it_stands(before, await store.read(tx.db, before))
        budget = _with_terms(before, query)
        if before:
            _call_queue(tx, await store.read(tx.db, before))
        else:
            await _add(tx.db, budget)
        reading = await store.read(tx.db, budget)
        current = store.as_it_stands(budget, reading)
        current = await store.publish(tx, "changed" if before else "created", current)
        if current.status is not budget.status:  # Whoever is alerted by that verb should hear.
            current = await store.publish(tx, current.status.lower(), current)
        tx.wake(BUDGET, budget.id)
    return current


def _with_terms(before: Budget | None, query: SetBudget) -> Budget:
    terms: BudgetTerms = query.terms
    start, end = rules.period_of(terms.period, now())
    return Budget(
        **dict(terms),
        owner=terms.target if terms.scope == "user" else SERVER["owner"],
        workspace=terms.target if terms.scope == "workspace" else SERVER["workspace"],
        id=before.id if before else new_id(),
        name=query.name,
        version=before.version if before else 0,
        status=before.status if before else BudgetStatus.OK,
        reason=None,
        period_start=start,
        period_end=end,
        used=rules.NOTHING,
        waiting=0,
        set_by=query.owner,
    )


async def _add(db: AsyncConnection, budget: Budget) -> None:
    if (await db.scalar(sa.select(sa.func.count()).select_from(budgets)) or 0) >= MAX_BUDGETS:
        raise Refusal("too-large", f"There can be at most {MAX_BUDGETS:,} budgets.")
    row = budget.model_dump(include={"id", "name", "scope", "target"})
    await db.execute(sa.insert(budgets), row | {"published": budget})


async def delete_budget(service: Service, query: DeleteBudget) -> Budget:
    async with service.transaction() as tx:
        if (budget := await store.lock(tx.db, name=query.name)) is None:
            raise _no_budget(query.name)
        reading = await store.read(tx.db, budget)
        budget = await store.publish(tx, "deleted", store.as_it_stands(budget, reading))
        await tx.db.execute(sa.delete(budgets).filter_by(id=budget.id))
        _call_queue(tx, reading)
    return budget


def _call_queue(tx: Transaction, reading: Reading) -> None:
    for cluster_id in reading.queue:
        tx.wake(CLUSTER, cluster_id)


async def list_budgets(db: AsyncConnection, query: ListBudgets) -> Page[Budget]:
    listing = sa.select(budgets.c.published).where(budgets.c.name > (query.after or ""))
    if query.name:
        listing = listing.filter_by(name=query.name)
    if not query.everyones:
        listing = listing.where(store.BINDS)
    listing = listing.order_by(budgets.c.name).limit(query.limit + 1)
    stored = list(await db.scalars(listing, query.ownership()))
    if query.name and not stored:
        raise _no_budget(query.name)
    found = [store.as_it_stands(*each) for each in await store.read_all(db, stored)]
    return Page[Budget].cut(found, query.limit, lambda last: last.name)


def _no_budget(name: str) -> Refusal:
    return Refusal(
        "not-found", f"There is no budget named {name}.", "`skybus budgets list` lists them."
    )
