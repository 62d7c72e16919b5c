"""The clusters that managed jobs and pools hold, as the provisioner last described them."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs import store
from skybus_jobs.tables import holds, queues
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.clusters import Cluster, GetCluster, KeepCluster
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction, Work

_IDS = sa.any_(sa.bindparam("ids", type_=sa.ARRAY(sa.Text)))
_KNOWN = Prepared(sa.select(queues.c.cluster).where(queues.c.cluster_id == _IDS))
_HOLD = Prepared(insert(holds).on_conflict_do_nothing())


async def known(db: AsyncConnection, ids: Collection[str]) -> dict[str, Cluster]:
    found = await _KNOWN.rows(db, {"ids": list(ids)}) if ids else ()
    return {cluster.id: cluster for (cluster,) in found}


async def send(tx: Transaction, holder: Work, orders: Collection[KeepCluster]) -> None:
    """From now on, news of these clusters wakes the holder."""
    rows = [{"cluster_id": order.id, "kind": holder[0], "key": holder[1]} for order in orders]
    await _HOLD.run(tx.db, *rows)
    for order in orders:
        tx.send(order)


async def forget(db: AsyncConnection, ids: Collection[str]) -> None:
    if ids:
        await db.execute(sa.delete(holds).where(holds.c.cluster_id == _IDS), {"ids": list(ids)})


async def ask_about(
    service: Service, lease: Lease, asker: Owned, seen: Iterable[tuple[str, Cluster | None]]
) -> None:
    """In case an event was lost."""
    for cluster_id, last in seen:
        query = GetCluster(**asker.ownership(), name="", id=cluster_id)
        try:
            cluster = await service.bus.ask(query, patience=0)
        except Refusal as refusal:
            if refusal.problem.code == "unavailable":
                return
            continue
        if last is None or cluster.version > last.version:
            async with lease.transaction() as tx:
                await store.know_cluster(tx.db, cluster)
                tx.wake(lease.kind, lease.key)
