"""Reads a log's bytes, wherever they lie."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_logs import ordering
from skybus_logs.ordering import Piece, Run
from skybus_logs.tables import pieces
from skybus_shared.contracts.logs import MAX_CHUNK_BYTES
from skybus_shared.runtime.objects import ObjectStore

PACK = "pack"  # The kind of reconciler, keyed by a log's id.
SEGMENT_BYTES = 4 * 1024 * 1024
MAX_PIECES = 1000

_start, _stop = (
    sa.bindparam("start", type_=sa.BigInteger),
    sa.bindparam("stop", type_=sa.BigInteger),
)
# One statement, so it sees a range either before it is packed or after, never in between.
_BETWEEN = (
    sa.select(pieces)
    .where(pieces.c.log_id == sa.bindparam("log"), pieces.c.stop > _start, pieces.c.start < _stop)
    .where(pieces.c.stop < _stop + SEGMENT_BYTES + MAX_CHUNK_BYTES)  # Ends the index scan.
    .order_by(pieces.c.stop)
    .limit(MAX_PIECES)
)
_BEYOND = sa.select(pieces.c.start, pieces.c.stop).where(
    pieces.c.log_id == sa.bindparam("log"), pieces.c.stop > sa.bindparam("size")
)


async def reach(db: AsyncConnection, log_id: int, size: int) -> int:
    """How far the pieces that came early take a log of this size."""
    early = await db.execute(_BEYOND, {"log": log_id, "size": size})
    return ordering.reach(size, [(piece.start, piece.stop) for piece in early])


async def read(
    db: AsyncConnection, objects: ObjectStore, log_id: int, start: int, stop: int
) -> list[Run]:
    """The bytes from `start`, as far towards `stop` as MAX_PIECES pieces go."""
    found = []
    for row in await db.execute(_BETWEEN, {"log": log_id, "start": start, "stop": stop}):
        if row.object_key:
            first = max(start, row.start)
            data = await objects.read(row.object_key, first - row.start, stop - first)
            found.append(Piece(first, data, row.marks))
        else:
            found.append(Piece(row.start, row.data[: stop - row.start], row.marks))
    return list(ordering.runs(found, start))
