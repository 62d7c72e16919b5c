"""The questions that the job-controller answers."""

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs import store
from skybus_jobs.tables import jobs
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.jobs import GetJob, Job, ListJobs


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
