"""Looks after one log's bytes: caps it, packs fresh chunks into segments, deletes spent ones."""

import sqlalchemy as sa

from skybus_logs import ordering, retention, store
from skybus_logs.handlers import PACK_AFTER_SECONDS
from skybus_logs.policy import Policy
from skybus_logs.store import Log
from skybus_logs.tables import pieces
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import ObjectStore, deleting
from skybus_shared.runtime.service import Service


async def pack(
    service: Service, objects: ObjectStore, policy: Policy, lease: Lease
) -> float | None:
    segment_bytes = policy.limits().segment_bytes
    log = await retention.cap(service, objects, policy, int(lease.key))
    stop = min(ordering.stretch(log.packed, log.size, log.gaps).stop, log.packed + segment_bytes)
    async with service.connection() as db:
        runs = await store.read(db, objects, log.id, log.packed, stop)
    if runs:
        log = await _add_segment(objects, lease, log, runs)
    is_tidy = not log.gaps or await _delete_spent(service, objects, log)
    if log.packed == log.size:
        return None if is_tidy else deleting.AGAIN_SECONDS
    is_behind = log.size - log.packed >= segment_bytes or len(runs) >= store.MAX_PIECES
    return 0 if runs and (is_behind or store.is_whole(log)) else PACK_AFTER_SECONDS


async def _add_segment(
    objects: ObjectStore, lease: Lease, log: Log, runs: list[ordering.Run]
) -> Log:
    data = ordering.joined(runs)
    start, stop = log.packed, log.packed + len(data)
    key = f"{_folder(log)}/{log.attempt}-{log.rank}-{start}-{stop}"
    await objects.put({key: data})
    segment = {
        "log_id": log.id,
        "start": start,
        "stop": stop,
        "marks": [number for run in runs for number in (run.offset + len(run.data), run.time)],
        "object_key": key,
        "written_at": ordering.moment(max(run.time for run in runs)),
    }
    async with lease.transaction() as tx:
        log = await store.load(tx.db, log.id, lock=True)
        await store.set_packed(tx.db, log, ordering.past_gaps(stop, log.gaps))
        if ordering.past_gaps(start, log.gaps) < stop:  # A limit may have taken it meanwhile.
            await tx.db.execute(sa.insert(pieces), segment)
        return await store.load(tx.db, log.id)


async def _delete_spent(service: Service, objects: ObjectStore, log: Log) -> bool:
    """Goes by their names, and so also finds those that a crash left without a row."""
    folder, ours, spent = _folder(log), f"{log.attempt}-{log.rank}-", []
    holes = [range(gap.start, ordering.past_gaps(gap.start, log.gaps)) for gap in log.gaps]
    for name in await objects.names_in(folder):
        if name.startswith(ours):
            start, stop = map(int, name.removeprefix(ours).partition(".")[0].split("-"))
            if any(start in hole and stop <= hole.stop for hole in holes):
                spent.append(f"{folder}/{name}")
    if not await deleting.delete_unless_held(service, objects, spent):
        return False
    if ordering.missing(log.gaps) == log.size:
        await objects.prune(folder)  # Another rank that was putting a segment there tries again.
    return True


def _folder(log: Log) -> str:
    return f"logs/{log.workspace}/{log.job_uid}"


async def free_room(service: Service) -> None:
    """Autovacuum does this too, but a crash makes it forget how many rows were deleted."""
    async with service.connection() as db:
        await db.execute(sa.text(f"VACUUM (SKIP_LOCKED) {pieces.name}"))
