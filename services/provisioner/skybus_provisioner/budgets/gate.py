"""Lets a cluster's machines be switched on, if its budgets have room for all of them.

It runs in the transaction that commits the launch keys, and keeps the budgets' rows locked until
then. So each launch sees what every earlier one holds.
"""

from dataclasses import replace

from skybus_provisioner import failover, holding, metrics
from skybus_provisioner.budgets import ceilings, rules, store
from skybus_provisioner.budgets.store import Reading
from skybus_provisioner.editing import Edit
from skybus_provisioner.records import ClusterRecord, Ticket
from skybus_shared.contracts.base import Problem, now
from skybus_shared.contracts.budgets import Budget, BudgetStatus


async def admit(edit: Edit) -> bool:
    """If not, the cluster has been queued or its request has been refused."""
    cluster, nodes = edit.cluster, holding.count(edit.cluster, edit.nodes)
    if nodes <= cluster.held_nodes:
        return True
    budgets = await store.lock_binding(edit.tx.db, cluster.ownership())
    ticket = _ticket(cluster, nodes)
    raised = {budget.id: ceilings.raised(ceiling, ticket) for budget, ceiling in budgets}
    tight = [each for each, _ in budgets if not ceilings.is_ample(each, raised[each.id], now())]
    readings = await store.read_all(edit.tx.db, tight)
    obstacles = [
        (budget, reading, why)
        for budget, reading in readings
        if budget.action != "warn" and (why := _obstacle(budget, reading, cluster.id, ticket))
    ]
    for budget, reading, why in obstacles if cluster.refusable else ():
        if budget.action == "refuse" or _is_hopeless(budget, cluster, ticket):
            await _refuse(edit, budget, reading, why)
            return False
    if obstacles:
        budget, _, why = obstacles[0]
        _queue(edit, budget, ticket, why)
        await store.save_ceilings(edit.tx.db, {budget.id: None})
        return False
    holding.hold(cluster, nodes)
    edit.moves_budgets |= bool(budgets)
    for budget, reading in readings:
        used = rules.plus(reading.used, ticket.gpus, ticket.hourly_dollars)
        reading.queue.pop(cluster.id, None)
        raised[budget.id] = ceilings.raised(reading.ceiling(), ticket)
        budget = await store.publish_news(edit.tx, budget, replace(reading, used=used))
        if budget.status is not BudgetStatus.OK and (ticket.gpus or ticket.hourly_dollars):
            edit.warn_all(f"Budget {budget.name}: {budget.reason}.")
    await store.save_ceilings(edit.tx.db, raised)
    return True


def _ticket(cluster: ClusterRecord, nodes: int) -> Ticket:
    gpus, price = holding.of_nodes(cluster, nodes - cluster.held_nodes)
    asked_at = now() if cluster.was_up else cluster.created_at  # A failover keeps its place.
    return Ticket(
        budget_id="",
        why="",
        gpus=gpus,
        hourly_dollars=price,
        priority=(cluster.resources and cluster.resources.priority) or 0,
        since=cluster.ticket.since if cluster.ticket else asked_at,
    )


def _obstacle(budget: Budget, reading: Reading, cluster_id: str, ticket: Ticket) -> str | None:
    """Room that has come free goes to the queue first."""
    queue = rules.in_turn(reading.queue | {cluster_id: ticket})
    _, used = rules.admit(budget, reading.used, queue[: queue.index((cluster_id, ticket))])
    return rules.shortfall(budget, used, ticket)


def _is_hopeless(budget: Budget, cluster: ClusterRecord, ticket: Ticket) -> bool:
    """It would not fit in a new period, with nothing else running."""
    alone = rules.plus(rules.NOTHING, cluster.held_gpus, cluster.held_price)
    return rules.shortfall(budget, alone, ticket) is not None


async def _refuse(edit: Edit, budget: Budget, reading: Reading, why: str) -> None:
    name = edit.cluster.name
    detail = f"Budget {budget.name} has no room for {name}: {why}."
    hint = "`skybus budgets list` shows the limits, which an admin can change."
    edit.cluster.ticket = None
    failover.refuse(edit, Problem(code="over-budget", detail=detail, hint=hint))
    current = await store.publish_news(edit.tx, budget, reading)
    reason = f"cluster {name} of {edit.cluster.owner} was refused: {why}"
    await store.publish(edit.tx, "refused", current.model_copy(update={"reason": reason}))
    edit.tx.after_commit.append(metrics.REFUSALS.labels("refuse").inc)


def _queue(edit: Edit, budget: Budget, ticket: Ticket, why: str) -> None:
    cluster, why = edit.cluster, f"waiting for budget {budget.name}: {why}"
    if cluster.ticket is None or cluster.ticket.budget_id != budget.id:
        edit.note(why[0].upper() + why[1:])
        edit.tx.after_commit.append(metrics.REFUSALS.labels("queue").inc)
    cluster.ticket = ticket.model_copy(update={"budget_id": budget.id, "why": why})
    edit.moves_budgets = True  # Room may have been kept for it, at its old price.
