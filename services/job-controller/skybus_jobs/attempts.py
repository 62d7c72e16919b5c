"""Stores attempts, and what their nodes report. It is the same for every kind of job."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs.records import Attempt
from skybus_jobs.tables import attempts, progress
from skybus_shared.contracts.attempts import Progress, RecordProgress
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.tables import Json
from skybus_shared.runtime.transaction import Transaction, Work

_FIELDS = [field.name for field in fields(Attempt)]
_ORDERS = "version", "run_allowed", "stopping", "notice", "peers"
_reported = sa.func.jsonb_object_agg(progress.c.rank, progress.c.progress, type_=JSONB)
# To add to a query that joins `attempts`, for `from_row` to read.
COLUMNS = (
    *(attempts.c[name].label(f"attempt_{name}") for name in _FIELDS),
    sa.type_coerce(
        sa.select(_reported).where(progress.c.attempt_id == attempts.c.id).scalar_subquery(),
        Json(dict[int, Progress]),
    ).label("attempt_reported"),
)
_ADD = Prepared(sa.insert(attempts))
_CHANGE = Prepared(sa.update(attempts).where(attempts.c.id == sa.bindparam("attempt")))
# It locks no row that a reconciler writes.
_RECORD = Prepared(
    sa.text("""
    WITH news AS (
        INSERT INTO progress VALUES (:attempt, :rank, :stage, :progress)
        ON CONFLICT (attempt_id, rank) DO UPDATE
        SET stage = excluded.stage, progress = excluded.progress
        WHERE excluded.stage > progress.stage
        RETURNING attempt_id
    )
    SELECT watcher_kind, watcher_key FROM attempts JOIN news ON id = attempt_id
""").bindparams(sa.bindparam("progress", type_=Json(Progress)))
)


def from_row(row: sa.Row[*tuple[Any, ...]]) -> Attempt | None:
    if row.attempt_id is None:
        return None
    values = {name: getattr(row, f"attempt_{name}") for name in _FIELDS}
    for rank, reported in (row.attempt_reported or {}).items():
        values["ranks"][rank] = values["ranks"][rank].model_copy(update={"progress": reported})
    return Attempt(**values)


async def of_jobs(db: AsyncConnection, job_uids: Sequence[str]) -> dict[str, Attempt]:
    """For work that has only one attempt."""
    if not job_uids:
        return {}
    rows = await db.execute(sa.select(*COLUMNS).where(attempts.c.job_uid.in_(job_uids)))
    return {attempt.job_uid: attempt for row in rows if (attempt := from_row(row))}


async def add(db: AsyncConnection, watcher: Work, new: Sequence[Attempt]) -> None:
    """`watcher` is woken by each report."""
    watched = {"watcher_kind": watcher[0], "watcher_key": watcher[1]}
    await _ADD.run(db, *(vars(attempt) | watched for attempt in new))


async def save_orders(db: AsyncConnection, changed: Sequence[Attempt]) -> None:
    rows = [{"attempt": a.id, **{name: getattr(a, name) for name in _ORDERS}} for a in changed]
    await _CHANGE.run(db, *rows)


async def record_progress(tx: Transaction, report: RecordProgress) -> None:
    news = {"rank": report.rank, "stage": report.progress.stage, "progress": report.progress}
    if watcher := await _RECORD.first(tx.db, {"attempt": report.attempt_id, **news}):
        tx.wake(watcher.watcher_kind, watcher.watcher_key)
