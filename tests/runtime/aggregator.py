"""The real log-aggregator in the test's process, with chunks written straight into it."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
import sqlalchemy as sa
import yaml

from skybus_logs import handlers, retention, store
from skybus_logs.app import build_app
from skybus_logs.forwarding import cursors, forwarder
from skybus_logs.policy import Policy
from skybus_shared.contracts.base import now
from skybus_shared.contracts.logs import (
    CloseLog,
    FindTail,
    LogChunk,
    ReadLogs,
    SearchLogs,
    SearchPosition,
)
from tests.waiting import eventually

OURS = {"owner": "tester", "workspace": "default"}


class Aggregator:
    def __init__(self, settings):
        self.settings = settings
        self.sizes = {}

    @asynccontextmanager
    async def running(self, **variables):
        settings = replace(self.settings, environ={**self.settings.environ, **variables})
        self.service, self.policy = build_app(settings), Policy(settings)
        async with self.service.running():
            yield

    def configure(self, **logs):
        self.settings.home.config_file.write_text(yaml.safe_dump({"logs": logs}))

    async def write(self, job, data, *, rank=0, attempt=1, at=None, step=100_000, close=False):
        address, key = (
            OURS | {"job_uid": job, "attempt": attempt, "rank": rank},
            (job, attempt, rank),
        )
        offset = self.sizes.get(key, 0)
        self.sizes[key] = offset + len(data)
        async with self.service.transaction() as tx:
            for start in range(0, len(data), step):
                part = {"offset": offset + start, "data": data[start : start + step]}
                chunk = LogChunk(**address, **part, time=at or now())
                await handlers.store_chunk(self.policy, tx, chunk)
            if close:
                await handlers.close_log(self.policy, tx, CloseLog(**address, size=self.sizes[key]))

    async def pack(self):
        async def is_packed():
            async with self.service.transaction() as tx:
                fresh = sa.text("SELECT DISTINCT log_id FROM pieces WHERE data IS NOT NULL")
                for log_id in (waiting := (await tx.db.scalars(fresh)).all()):
                    tx.wake(store.PACK, str(log_id))
            return not waiting

        await eventually(is_packed)

    async def read(self, job, offset=0):
        """Its unbroken stretches, with each gap's cause between them."""
        parts, page = [], None
        while page is None or page.more:
            query = ReadLogs(**OURS, job_uid=job, attempt=1, offsets={0: offset})
            page = await self.service.bus.ask(query)
            for gap in page.gaps:
                assert gap.offset == offset
                parts, offset = [*parts, gap.cause], offset + gap.size
            for span in page.spans:
                assert span.offset == offset
                earlier = parts.pop() if parts and isinstance(parts[-1], bytes) else b""
                parts, offset = [*parts, earlier + span.data], offset + len(span.data)
        return parts

    async def tail(self, job, lines):
        found = await self.service.bus.ask(FindTail(**OURS, job_uid=job, attempt=1, lines=lines))
        return await self.read(job, found.offsets[0])

    async def search(self, jobs, text, **options):
        usual = {"attempt": None, "rank": None, "ignore_case": False, "limit": 1000}
        asked = OURS | usual | options | {"tasks": dict(enumerate(jobs)), "text": text}
        hits, gaps, start = [], [], SearchPosition()
        while start:
            found = await self.service.bus.ask(SearchLogs(**asked, start=start))
            assert len(found.hits) <= asked["limit"]
            hits, gaps, start = hits + found.hits, gaps + found.gaps, found.next
        return hits, gaps

    async def sql(self, statement):
        async with self.service.connection() as db:
            return await db.scalar(sa.text(statement))

    def files(self, job):
        return sorted(self.settings.home.objects.glob(f"logs/default/{job}/*"))


@pytest.fixture
async def aggregator(settings, jetstream, monkeypatch):
    """With an empty schema, and quicker timers."""
    monkeypatch.setattr(retention, "_GLANCE_SECONDS", 0.05)
    for module in cursors, forwarder:
        monkeypatch.setattr(module, "GATHER_SECONDS", 0.02)
    monkeypatch.setattr(forwarder, "_LONGEST_RETRY_SECONDS", 0.1)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with build_app(settings()).connection() as db:
        await db.execute(sa.text("DROP SCHEMA IF EXISTS logs CASCADE"))
        await db.invalidate()
    return Aggregator(settings())
