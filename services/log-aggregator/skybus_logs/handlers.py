"""Stores chunks as they come. They are readable at once, and packed into segments later."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_logs import store
from skybus_logs.gaps import GAP, GAP_AFTER_SECONDS
from skybus_logs.store import PACK, SEGMENT_BYTES
from skybus_logs.tables import logs, pieces
from skybus_shared.contracts.logs import LOG_SIGNAL, CloseLog, LogChunk
from skybus_shared.runtime.transaction import Transaction

PACK_AFTER_SECONDS = 30
# Finds or creates the log, and locks it.
_OPEN = (
    insert(logs)
    .on_conflict_do_update(
        index_elements=["job_uid", "attempt", "rank"], set_={"rank": logs.c.rank}
    )
    .returning(*logs.c["id", "size", "packed"])
)
_CLOSE = (
    insert(logs)
    .on_conflict_do_update(
        index_elements=["job_uid", "attempt", "rank"],
        set_={"closed": True, "final_size": insert(logs).excluded.final_size},
    )
    .returning(*logs.c["id", "size"])
)
_ADDRESS = {"owner", "workspace", "job_uid", "attempt", "rank"}
_ADD = insert(pieces).on_conflict_do_nothing()
_CHANGE = sa.update(logs).where(logs.c.id == sa.bindparam("log"))


async def store_chunk(tx: Transaction, chunk: LogChunk) -> None:
    log = (await tx.db.execute(_OPEN, chunk.model_dump(include=_ADDRESS))).one()
    stop = chunk.offset + len(chunk.data)
    if stop <= log.size:
        return
    marks = [stop, round(chunk.time.timestamp() * 1e6)]
    row = {
        "log_id": log.id,
        "start": chunk.offset,
        "stop": stop,
        "marks": marks,
        "data": chunk.data,
    }
    await tx.db.execute(_ADD, row)
    if chunk.offset > log.size:  # It is early, and counts once the gap before it is filled.
        tx.wake(GAP, str(log.id), delay=GAP_AFTER_SECONDS)
        return
    size = await store.reach(tx.db, log.id, stop)
    await tx.db.execute(_CHANGE, {"log": log.id, "size": size})
    tx.signal(LOG_SIGNAL, chunk.job_uid)
    if size - log.packed >= SEGMENT_BYTES:
        tx.wake(PACK, str(log.id))
    elif log.size == log.packed:
        tx.wake(PACK, str(log.id), delay=PACK_AFTER_SECONDS)


async def close_log(tx: Transaction, command: CloseLog) -> None:
    ending = {"closed": True, "final_size": command.size}
    log = (await tx.db.execute(_CLOSE, command.model_dump(include=_ADDRESS) | ending)).one()
    tx.signal(LOG_SIGNAL, command.job_uid)
    if log.size < (command.size or 0):
        tx.wake(GAP, str(log.id), delay=GAP_AFTER_SECONDS)
