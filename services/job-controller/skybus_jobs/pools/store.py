"""Reads and writes pools, and the seats in them."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs.pools.records import Line, PoolRecord, Share, Sitter
from skybus_jobs.tables import pools, seats
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.managed import MANAGED_SIGNAL, ManagedJob
from skybus_shared.contracts.pools import PoolEvent, PoolStatus
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

Asking = tuple[str, int, int]  # A task's uid, its step and its index.
HEAD_OF_LINE = 256  # The most tasks of one line that a pass seats.
_POOLS = sa.select(*pools.c[tuple(field.name for field in fields(PoolRecord))])
_BY_UID = pools.c.uid == sa.bindparam("pool")
_LOCK = Prepared(_POOLS.where(_BY_UID).with_for_update(key_share=True))
_CHANGE = Prepared(sa.update(pools).where(_BY_UID))
_in_pool = seats.c.pool_uid == sa.bindparam("pool")
_alike = seats.c["job_uid", "job_id", "step", "owner", "priority"]
_in_order = sa.func.array_agg(seats.c.task_uid).aggregate_order_by(seats.c.index)
_LINES = Prepared(
    sa.select(
        *_alike,
        sa.func.count().label("count"),
        sa.Grouping(_in_order)[1:HEAD_OF_LINE].label("first"),
    )
    .where(_in_pool, seats.c.answered_at.is_(None))
    .group_by(*_alike)
)
_SITTERS = Prepared(
    sa.select(*seats.c[tuple(field.name for field in fields(Sitter))]).where(
        _in_pool, seats.c.answered_at.is_not(None), seats.c.refusal.is_(None)
    )
)
_ANSWER = Prepared(sa.update(seats).where(seats.c.task_uid == sa.bindparam("task")))
_LEAVE = Prepared(
    sa.delete(seats).where(
        seats.c.task_uid == sa.any_(sa.bindparam("tasks", type_=sa.ARRAY(sa.Text)))
    )
)


def no_pool(name: str) -> Refusal:
    detail = f"There is no pool named {name}."
    return Refusal("not-found", detail, "`skybus jobs pool status` lists them.")


async def lock(db: AsyncConnection, uid: str) -> PoolRecord:
    return PoolRecord(**(await _LOCK.one(db, {"pool": uid}))._asdict())


async def named(db: AsyncConnection, workspace: str, name: str) -> PoolRecord | None:
    """The one that has this name, or else one that is still shutting down under it."""
    chosen = _POOLS.filter_by(workspace=workspace, name=name, ended=False).order_by(pools.c.removed)
    row = (await db.execute(chosen.limit(1))).first()
    return PoolRecord(**row._mapping) if row else None


async def uid_for_jobs(db: AsyncConnection, workspace: str, name: str) -> str:
    pool = await named(db, workspace, name)
    if pool is None or pool.removed:
        raise no_pool(name)
    return pool.published.uid


async def save(tx: Transaction, pool: PoolRecord, **shown: Any) -> None:
    """It is announced unless only its queue has changed, which its tasks' events tell."""
    before = pool.published
    changes = {name: value for name, value in shown.items() if value != getattr(before, name)}
    if changes:
        pool.published = before.model_copy(update=changes | {"version": before.version + 1})
    after = pool.published
    ended = after.status is PoolStatus.TERMINATED
    await _CHANGE.run(tx.db, {"pool": after.uid, **vars(pool), "ended": ended})
    if changes.keys() - {"running", "queued"}:
        tx.send(PoolEvent.of(after.status.lower() if "status" in changes else "changed", after))
        tx.signal(MANAGED_SIGNAL, after.uid)


async def change_seats(
    db: AsyncConnection,
    pool_uid: str,
    job: ManagedJob,
    leaving: Sequence[str],
    asking: Sequence[Asking],
) -> None:
    if leaving:
        await _LEAVE.run(db, {"tasks": list(leaving)})
    alike = {"pool_uid": pool_uid, "job_uid": job.uid, "job_id": job.id}
    alike |= {"owner": job.owner, "priority": job.priority}
    rows = [alike | {"task_uid": uid, "step": step, "index": index} for uid, step, index in asking]
    if rows:
        await db.execute(sa.insert(seats), rows)


async def waiting(db: AsyncConnection, uid: str) -> list[sa.Row[*tuple[Any, ...]]]:
    """The fields of each `Line`, but for its demand."""
    return await _LINES.rows(db, {"pool": uid})


async def sitters(db: AsyncConnection, uid: str) -> list[Sitter]:
    return [Sitter(*row) for row in await _SITTERS.rows(db, {"pool": uid})]


async def grant(db: AsyncConnection, shares: dict[str, Share], moment: datetime) -> None:
    rows = [{"task": uid, "share": share, "answered_at": moment} for uid, share in shares.items()]
    await _ANSWER.run(db, *rows)


async def evict(db: AsyncConnection, evicted: Sequence[Sitter], moment: datetime) -> None:
    await _ANSWER.run(db, *({"task": each.task_uid, "evict_at": moment} for each in evicted))


async def refuse(db: AsyncConnection, line: Line, why: str, moment: datetime) -> None:
    chosen = sa.update(seats).filter_by(job_uid=line.job_uid, step=line.step, answered_at=None)
    await db.execute(chosen.values(refusal=why, answered_at=moment))
