"""Reads and writes the job-controller's rows."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs import attempts, metrics, tables
from skybus_jobs.records import QUEUE, Entry
from skybus_jobs.tables import holds, jobs, queues
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.contracts.jobs import JOB_SIGNAL, Job, JobEvent
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction, Work

JOBS = sa.select(*jobs.c[tuple(Job.model_fields)])
_is_current = (tables.attempts.c.job_uid == jobs.c.uid) & (
    tables.attempts.c.epoch == jobs.c.attempt
)
_ENTRIES = (
    JOBS.add_columns(*jobs.c["needs", "cancelled", "traceparent"])
    .add_columns(*attempts.COLUMNS)
    .outerjoin(tables.attempts, _is_current)
    .where(jobs.c.ended_at.is_(None))
    .order_by(jobs.c.id)
)
_OF_CLUSTER = _ENTRIES.where(jobs.c.cluster_id == sa.bindparam("cluster_id"))
_LOCK_QUEUE = (
    sa.select(queues.c.cluster, queues.c.synced_at)
    .filter_by(cluster_id=sa.bindparam("cluster_id"))
    .with_for_update(key_share=True)
)
# A launch that came to nothing does not hide the jobs of the cluster before it.
_is_gone = sa.literal_column("cluster ->> 'wanted'") == ClusterStatus.TERMINATED.value
_LATEST = (
    sa.select(queues.c.cluster)
    .filter_by(workspace=sa.bindparam("workspace"), name=sa.bindparam("name"))
    .order_by(_is_gone & (queues.c.last_job_id == 0), queues.c.created_at.desc())
    .limit(1)
)


def _of_holder(column: sa.Column[str]) -> sa.ScalarSelect[str]:
    return sa.select(column).where(holds.c.cluster_id == sa.bindparam("id")).scalar_subquery()


_new_queue = insert(queues)
_KNOW_CLUSTER = Prepared(
    _new_queue.on_conflict_do_update(
        index_elements=[queues.c.cluster_id],
        set_={"version": _new_queue.excluded.version, "cluster": _new_queue.excluded.cluster},
        where=_new_queue.excluded.version > queues.c.version,
    ).returning(queues.c.last_job_id, *map(_of_holder, holds.c["kind", "key"]))
)
_CHANGE_JOB = sa.update(jobs).where(jobs.c.uid == sa.bindparam("job_uid"))


def job_of(row: sa.Row[*tuple[Any, ...]]) -> Job:
    return Job.model_validate(row._mapping)


async def know_cluster(db: AsyncConnection, cluster: Cluster) -> Work | None:
    """Keeps the newest version. News concerns its queue, if that has had jobs, or its holder."""
    row = cluster.model_dump(include={"id", "owner", "workspace", "name", "created_at", "version"})
    told = await _KNOW_CLUSTER.first(db, row | {"cluster_id": cluster.id, "cluster": cluster})
    last_job_id, kind, key = told or (0, None, None)
    return (QUEUE, cluster.id) if last_job_id else (kind, key) if kind and key else None


async def cluster_named(db: AsyncConnection, workspace: str, name: str) -> Cluster:
    """The last cluster that had this name. Its jobs can be read after it is gone."""
    cluster: Cluster | None = await db.scalar(_LATEST, {"workspace": workspace, "name": name})
    if cluster is None:
        raise Refusal.no_cluster(name)
    return cluster


async def lock_queue(db: AsyncConnection, cluster_id: str) -> sa.Row[*tuple[Any, ...]]:
    return (await db.execute(_LOCK_QUEUE, {"cluster_id": cluster_id})).one()


async def unfinished(db: AsyncConnection, cluster_id: str) -> list[Entry]:
    return [_entry_of(row) for row in await db.execute(_OF_CLUSTER, {"cluster_id": cluster_id})]


async def unfinished_on(db: AsyncConnection, cluster_ids: list[str]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {cluster_id: [] for cluster_id in cluster_ids}
    listed = sa.literal(cluster_ids, sa.ARRAY(sa.Text))
    for row in await db.execute(_ENTRIES.where(jobs.c.cluster_id == sa.any_(listed))):
        entry = _entry_of(row)
        found[entry.job.cluster_id].append(entry)
    return found


def _entry_of(row: sa.Row[*tuple[Any, ...]]) -> Entry:
    return Entry(job_of(row), row.needs, row.cancelled, row.traceparent, attempts.from_row(row))


async def change_job(tx: Transaction, entry: Entry, **values: Any) -> None:
    """Saves and announces whichever of these values are new."""
    before = entry.job
    changes = {name: value for name, value in values.items() if value != getattr(before, name)}
    if not changes:
        return
    changes["version"] = before.version + 1
    job = entry.job = before.model_copy(update=changes)
    await tx.db.execute(_CHANGE_JOB, {"job_uid": job.uid, **changes})
    verb = job.status.lower() if "status" in changes else "changed"
    tx.send(JobEvent.of(verb, job), traceparent=entry.traceparent)
    tx.signal(JOB_SIGNAL, job.uid)
    metrics.note_job(tx, before, job)
