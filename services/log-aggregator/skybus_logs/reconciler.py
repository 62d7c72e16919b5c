"""Moves a log's fresh chunks out of the database, into a segment in the object store."""

import sqlalchemy as sa

from skybus_logs import ordering, store
from skybus_logs.handlers import PACK_AFTER_SECONDS
from skybus_logs.tables import logs, pieces
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service


async def pack(service: Service, objects: ObjectStore, lease: Lease) -> float | None:
    async with service.connection() as db:
        log = (await db.execute(sa.select(logs).filter_by(id=int(lease.key)))).one()
        start = ordering.past_lost(log.packed, log.lost)
        runs = await store.read(
            db, objects, log.id, start, min(log.size, start + store.SEGMENT_BYTES)
        )
    if not runs:
        return None
    data = b"".join(run.data for run in runs)
    stop = start + len(data)
    key = f"logs/{log.workspace}/{log.job_uid}/{log.attempt}-{log.rank}-{start}-{stop}"
    await objects.put({key: data})
    marks = [number for run in runs for number in (run.offset + len(run.data), run.time)]
    segment = {"log_id": log.id, "start": start, "stop": stop, "marks": marks, "object_key": key}
    async with lease.transaction() as tx:
        moved = sa.update(logs).filter_by(id=log.id).values(packed=stop).returning(logs.c.size)
        size = (await tx.db.execute(moved)).scalar_one()
        covered = (pieces.c.log_id == log.id, pieces.c.stop > start, pieces.c.stop <= stop)
        await tx.db.execute(sa.delete(pieces).where(*covered))
        await tx.db.execute(sa.insert(pieces), segment)
    if size == stop:
        return None
    return (
        0
        if size - stop >= store.SEGMENT_BYTES or len(runs) >= store.MAX_PIECES
        else PACK_AFTER_SECONDS
    )


async def free_room(service: Service) -> None:
    """Autovacuum does this too, but a crash makes it forget how many rows were deleted."""
    async with service.connection() as db:
        await db.execute(sa.text(f"VACUUM (SKIP_LOCKED) {pieces.name}"))
