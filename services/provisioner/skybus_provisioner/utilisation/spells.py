"""A cluster's idle spell: `gpu.idle` once when it begins, and `gpu.busy` when it ends."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.records import NodeRecord, NodeState
from skybus_provisioner.tables import clusters, idle_spells, nodes, quiet_gpus
from skybus_provisioner.utilisation.quiet import Since
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.contracts.utilisation import GpuEvent, IdleGpus
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_COUNTS = sa.exists().where(
    nodes.c.id == quiet_gpus.c.node_id,
    nodes.c.state == NodeState.RUNNING,
    clusters.c.id == nodes.c.cluster_id,
    clusters.c.stops == quiet_gpus.c.stops,
)
_TALLY = sa.select(sa.func.count(), sa.func.min(quiet_gpus.c.since)).where(
    quiet_gpus.c.cluster_id == sa.bindparam("cluster"), _COUNTS
)
_LOCK = (
    insert(idle_spells)
    .values(cluster_id=sa.bindparam("cluster"), version=0)
    .on_conflict_do_update(index_elements=["cluster_id"], set_={"version": idle_spells.c.version})
    .returning(*idle_spells.c["version", "announced"])
)


async def on_record(db: AsyncConnection, node_id: str) -> Since:
    listing = sa.select(*quiet_gpus.c["device", "since"]).filter_by(node_id=node_id).where(_COUNTS)
    return dict((await db.execute(listing)).tuples().all())


async def record(tx: Transaction, node: NodeRecord, quiet: Since, *, is_idle: bool) -> None:
    """The spell begins with the first idle node, and lasts while any GPU is on record."""
    which = {"cluster": node.cluster_id}
    version, announced = (await tx.db.execute(_LOCK, which)).one()
    published = sa.select(clusters.c.published).filter_by(id=node.cluster_id)
    cluster: Cluster = (await tx.db.execute(published)).scalar_one()
    if not await tx.db.scalar(_TALLY, which):
        announced = None  # The nodes of its last spell have stopped, or are gone.
    await tx.db.execute(sa.delete(quiet_gpus).filter_by(node_id=node.id))
    if quiet:
        common = {"node_id": node.id, "cluster_id": cluster.id, "stops": cluster.stops}
        rows = [common | {"device": device, "since": since} for device, since in quiet.items()]
        await tx.db.execute(sa.insert(quiet_gpus), rows)
    count, earliest = (await tx.db.execute(_TALLY, which)).one()
    if announced and not count:
        version += 1
        tx.send(GpuEvent.of("busy", announced.model_copy(update={"gpus": 0}), version))
        announced = None
    elif is_idle and count and not announced and cluster.wanted is ClusterStatus.UP:
        version += 1
        announced = IdleGpus(
            **cluster.ownership(),
            cluster_id=cluster.id,
            cluster=cluster.name,
            gpus=count,
            idle_since=earliest,
            hourly_price=cluster.hourly_price,
        )
        tx.send(GpuEvent.of("idle", announced, version))
    change = sa.update(idle_spells).filter_by(cluster_id=cluster.id)
    await tx.db.execute(change.values(version=version, announced=announced))


async def forget_ended(service: Service) -> None:
    is_gone = sa.exists().where(
        clusters.c.id == idle_spells.c.cluster_id, clusters.c.status == ClusterStatus.TERMINATED
    )
    async with service.connection() as db:
        await db.execute(sa.delete(quiet_gpus).where(~_COUNTS))
        await db.execute(sa.delete(idle_spells).where(is_gone))
