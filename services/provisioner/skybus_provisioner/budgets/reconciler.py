"""Watches one budget: tells of its status, calls its queue, and stops what it cannot carry."""

from skybus_provisioner.budgets import rules, store
from skybus_provisioner.editing import editing
from skybus_provisioner.records import CLUSTER
from skybus_shared.contracts.budgets import Budget, BudgetStatus
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.placement import STOP
from skybus_shared.runtime.leases import Lease

_LOOK_SECONDS = 300  # In case a wake-up was missed.


async def reconcile(lease: Lease) -> float | None:
    async with lease.transaction() as tx:
        if (budget := await store.lock(tx.db, id=lease.key)) is None:
            return None
        reading = await store.read(tx.db, budget)
        budget = await store.publish_news(tx, budget, reading)
        await store.save_ceilings(tx.db, {budget.id: reading.ceiling()})
        for cluster_id in rules.admit(budget, reading.used, rules.in_turn(reading.queue))[0]:
            tx.wake(CLUSTER, cluster_id)
        is_stopping = budget.stop_running and budget.status is BudgetStatus.EXCEEDED
        holders = await store.holders(tx.db, budget) if is_stopping else []
    # Only now, since a cluster's row is always locked before a budget's.
    for cluster_id in rules.to_stop(budget, reading.used, holders):
        await _stop(lease, budget, cluster_id)
    seconds = rules.seconds_to_news(budget, reading.used, reading.rate, reading.at)
    return min(seconds, _LOOK_SECONDS)


async def _stop(lease: Lease, budget: Budget, cluster_id: str) -> None:
    """A user's cluster keeps its disks if it can. A controller asks for another, which waits."""
    async with lease.transaction() as tx, editing(tx, cluster_id) as edit:
        cluster = edit.cluster
        if cluster.wanted is ClusterStatus.UP and cluster.machine:
            is_kept = cluster.was_up and STOP in cluster.machine.features and not cluster.managed_by
            status = ClusterStatus.STOPPED if is_kept else ClusterStatus.TERMINATED
            edit.want(status, f"budget {budget.name} is exceeded: {budget.reason}")
