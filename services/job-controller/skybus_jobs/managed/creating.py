"""Stores a new managed job: one that a user launched, or a run of a schedule."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_jobs.managed import expanding, store, timetable
from skybus_jobs.managed.records import JobRecord
from skybus_jobs.records import MANAGED
from skybus_jobs.tables import blueprints, counters, managed_jobs, tasks
from skybus_shared import fit
from skybus_shared.contracts.base import Command, Owned, now
from skybus_shared.contracts.managed import (
    Blueprint,
    Counts,
    ManagedJob,
    ManagedJobEvent,
    ManagedStatus,
)
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.transaction import Transaction

_NEXT_ID = (
    insert(counters)
    .values(last_managed_id=1)
    .on_conflict_do_update(
        index_elements=[counters.c.workspace],
        set_={"last_managed_id": counters.c.last_managed_id + 1},
    )
    .returning(counters.c.last_managed_id)
)


async def create(
    tx: Transaction,
    asker: Owned,
    uid: str,
    blueprint: Blueprint,
    pool_uid: str | None,
    parent: JobRecord | None,
) -> JobRecord:
    moment, schedule = now(), blueprint.schedule
    its_tasks = [] if schedule else expanding.tasks_of(uid, blueprint)
    shown = ManagedJob(
        **asker.ownership(),
        id=(await tx.db.execute(_NEXT_ID, {"workspace": asker.workspace})).scalar_one(),
        uid=uid,
        name=blueprint.name,
        kind=blueprint.kind,
        version=1,
        status=ManagedStatus.SCHEDULED if schedule else ManagedStatus.PENDING,
        priority=blueprint.priority,
        pool=blueprint.pool,
        resources=fit.spell_demand(blueprint.steps[0].demand),
        tasks=Counts(total=len(its_tasks), pending=len(its_tasks)),
        deadline=None if schedule else expanding.last_deadline(blueprint, moment),
        schedule=schedule,
        next_run_at=timetable.next_after(schedule, moment) if schedule else None,
        parent_id=parent.published.id if parent else None,
        request_id=asker.request_id if isinstance(asker, Command) else None,
        submitted_at=moment,
    )
    job = JobRecord(
        published=shown,
        pool_uid=pool_uid,
        parent_uid=parent.published.uid if parent else None,
        secrets_id=blueprint.secrets_id,
        cancelled=None,
        begun_at=moment,
        resync_at=None,
        expired=False,
        traceparent=telemetry.traceparent(),
    )
    fixed = shown.model_dump(include={"uid", "owner", "workspace", "id", "name", "pool"})
    fixed |= {"submitted_at": moment, "folded_name": shown.name and shown.name.casefold()}
    row = vars(job) | fixed | store.listed(shown)
    await tx.db.execute(sa.insert(managed_jobs), row)
    await tx.db.execute(sa.insert(blueprints), {"job_uid": uid, "blueprint": blueprint})
    if its_tasks:
        await tx.db.execute(sa.insert(tasks), [vars(task) for task in its_tasks])
    tx.send(ManagedJobEvent.of("submitted", shown))
    tx.wake(MANAGED, uid)
    return job
