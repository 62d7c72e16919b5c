"""The questions that the job-controller answers."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs import scheduling, store
from skybus_jobs.tables import jobs, queues
from skybus_shared import accelerators
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.jobs import GetJob, Job, ListJobs
from skybus_shared.contracts.prices import GpuRow, ListClusterGpus

_UP_WITH_GPUS = sa.text(
    "cluster ->> 'status' = 'UP' AND cluster #> '{nodes,0,gpus}' <> '[]' "
    "AND cluster ->> 'managed_by' IS NULL"
)


async def get_job(db: AsyncConnection, query: GetJob) -> Job:
    if query.uid:
        chosen = store.JOBS.filter_by(uid=query.uid, workspace=query.workspace)
    else:
        cluster = await store.cluster_named(db, query.workspace, query.cluster_name)
        chosen = store.JOBS.filter_by(cluster_id=cluster.id).order_by(jobs.c.id.desc())
        if query.id is not None:
            chosen = chosen.filter_by(id=query.id)
    row = (await db.execute(chosen.limit(1))).first()
    if row is None:
        raise Refusal.no_job(query.cluster_name, query.id)
    return store.job_of(row)


async def list_jobs(db: AsyncConnection, query: ListJobs) -> Page[Job]:
    cluster = await store.cluster_named(db, query.workspace, query.cluster_name)
    listing = store.JOBS.filter_by(cluster_id=cluster.id).order_by(jobs.c.id.desc())
    if not query.all_users:
        listing = listing.filter_by(owner=query.owner)
    if query.skip_finished:
        listing = listing.filter_by(ended_at=None)
    if query.after is not None:
        listing = listing.where(jobs.c.id < query.after)
    found = [store.job_of(row) for row in await db.execute(listing.limit(query.limit + 1))]
    return Page[Job].cut(found, query.limit, lambda last: str(last.id))


async def list_cluster_gpus(db: AsyncConnection, query: ListClusterGpus) -> Page[GpuRow]:
    listing = sa.select(queues.c.cluster).where(
        queues.c.workspace == query.workspace, _UP_WITH_GPUS
    )
    clusters = list(await db.scalars(listing.order_by(queues.c.name)))
    unfinished, rows = await store.unfinished_on(db, [cluster.id for cluster in clusters]), []
    for cluster in clusters:
        about = {"cloud", "region", "instance_type", "cpus", "memory", "gpu_memory"}
        name = next(iter(cluster.machine.accelerators or ()), "")
        row = GpuRow(
            **cluster.machine.model_dump(include=about),
            name=name,
            model=accelerators.key(name),
            count=sum(len(node.gpus) for node in cluster.nodes),
            free=scheduling.free_gpus(cluster.nodes, unfinished[cluster.id]),
            cluster=cluster.name,
            hourly_price=cluster.hourly_price,
        )
        rows.append(row)
    return Page[GpuRow](items=rows)
