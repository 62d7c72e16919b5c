"""Takes down clusters that have been stopped for longer than `keep_stopped_days`."""

from datetime import timedelta

import sqlalchemy as sa

from skybus_provisioner.editing import editing
from skybus_provisioner.tables import clusters
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.runtime.service import Service

_STOPPED = sa.select(clusters.c.id).filter_by(wanted=Status.STOPPED, status=Status.STOPPED)


async def take_down(service: Service, keep_days: float | None) -> None:
    if keep_days is None:
        return
    forgotten = _STOPPED.where(clusters.c.status_since < now() - timedelta(days=keep_days))
    async with service.connection() as db:
        cluster_ids = (await db.scalars(forgotten)).all()
    for cluster_id in cluster_ids:
        async with service.transaction() as tx, editing(tx, cluster_id) as edit:
            # Asked again under its lock, as someone may have just started it.
            if await tx.db.scalar(forgotten.filter_by(id=cluster_id)):
                why = f"it was stopped for longer than keep_stopped_days ({keep_days:g})"
                edit.want(Status.TERMINATED, why)
