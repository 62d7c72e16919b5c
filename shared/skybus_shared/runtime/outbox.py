"""Moves committed messages from the outbox table to the bus."""

import asyncio

import sqlalchemy as sa

from skybus_shared.runtime import database, metrics
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.tables import outbox
from skybus_shared.runtime.waiting import woken

_BATCH = 200
_SWEEP_SECONDS = 5  # Finds what another replica committed just before it died.
_oldest = (
    sa.select(outbox.c.sequence)
    .order_by(outbox.c.sequence)
    .limit(_BATCH)
    .with_for_update(skip_locked=True)
    .cte()
)
# Rows that a crash brings back are only sent again.
_unsynced = sa.literal_column(database.UNSYNCED, sa.Text)
_TAKE = Prepared(
    sa.delete(outbox).where(outbox.c.sequence == _oldest.c.sequence).returning(outbox, _unsynced)
)


class Relay:
    def __init__(self, service: str, pool: Pool, bus: Bus) -> None:
        self._pool = pool
        self._bus = bus
        self._published = metrics.PUBLISHED.labels(service)
        self._wanted = asyncio.Event()

    def wake(self) -> None:
        self._wanted.set()

    async def step(self) -> None:
        # The rows come back if anything fails, and are then sent again under the same ids.
        async with self._pool.transaction() as db:
            rows = sorted(await _TAKE.rows(db), key=lambda row: row.sequence)
            sending = [
                self._bus.publish(
                    row.subject, row.body, message_id=row.id, traceparent=row.traceparent
                )
                for row in rows
            ]
            await asyncio.gather(*sending)
        self._published.inc(len(rows))
        if len(rows) < _BATCH:
            await woken(self._wanted, _SWEEP_SECONDS)
