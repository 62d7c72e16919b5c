"""The questions that the log-aggregator answers, each in bounded memory."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_logs import ordering, store
from skybus_logs.tables import logs
from skybus_shared.contracts.logs import FindTail, LogGap, LogPage, Offsets, ReadLogs
from skybus_shared.runtime.objects import ObjectStore

_PAGE_BYTES = 384 * 1024
_LEAST_BYTES_A_RANK = 4096
_TAIL_STEP_BYTES = 256 * 1024
_MAX_TAIL_BYTES = 256 * 1024 * 1024
_OF_ATTEMPT = sa.select(logs).filter_by(
    **{name: sa.bindparam(name) for name in ("workspace", "job_uid", "attempt")}
)


async def read_logs(objects: ObjectStore, db: AsyncConnection, query: ReadLogs) -> LogPage:
    offsets = dict(query.offsets)
    wanted = [log for log in await _logs(db, query) if log.rank in offsets]
    gaps = []
    for log in wanted:
        for start, stop, cause in ordering.gaps_at(offsets[log.rank], log.gaps):
            gaps.append(LogGap(rank=log.rank, offset=start, size=stop - start, cause=cause))
            offsets[log.rank] = stop
    behind = [log for log in wanted if log.size > offsets[log.rank]]
    share = max(_PAGE_BYTES // max(len(behind), 1), _LEAST_BYTES_A_RANK)
    by_rank, unread = {}, set()
    for log in behind:
        start = offsets[log.rank]
        stop = min(ordering.stretch(start, log.size, log.gaps).stop, start + share)
        runs = by_rank[log.rank] = await store.read(db, objects, log.id, start, stop)
        if start + sum(len(run.data) for run in runs) < log.size:
            unread.add(log.rank)
    spans = ordering.interleave(by_rank, unread, _PAGE_BYTES)
    offsets |= {span.rank: span.offset + len(span.data) for span in spans}
    closed = [log for log in wanted if store.is_whole(log)]
    return LogPage(
        spans=spans,
        gaps=gaps,
        more=any(log.size > offsets[log.rank] for log in wanted),
        closed=[log.rank for log in closed],
        cut_short=[log.rank for log in closed if log.final_size is None],
    )


async def find_tail(objects: ObjectStore, db: AsyncConnection, query: FindTail) -> Offsets:
    found = await _logs(db, query)
    return Offsets(offsets={log.rank: await _tail(db, objects, log, query.lines) for log in found})


async def _tail(db: AsyncConnection, objects: ObjectStore, log: store.Log, lines: int) -> int:
    """It looks no further back than the last gap, and then has that shown."""
    if not lines:
        return int(log.size)
    stop: int = log.size - 1  # A newline at the very end starts no line.
    gap_start, gap_stop = log.gaps[-1][:2] if log.gaps else (0, 0)
    while stop > max(log.size - _MAX_TAIL_BYTES, gap_stop):
        start = max(stop - _TAIL_STEP_BYTES, gap_stop)
        data = ordering.joined(await store.read_all(db, objects, log.id, start, stop))
        index, lines = ordering.start_of_last_lines(data, lines)
        if index is not None:
            return start + index
        stop = start
    return stop if stop > gap_stop else int(gap_start)


async def _logs(db: AsyncConnection, query: ReadLogs | FindTail) -> Sequence[store.Log]:
    address = query.model_dump(include={"workspace", "job_uid", "attempt"})
    return (await db.execute(_OF_ATTEMPT, address)).all()
