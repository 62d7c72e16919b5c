"""Reads the provisioner's rows, and keeps what it knows of jobs."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.records import ClusterRecord, NodeRecord, NodeState, Role
from skybus_provisioner.tables import clusters, installation, known_jobs, nodes
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.runtime.prepared import Prepared

_by_id = sa.select(clusters).filter_by(id=sa.bindparam("id"))
_CLUSTER = Prepared(_by_id)
_LOCK_CLUSTER = Prepared(_by_id.with_for_update(key_share=True))
_IS_CLEARED = (nodes.c.state == NodeState.GONE) & nodes.c.called_at.is_(None)
_NODES = Prepared(
    sa.select(nodes)
    .where(nodes.c.cluster_id == sa.bindparam("id"), (nodes.c.role != Role.RETIRED) | ~_IS_CLEARED)
    .order_by(nodes.c.index)
)
_LATEST = Prepared(
    sa.select(clusters.c.published)
    .filter_by(workspace=sa.bindparam("workspace"), name=sa.bindparam("name"))
    .order_by((clusters.c.wanted == ClusterStatus.TERMINATED), clusters.c.created_at.desc())
    .limit(1)
)
_LOCK_NAME = Prepared("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))")
_EXISTS = Prepared(sa.select(clusters.c.id).filter_by(id=sa.bindparam("id")))
_PAUSED = sa.select(clusters).where(
    sa.text("wanted <> 'TERMINATED' AND effort ->> 'retry_at' IS NOT NULL"),
    clusters.c.managed_by.is_not(None),
    clusters.c.machine.is_(None),
)
_new_job = insert(known_jobs)
_KNOW_JOB = _new_job.on_conflict_do_update(
    index_elements=list(known_jobs.primary_key),
    set_={"ended": True},
    where=_new_job.excluded.ended & ~known_jobs.c.ended,
).returning(known_jobs.c.ended)


async def load(
    db: AsyncConnection, cluster_id: str, *, lock: bool = False
) -> tuple[ClusterRecord, list[NodeRecord]]:
    """A transaction that changes anything of a cluster locks the cluster's row first."""
    row = await (_LOCK_CLUSTER if lock else _CLUSTER).one(db, {"id": cluster_id})
    node_rows = await _NODES.rows(db, {"id": cluster_id})
    return ClusterRecord(**row._asdict()), [NodeRecord(**node._asdict()) for node in node_rows]


async def lock_name(db: AsyncConnection, workspace: str, name: str) -> None:
    """There may be no row to lock yet, and two replicas must not both create one."""
    await _LOCK_NAME.run(db, {"name": f"cluster {workspace} {name}"})


async def exists(db: AsyncConnection, cluster_id: str) -> bool:
    return await _EXISTS.first(db, {"id": cluster_id}) is not None


async def paused(db: AsyncConnection) -> list[ClusterRecord]:
    """Managed clusters that found no room, and will try again."""
    return [ClusterRecord(**row._mapping) for row in await db.execute(_PAUSED)]


async def latest_named(db: AsyncConnection, workspace: str, name: str) -> Cluster | None:
    """The cluster that has this name, or else the last one that had it."""
    row = await _LATEST.first(db, {"workspace": workspace, "name": name})
    return row.published if row else None


async def existing(db: AsyncConnection, workspace: str, name: str) -> Cluster:
    cluster = await latest_named(db, workspace, name)
    if cluster is None or cluster.status is ClusterStatus.TERMINATED:
        raise Refusal.no_cluster(name)
    return cluster


async def clusters_of(db: AsyncConnection, node_ids: set[str]) -> set[str]:
    return set(await db.scalars(sa.select(nodes.c.cluster_id).where(nodes.c.id.in_(node_ids))))


async def installation_id(db: AsyncConnection) -> str:
    return str(await db.scalar(sa.select(installation.c.id)))


async def know_job(db: AsyncConnection, cluster_id: str, uid: str, *, ended: bool) -> bool:
    """Returns whether it is news that the job has ended."""
    return bool(await db.scalar(_KNOW_JOB, {"cluster_id": cluster_id, "uid": uid, "ended": ended}))


async def open_jobs(db: AsyncConnection, cluster_id: str) -> dict[str, datetime]:
    """The oldest few, which is enough to know that there are some."""
    oldest = (
        sa.select(known_jobs.c.uid, known_jobs.c.known_since)
        .where(known_jobs.c.cluster_id == cluster_id, ~known_jobs.c.ended)
        .order_by(known_jobs.c.known_since)
        .limit(10)
    )
    return {row.uid: row.known_since for row in await db.execute(oldest)}
