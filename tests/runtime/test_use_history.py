"""Nodes' curves of use, in real Postgres."""

from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

import skybus_provisioner
from skybus_provisioner.tables import use_curves
from skybus_provisioner.utilisation import curves
from skybus_provisioner.utilisation.readings import Reading
from skybus_provisioner.utilisation.recording import Recorder
from skybus_shared.contracts.base import now
from skybus_shared.contracts.utilisation import NodeUse
from skybus_shared.runtime import schemas
from skybus_shared.runtime.metric_config import Metrics
from skybus_shared.runtime.service import Service
from tests.rules.managed import SPOT

MIGRATIONS = Path(skybus_provisioner.__file__).with_name("migrations")


@pytest.fixture
async def service(settings):
    service = Service("provisioner", settings(), migrations=MIGRATIONS)
    await schemas.migrate(service._pool, "provisioner", MIGRATIONS)
    yield service
    await service._pool.close()


async def test_samples_outlast_a_failed_write_and_go_when_they_are_old(service):
    def note(node, cpus_used):
        sizes = {"cpus": 4, "memory_bytes": 8, "memory_used_bytes": None}
        use = NodeUse(id=node, index=0, time=now(), cpus_used=cpus_used, gpus=[], **sizes)
        recorder.note(Reading("c", "c", "default", SPOT, use, 0), now() - timedelta(seconds=15))

    async def execute(statement):
        async with service.connection() as db:
            return await db.execute(statement)

    async def stored():
        rows = await execute(sa.select(use_curves))
        return {row.node_id: [p.shares.cpu for p in curves.unpack(row.points)] for row in rows}

    rule = Metrics(sample_seconds=0.1)
    recorder = Recorder(service, lambda: rule)
    note("old", 4)
    note("new", 1)
    await recorder.step()
    await execute(sa.text("ALTER TABLE use_curves RENAME TO away"))
    note("new", 2)
    with pytest.raises(sa.exc.ProgrammingError):
        await recorder.step()
    await execute(sa.text("ALTER TABLE away RENAME TO use_curves"))
    note("new", 3)
    rule = Metrics(sample_seconds=0.1, keep_days=0)
    note("unwanted", 1)
    await recorder.step()
    assert await stored() == {"old": [1], "new": [0.25, 0.5, 0.75]}

    rule, long_ago = Metrics(), now() - timedelta(days=31)
    await execute(sa.update(use_curves).filter_by(node_id="old").values(changed_at=long_ago))
    await recorder.forget_old()
    assert list(await stored()) == ["new"]
