"""Gives up on bytes that NATS has lost, so that what came after them can be read."""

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

GAP = "gap"  # The kind of reconciler, keyed by a log's id.
GAP_AFTER_SECONDS = 2  # Most are filled by then.


async def skip_lost(service: Service, policy: Policy, lease: Lease) -> float | None:
    async with service.connection() as db:
        log = await store.load(db, int(lease.key))
        later = (pieces.c.log_id == log.id, pieces.c.stop > log.size)
        stop = await db.scalar(sa.select(sa.func.min(pieces.c.start)).where(*later))
    stop = stop or log.final_size or 0
    if stop <= log.size:
        return None
    # The missing chunks were published before those that follow them, so only these can hold them.
    if not await service.bus.worked_off(service.name, [topology.LOGS], within=30):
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
