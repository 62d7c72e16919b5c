"""Gives up on bytes that NATS or a node has lost, once they can no longer be on their way."""

import asyncio
import time

import sqlalchemy as sa

from skybus_logs import store
from skybus_logs.forwarding import cursors
from skybus_logs.ordering import Gap
from skybus_logs.policy import Policy
from skybus_logs.tables import logs, pieces
from skybus_shared.contracts.logs import LOG_SIGNAL
from skybus_shared.runtime import topology
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.service import Service

GAP, CUT_SHORT = "gap", "cut_short"  # Kinds of reconciler, keyed by a log's id.
GAP_AFTER_SECONDS = 2  # Most are filled by then.


class Backlog:
    """All who wait for it share one look. A look each would slow the handling that they await."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turn = asyncio.Lock()
        self._looked_at, self._was_worked_off = 0.0, False

    async def is_worked_off(self) -> bool:
        """Waits a while for the chunks that have been published by now to be stored."""
        service, asked_at = self._service, time.monotonic()
        async with self._turn:
            if self._looked_at <= asked_at:
                self._looked_at, self._was_worked_off = time.monotonic(), False
                looking = service.bus.worked_off(service.name, [topology.LOGS], within=30)
                self._was_worked_off = await looking
            return self._was_worked_off


async def skip_lost(
    service: Service, backlog: Backlog, policy: Policy, lease: Lease
) -> float | None:
    async with service.connection() as db:
        log = await store.load(db, int(lease.key))
        later = (pieces.c.log_id == log.id, pieces.c.stop > log.size)
        stop = await db.scalar(sa.select(sa.func.min(pieces.c.start)).where(*later))
    stop = stop or log.final_size or 0
    if stop <= log.size:
        return None
    # The missing chunks were published before those that follow them, so only these can hold them.
    if not await backlog.is_worked_off():
        return GAP_AFTER_SECONDS
    async with lease.transaction() as tx:
        if (locked := await store.load(tx.db, log.id, lock=True)).size == log.size:
            size = await store.reach(tx.db, log.id, stop)
            await tx.db.execute(sa.update(logs).filter_by(id=log.id), {"size": size})
            await store.leave_gap(tx.db, locked, Gap(log.size, stop, "lost"))
            await cursors.owe(tx, policy, log.id, size)
            tx.signal(LOG_SIGNAL, log.job_uid)
            tx.wake(store.PACK, lease.key)
    return 0


async def close_cut_short(backlog: Backlog, lease: Lease) -> float | None:
    """Its size is unknown, and the word that its node is gone can overtake its last chunks."""
    if not await backlog.is_worked_off():
        return GAP_AFTER_SECONDS
    async with lease.transaction() as tx:
        closing = sa.update(logs).filter_by(id=int(lease.key)).values(closed=True)
        tx.signal(LOG_SIGNAL, (await tx.db.execute(closing.returning(logs.c.job_uid))).scalar_one())
    return None
