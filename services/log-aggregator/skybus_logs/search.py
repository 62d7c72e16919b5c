"""Searches a job's logs in short turns, so that a long search holds up nothing else."""

import asyncio
import time
from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from skybus_logs import ordering, store
from skybus_logs.matching import Block, Needle
from skybus_logs.store import Log
from skybus_logs.tables import logs
from skybus_shared.contracts.logs import (
    Findings,
    LogHit,
    SearchLogs,
    SearchPosition,
    UnsearchedGap,
)
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service

BLOCK_BYTES = 1024 * 1024
_TURN_SECONDS = 0.2
_LOGS_AT_ONCE = 200
_REPLY_BYTES = 96 * 1024  # Of text. JSON can make six of each.


@dataclass
class _Turn:
    query: SearchLogs
    needle: Needle
    ends_at: float
    hits: list[LogHit] = field(default_factory=list)
    gaps: list[UnsearchedGap] = field(default_factory=list)
    room: int = _REPLY_BYTES

    @property
    def is_full(self) -> bool:
        return len(self.hits) >= self.query.limit or self.room <= 0

    @property
    def is_over(self) -> bool:
        return self.is_full or time.monotonic() > self.ends_at

    def reply(self, go_on_at: SearchPosition | None) -> Findings:
        return Findings(hits=self.hits, gaps=self.gaps, next=go_on_at)


class Searcher:
    def __init__(self, service: Service, objects: ObjectStore) -> None:
        self._service, self._objects = service, objects
        self._one_block = asyncio.Lock()  # All searches together take one connection.

    async def search(self, query: SearchLogs) -> Findings:
        needle = Needle(query.text, ignore_case=query.ignore_case)
        turn = _Turn(query, needle, time.monotonic() + _TURN_SECONDS)
        async with self._one_block, self._service.connection() as db:
            found = (await db.execute(_logs_from(query))).all()
        for number, log in enumerate(found):
            at = SearchPosition(task=log.task, attempt=log.attempt, rank=log.rank)
            if _log_of(at) == _log_of(query.start):
                at = query.start
            if number and (turn.is_over or number == _LOGS_AT_ONCE):
                return turn.reply(at)
            if stopped_at := await self._search_log(turn, log, at):
                return turn.reply(stopped_at)
        return turn.reply(None)

    async def _search_log(self, turn: _Turn, log: Log, at: SearchPosition) -> SearchPosition | None:
        """Returns where to go on, unless it got to the end."""
        which = at.model_dump(include={"task", "attempt", "rank"})
        while True:
            for start, stop, cause in ordering.gaps_at(at.offset, log.gaps):
                gap = UnsearchedGap(**which, offset=start, size=stop - start, cause=cause)
                turn.gaps.append(gap)
                at = SearchPosition(**which, offset=stop)
            if at.offset >= log.size:
                break
            before, at = at, await self._search_block(turn, log, at)
            if at == before or (turn.is_over and at.offset < log.size):
                return at
        if log.closed and log.final_size is None:
            turn.gaps.append(UnsearchedGap(**which, offset=log.size, size=None, cause="lost"))
        return None

    async def _search_block(self, turn: _Turn, log: Log, at: SearchPosition) -> SearchPosition:
        """Gets nowhere if bytes are removed under it. The next turn then meets their gap."""
        stretch, margin = ordering.stretch(at.offset, log.size, log.gaps), turn.needle.margin
        stop = min(at.offset + BLOCK_BYTES, stretch.stop)
        first, last = max(at.offset - margin, stretch.start), min(stop + margin, stretch.stop)
        async with self._one_block, self._service.connection() as db:
            runs = await store.read_all(db, self._objects, log.id, first, last)
        if len(data := ordering.joined(runs)) < last - first:
            return at
        which = at.model_dump(include={"task", "attempt", "rank"})
        block = Block(turn.needle, data, at.offset - first, stop - first, in_hit=at.in_hit)
        for match in block:
            hit = LogHit(
                **which,
                offset=first + match.start,
                time=ordering.moment(ordering.time_at(runs, first + match.resume - 1)),
                text=data[match.start : match.stop].decode(errors="backslashreplace"),
                truncated=match.truncated,
            )
            turn.hits.append(hit)
            turn.room -= match.stop - match.start
            if turn.is_full:
                return SearchPosition(**which, offset=first + match.resume, in_hit=True)
        return SearchPosition(**which, offset=stop, in_hit=block.in_hit)


def _log_of(position: SearchPosition) -> tuple[int, int, int]:
    return position.task, position.attempt, position.rank


def _logs_from(query: SearchLogs) -> sa.Select[*tuple[object, ...]]:
    numbers = sa.literal(list(query.tasks), ARRAY(sa.Integer))
    uids = sa.literal(list(query.tasks.values()), ARRAY(sa.Text))
    tasks = sa.func.unnest(numbers, uids).table_valued("task", "uid").render_derived()
    order = tasks.c.task, logs.c.attempt, logs.c.rank
    chosen = query.model_dump(include={"workspace", "attempt", "rank"}, exclude_none=True)
    return (
        sa.select(logs, tasks.c.task)
        .filter_by(**chosen)
        .join(tasks, tasks.c.uid == logs.c.job_uid)
        .where(sa.tuple_(*order) >= _log_of(query.start))
        .order_by(*order)
        .limit(_LOGS_AT_ONCE + 1)
    )
