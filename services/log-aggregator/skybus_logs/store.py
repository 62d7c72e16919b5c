"""Reads a log's bytes, wherever they lie, and leaves gaps in them."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_logs import ordering
from skybus_logs.limits import MAX_SEGMENT_BYTES
from skybus_logs.ordering import Gap, Piece, Run
from skybus_logs.tables import logs, pieces
from skybus_shared.contracts.logs import MAX_CHUNK_BYTES
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.prepared import Prepared

Log = sa.Row[*tuple[Any, ...]]  # Of `logs`.

PACK = "pack"  # The kind of reconciler, keyed by a log's id.
MAX_PIECES = 1000

_start, _stop = (
    sa.bindparam("start", type_=sa.BigInteger),
    sa.bindparam("stop", type_=sa.BigInteger),
)
# One statement, so it sees a range either before it is packed or after, never in between.
_BETWEEN = (
    sa.select(pieces)
    .where(pieces.c.log_id == sa.bindparam("log"), pieces.c.stop > _start, pieces.c.start < _stop)
    .where(pieces.c.stop < _stop + MAX_SEGMENT_BYTES + MAX_CHUNK_BYTES)  # Ends the index scan.
    .order_by(pieces.c.stop)
    .limit(MAX_PIECES)
)
_BEYOND = Prepared(
    sa.select(pieces.c.start, pieces.c.stop).where(
        pieces.c.log_id == sa.bindparam("log"), pieces.c.stop > sa.bindparam("size")
    )
)
_STILL_THERE = sa.select(pieces.c.stop).filter_by(log_id=sa.bindparam("log"), stop=_stop)
_by_id = sa.select(logs).filter_by(id=sa.bindparam("log"))
_LOG = Prepared(_by_id)
_LOCK = Prepared(_by_id.with_for_update())


async def load(db: AsyncConnection, log_id: int, *, lock: bool = False) -> Log:
    return await (_LOCK if lock else _LOG).one(db, {"log": log_id})


def is_whole(log: Log) -> bool:
    """Nothing more will come."""
    return bool(log.closed and log.size >= (log.final_size or 0))


async def reach(db: AsyncConnection, log_id: int, size: int) -> int:
    """How far the pieces that came early take a log of this size."""
    early = await _BEYOND.rows(db, {"log": log_id, "size": size})
    return ordering.reach(size, [(piece.start, piece.stop) for piece in early])


async def read(
    db: AsyncConnection, objects: ObjectStore, log_id: int, start: int, stop: int
) -> list[Run]:
    """The bytes from `start`, as far towards `stop` as MAX_PIECES pieces go.

    It also stops at bytes that are removed meanwhile. The log's row then has their gap.
    """
    found = []
    for row in await db.execute(_BETWEEN, {"log": log_id, "start": start, "stop": stop}):
        if row.object_key:
            first = max(start, row.start)
            try:
                data = await objects.read(row.object_key, first - row.start, stop - first)
            except FileNotFoundError:
                if await db.scalar(_STILL_THERE, {"log": log_id, "stop": row.stop}):
                    raise
                break
            found.append(Piece(first, data, row.marks))
        else:
            found.append(Piece(row.start, row.data[: stop - row.start], row.marks))
    return list(ordering.runs(found, start))


async def read_all(
    db: AsyncConnection, objects: ObjectStore, log_id: int, start: int, stop: int
) -> list[Run]:
    """However many pieces it takes."""
    found: list[Run] = []
    while start < stop and (more := await read(db, objects, log_id, start, stop)):
        found += more
        start = more[-1].offset + len(more[-1].data)
    return found


async def leave_gap(db: AsyncConnection, log: Log, gap: Gap) -> None:
    """For a locked log. Deleting the objects is left to its packer."""
    gaps = ordering.with_gap(log.gaps, gap)
    first = min(each.start for each in gaps if ordering.past_gaps(each.start, gaps) >= gap.stop)
    inside = pieces.c.start >= first, pieces.c.stop <= ordering.past_gaps(first, gaps)
    await db.execute(sa.delete(pieces).where(pieces.c.log_id == log.id, *inside))
    await db.execute(sa.update(logs).filter_by(id=log.id), {"gaps": gaps})
    await set_packed(db, log, ordering.past_gaps(log.packed, gaps))


async def set_packed(db: AsyncConnection, log: Log, packed: int) -> None:
    await db.execute(sa.update(logs).filter_by(id=log.id), {"packed": packed})
    spent = pieces.c.log_id == log.id, pieces.c.stop > log.packed, pieces.c.stop <= packed
    await db.execute(sa.delete(pieces).where(*spent))
