"""The stored waits of tasks, in real Postgres."""

from pathlib import Path

import pytest
import sqlalchemy as sa

import skybus_jobs
from skybus_jobs.managed import store
from skybus_jobs.managed.waits import Mark
from skybus_jobs.tables import task_marks
from skybus_shared.contracts.managed import ManagedStatus
from skybus_shared.runtime import database, schemas
from skybus_shared.runtime.service import Service
from tests.rules.managed import at

MIGRATIONS = Path(skybus_jobs.__file__).with_name("migrations")


@pytest.fixture
async def service(settings):
    service = Service("job-controller", settings(), migrations=MIGRATIONS)
    await schemas.migrate(service._pool, database.SCHEMAS[service.name], MIGRATIONS)
    yield service
    await service._pool.close()


async def test_a_task_that_waits_for_weeks_keeps_only_its_latest_waits(service):
    marks = [Mark(at(n), ManagedStatus.STARTING, f"round {n}") for n in range(store.MARKS_KEPT + 9)]
    async with service.connection() as db:
        await store.save_marks(db, [("brief", marks[0])])
        await store.save_marks(db, [("long", mark) for mark in marks])
        stored = sa.select(*task_marks.c["task_uid", "reason"]).order_by(task_marks.c.id)
        kept = (await db.execute(stored)).all()
    assert kept == [("brief", "round 0"), *(("long", mark.reason) for mark in marks[9:])]
