"""Stores chunks as they come. They are readable at once, and packed into segments later."""

from functools import partial

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from skybus_logs import metrics, store
from skybus_logs.forwarding import cursors
from skybus_logs.gaps import CUT_SHORT, GAP, GAP_AFTER_SECONDS
from skybus_logs.policy import Policy
from skybus_logs.store import PACK
from skybus_logs.tables import logs, pieces
from skybus_shared.contracts.logs import LOG_SIGNAL, CloseLog, LogChunk
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

PACK_AFTER_SECONDS = 30
# Finds or creates the log, and locks it.
_OPEN = Prepared(
    insert(logs)
    .on_conflict_do_update(
        index_elements=["job_uid", "attempt", "rank"],
        set_={
            "tags": insert(logs).excluded.tags,
            "written_at": sa.func.greatest(logs.c.written_at, insert(logs).excluded.written_at),
        },
    )
    .returning(*logs.c["id", "size", "packed"])
)
_CLOSE = Prepared(
    insert(logs)
    .on_conflict_do_update(
        index_elements=["job_uid", "attempt", "rank"],
        set_={name: insert(logs).excluded[name] for name in ("closed", "final_size")},
    )
    .returning(*logs.c["id", "size"])
)
_ADDRESS = {"owner", "workspace", "job_uid", "attempt", "rank"}
_ADD = Prepared(insert(pieces).on_conflict_do_nothing())
_CHANGE = Prepared(sa.update(logs).where(logs.c.id == sa.bindparam("log")))


async def store_chunk(policy: Policy, tx: Transaction, chunk: LogChunk) -> None:
    news = {"tags": chunk.tags, "written_at": chunk.time}
    log = await _OPEN.one(tx.db, chunk.model_dump(include=_ADDRESS) | news)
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
        "written_at": chunk.time,
    }
    await _ADD.run(tx.db, row)
    if chunk.offset > log.size:  # It is early, and counts once the gap before it is filled.
        tx.wake(GAP, str(log.id), delay=GAP_AFTER_SECONDS)
        return
    size = await store.reach(tx.db, log.id, stop)
    await _CHANGE.run(tx.db, {"log": log.id, "size": size})
    tx.signal(LOG_SIGNAL, chunk.job_uid)
    tx.after_commit.append(partial(metrics.STORED.inc, size - log.size))
    await cursors.owe(tx, policy, log.id, size)
    if size - log.packed >= policy.limits().segment_bytes:
        tx.wake(PACK, str(log.id))
    elif log.size == log.packed:
        tx.wake(PACK, str(log.id), delay=PACK_AFTER_SECONDS)


async def close_log(policy: Policy, tx: Transaction, command: CloseLog) -> None:
    ending = {"closed": command.size is not None, "final_size": command.size}
    log = await _CLOSE.one(tx.db, command.model_dump(include=_ADDRESS) | ending)
    tx.signal(LOG_SIGNAL, command.job_uid)
    if command.size is None:
        tx.wake(CUT_SHORT, str(log.id))
    elif log.size < command.size:
        tx.wake(GAP, str(log.id), delay=GAP_AFTER_SECONDS)
    if policy.limits().is_over(command.size or log.size):
        tx.wake(PACK, str(log.id))
