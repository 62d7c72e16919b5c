"""What a cluster tried, and when each of its nodes ran or was stopped, and at what price."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.tables import clusters, tries, usage
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.inventory import EndedBy, History, Try, Usage, UsageEvent
from skybus_shared.contracts.job_views import Launches, ListLaunches, TaskTry
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

_TRIES_SHOWN = 500
_INTERVALS_SHOWN = 1000
_BEGIN_TRY = Prepared(sa.insert(tries).inline())
_END_TRY = Prepared(sa.update(tries).filter_by(cluster_id=sa.bindparam("cluster"), ended_at=None))


async def begin_try(tx: Transaction, cluster_id: str, begun: Try) -> None:
    await _BEGIN_TRY.run(tx.db, {"cluster_id": cluster_id, **dict(begun)})


async def end_try(tx: Transaction, cluster_id: str, outcome: str, reason: str | None) -> None:
    ending = {"ended_at": now(), "outcome": outcome, "reason": reason}
    await _END_TRY.run(tx.db, {"cluster": cluster_id, **ending})


async def begin_usage(tx: Transaction, interval: Usage) -> None:
    await tx.db.execute(sa.insert(usage), dict(interval))
    tx.send(UsageEvent.of(interval))


async def end_usage(tx: Transaction, usage_id: str, moment: datetime, ended_by: EndedBy) -> Usage:
    ending = sa.update(usage).filter_by(id=usage_id).returning(usage)
    ended_at = sa.func.greatest(usage.c.started_at, moment)
    row = (await tx.db.execute(ending.values(ended_at=ended_at, ended_by=ended_by))).one()
    tx.send(UsageEvent.of(ended := Usage.model_validate(row._mapping)))
    return ended


async def read(db: AsyncConnection, cluster: Cluster) -> History:
    tried = sa.select(tries).filter_by(cluster_id=cluster.id).order_by(tries.c.id.desc())
    has_run = (usage.c.cluster_id == cluster.id) & (usage.c.state == "running")
    ran = sa.select(usage).where(has_run).order_by(usage.c.started_at.desc())
    span = sa.func.coalesce(usage.c.ended_at, now()) - usage.c.started_at
    price = sa.literal_column("(machine ->> 'hourly_price')::float", sa.Float)
    total = sa.select(sa.func.sum(sa.extract("epoch", span) * price / 3600))
    return History(
        name=cluster.name,
        cluster=cluster,
        tries=[
            Try.model_validate(row._mapping)
            for row in reversed((await db.execute(tried.limit(_TRIES_SHOWN))).all())
        ],
        usage=[
            Usage.model_validate(row._mapping)
            for row in reversed((await db.execute(ran.limit(_INTERVALS_SHOWN))).all())
        ],
        cost=await db.scalar(total.where(has_run)) or 0,
    )


async def list_launches(db: AsyncConnection, query: ListLaunches) -> Launches:
    """Of all the clusters that a task has asked for, also those that it never ran on."""
    its_own = (clusters.c.task_uid == query.task_uid) & (clusters.c.workspace == query.workspace)
    tried = sa.select(tries, clusters.c.name.label("cluster")).join(clusters).where(its_own)
    rows = await db.execute(tried.order_by(tries.c.id.desc()).limit(_TRIES_SHOWN))
    span = sa.func.coalesce(usage.c.ended_at, now()) - usage.c.started_at
    total = sa.select(sa.func.sum(sa.extract("epoch", span) * usage.c.hourly_price / 3600))
    return Launches(
        tries=[TaskTry.model_validate(row._mapping) for row in reversed(rows.all())],
        cost=await db.scalar(total.join_from(usage, clusters).where(its_own)) or 0,
    )
