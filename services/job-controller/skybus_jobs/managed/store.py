"""Reads and writes managed jobs and their tasks."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs import attempts, tables
from skybus_jobs.managed.graph import Tally
from skybus_jobs.managed.records import JobRecord, Memory, Seat, Stage, TaskRecord, Turn
from skybus_jobs.managed.waits import Mark
from skybus_jobs.records import MANAGED
from skybus_jobs.tables import blueprints, managed_jobs, seats, task_marks, tasks
from skybus_shared import fit
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.managed import (
    MANAGED_SIGNAL,
    Blueprint,
    ManagedJob,
    ManagedJobEvent,
    ManagedStatus,
)
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

TURNS_AT_ONCE = 500  # Of the tasks that are cancelled before they have begun.
MARKS_KEPT = 500  # Of each task, which may look for capacity for weeks.
_BLUEPRINTS_KEPT = 2000
_TASK_FIELDS = [field.name for field in fields(TaskRecord)]
_TASK_CHANGES = _TASK_FIELDS[_TASK_FIELDS.index("version") :]
_FINAL = [status for status in ManagedStatus if status.is_final]
JOBS = sa.select(*managed_jobs.c[tuple(field.name for field in fields(JobRecord))])
_LOCK = Prepared(JOBS.filter_by(uid=sa.bindparam("uid")).with_for_update(key_share=True))
_CHANGE_JOB = Prepared(sa.update(managed_jobs).where(managed_jobs.c.uid == sa.bindparam("job")))
_CHANGE_TASK = Prepared(sa.update(tasks).where(tasks.c.uid == sa.bindparam("task")))
_of_job = tasks.c.job_uid == sa.bindparam("job")
_is_answered = (seats.c.job_uid == sa.bindparam("job")) & seats.c.answered_at.is_not(None)
_with_seats = sa.select(seats.c.task_uid).where(_is_answered)
_active = sa.select(tasks.c.uid).where(_of_job, tasks.c.stage == Stage.ACTIVE)
_called_off = (
    sa.select(tasks.c.uid)
    .where(_of_job, tasks.c.stage.in_([Stage.WAITING, Stage.QUEUED]))
    .where(tasks.c.cancelled.is_not(None))
    .limit(TURNS_AT_ONCE)
)
_is_open = sa.and_(
    tables.attempts.c.job_uid == tasks.c.uid,
    tables.attempts.c.epoch == tasks.c.attempts,
    tables.attempts.c.ending.is_(None),
)


def _turns_of(due: sa.Subquery) -> sa.Select[*tuple[Any, ...]]:
    return (
        sa.select(tasks, *attempts.COLUMNS, *seats.c["task_uid", "share", "refusal", "evict_at"])
        .join_from(due, tasks, tasks.c.uid == due.c[0])
        .outerjoin(tables.attempts, _is_open)
        .outerjoin(seats, seats.c.task_uid == tasks.c.uid)
        .order_by(tasks.c.index)
    )


_TURNS = Prepared(_turns_of(sa.union(_active, _with_seats, _called_off).subquery()))
_JUST_SEATED = Prepared(_turns_of(_with_seats.subquery()).where(tasks.c.stage == Stage.QUEUED))
_alike = *tasks.c["step", "stage", "status"], tasks.c.cancelled.is_not(None)
_TALLY = Prepared(
    sa.select(
        *_alike,
        sa.func.count(),
        *(sa.func.sum(column) for column in tasks.c["recoveries", "cost", "saved"]),
        sa.func.min(tasks.c.started_at),
        sa.func.max(tasks.c.ended_at),
    )
    .where(_of_job)
    .group_by(*_alike)
    .order_by(tasks.c.step)
)
_is_its_mark = task_marks.c.task_uid == sa.bindparam("task")
_its_marks = sa.select(task_marks.c.id).where(_is_its_mark).order_by(task_marks.c.id.desc())
_newest_to_go = _its_marks.offset(MARKS_KEPT - 1).limit(1).correlate(None).scalar_subquery()
_make_room = sa.delete(task_marks).where(_is_its_mark, task_marks.c.id <= _newest_to_go)
_ADD_MARK = Prepared(
    sa.insert(task_marks).values(task_uid=sa.bindparam("task")).add_cte(_make_room.cte())
)


class Blueprints:
    """They never change, so those in use are kept in memory."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Blueprint] = OrderedDict()

    async def of(self, db: AsyncConnection, job_uid: str) -> Blueprint:
        blueprint = (
            self._kept.pop(job_uid, None)
            or (
                await db.execute(sa.select(blueprints.c.blueprint).filter_by(job_uid=job_uid))
            ).scalar_one()
        )
        self._kept[job_uid] = blueprint
        if len(self._kept) > _BLUEPRINTS_KEPT:
            self._kept.popitem(last=False)
        return blueprint


def no_job(job_id: int | None) -> Refusal:
    detail = "You have no managed jobs." if job_id is None else f"There is no managed job {job_id}."
    return Refusal("job-not-found", detail, "`skybus jobs queue` lists them.")


async def lock(db: AsyncConnection, uid: str) -> JobRecord:
    return JobRecord(**(await _LOCK.one(db, {"uid": uid}))._asdict())


async def lock_where(db: AsyncConnection, *conditions: sa.ColumnElement[bool]) -> list[JobRecord]:
    chosen = JOBS.where(*conditions).order_by(managed_jobs.c.id).with_for_update(key_share=True)
    return [JobRecord(**row._mapping) for row in await db.execute(chosen)]


async def numbered(db: AsyncConnection, workspace: str, job_id: int) -> JobRecord:
    row = (await db.execute(JOBS.filter_by(workspace=workspace, id=job_id))).first()
    if row is None:
        raise no_job(job_id)
    return JobRecord(**row._mapping)


async def find_task(db: AsyncConnection, job: ManagedJob, which: str) -> TaskRecord:
    """A number is an index before it is a name."""
    is_number = which.isascii() and which.isdigit() and len(which) < 9
    chosen = (tasks.c.index == (int(which) if is_number else -1)) | (tasks.c.name == which)
    found = sa.select(tasks).where(tasks.c.job_uid == job.uid, chosen)
    row = (await db.execute(found.order_by(tasks.c.name == which, tasks.c.index))).first()
    if row is None:
        hint = f"`skybus jobs queue {job.id}` lists its tasks."
        if job.schedule:
            hint = "It is a schedule, and each of its runs is a job of its own."
        raise Refusal("job-not-found", f"Job {job.id} has no task {which}.", hint)
    return TaskRecord(**row._mapping)


def listed(job: ManagedJob) -> dict[str, Any]:
    """The columns that listings filter by."""
    row = {name: getattr(job, name) for name in ("status", "ended_at")}
    return row | {"published": job, "place": job.machine and fit.spell_place(job.machine).lower()}


async def change(tx: Transaction, job: JobRecord, **values: Any) -> None:
    for name, value in values.items():
        setattr(job, name, value)
    await _CHANGE_JOB.run(tx.db, {"job": job.published.uid, **values})


async def publish(tx: Transaction, job: JobRecord, **values: Any) -> bool:
    """Saves and announces whichever of these values are new."""
    before = job.published
    changes = {name: value for name, value in values.items() if value != getattr(before, name)}
    if not changes:
        return False
    after = job.published = before.model_copy(update=changes | {"version": before.version + 1})
    await _CHANGE_JOB.run(tx.db, {"job": after.uid, **listed(after)})
    verb = "deadline_at_risk" if changes.get("deadline_risk") else "changed"
    verb = after.status.lower() if "status" in changes else verb
    tx.send(ManagedJobEvent.of(verb, after), traceparent=job.traceparent)
    tx.signal(MANAGED_SIGNAL, after.uid)
    return True


async def turns(
    db: AsyncConnection, job_uid: str, blueprint: Blueprint, *, just_seated: bool
) -> list[Turn]:
    found = []
    for row in await (_JUST_SEATED if just_seated else _TURNS).rows(db, {"job": job_uid}):
        task = TaskRecord(*row[: len(_TASK_FIELDS)])
        seat = Seat(row.share, row.refusal, row.evict_at) if row.task_uid else None
        memory = task.memory or Memory()
        found.append(Turn(task, blueprint.steps[task.step], memory, attempts.from_row(row), seat))
    return found


async def save_tasks(db: AsyncConnection, changed: Sequence[TaskRecord]) -> None:
    rows = [{"task": t.uid, **{name: getattr(t, name) for name in _TASK_CHANGES}} for t in changed]
    await _CHANGE_TASK.run(db, *rows)


async def save_marks(db: AsyncConnection, marks: Sequence[tuple[str, Mark]]) -> None:
    """Each comes with its task's uid."""
    await _ADD_MARK.run(db, *({"task": uid, **mark._asdict()} for uid, mark in marks))


async def tally(db: AsyncConnection, job_uid: str) -> list[Tally]:
    return [Tally._make(row) for row in await _TALLY.rows(db, {"job": job_uid})]


async def admit(
    db: AsyncConnection, job_uid: str, step: int, count: int, stage: Stage
) -> list[Any]:
    """Returns the uid and the index of each."""
    waiting = sa.select(tasks.c.uid).filter_by(
        job_uid=job_uid, step=step, stage=Stage.WAITING, cancelled=None
    )
    first = tasks.c.uid.in_(waiting.order_by(tasks.c.index).limit(count))
    moved = sa.update(tasks).where(first).values(stage=stage)
    return list(await db.execute(moved.returning(*tasks.c["uid", "index"])))


async def cancel_tasks(
    tx: Transaction,
    job_uid: str,
    why: str,
    *only: sa.ColumnElement[bool],
    at: datetime | None = None,
) -> None:
    """A second cancel can cut the grace of the first short, and cannot lengthen it."""
    chosen = sa.update(tasks).where(
        tasks.c.job_uid == job_uid, tasks.c.status.not_in(_FINAL), *only
    )
    sooner = sa.func.least(tasks.c.cancel_at, at) if at else None
    cancel_at = sa.case((tasks.c.cancelled.is_(None) | tasks.c.cancel_at.is_not(None), sooner))
    await tx.db.execute(
        chosen.values(
            cancelled=sa.func.coalesce(tasks.c.cancelled, why), cancel_at=at and cancel_at
        )
    )
    tx.wake(MANAGED, job_uid)


async def cancel(tx: Transaction, job: JobRecord, why: str, *, at: datetime | None = None) -> None:
    """From this commit on, none of its tasks starts an attempt, and it can only end cancelled."""
    await change(tx, job, cancelled=job.cancelled or why)
    await cancel_tasks(tx, job.published.uid, why, at=at)
    await publish(tx, job, status=ManagedStatus.CANCELLING, reason=job.cancelled, next_run_at=None)
