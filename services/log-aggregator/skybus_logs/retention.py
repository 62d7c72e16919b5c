"""Holds logs to their limits: of size for each, and of age and size for all."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_logs import metrics, ordering, store
from skybus_logs.forwarding import cursors
from skybus_logs.limits import Limits
from skybus_logs.ordering import Gap
from skybus_logs.policy import Policy
from skybus_logs.store import PACK, Log
from skybus_logs.tables import logs, pieces
from skybus_shared.contracts.base import now
from skybus_shared.logtext import GapCause
from skybus_shared.runtime.log_config import Logs
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_GLANCE_SECONDS = 2
_SWEEP_SECONDS = 300
_LOGS_AT_ONCE = 200
_LINE_BYTES = 4096  # How much more a cap may take, to cut between lines.

_size = pieces.c.stop - pieces.c.start
_readable = pieces.join(logs, (logs.c.id == pieces.c.log_id) & (pieces.c.stop <= logs.c.size))
_TOTAL = sa.select(sa.func.coalesce(sa.func.sum(_size), 0))
_EXPIRED = (
    sa.select(pieces.c.log_id, sa.literal(0), sa.func.max(pieces.c.stop))
    .select_from(_readable)
    .where(pieces.c.written_at < sa.bindparam("before"))
    .group_by(pieces.c.log_id)
    .limit(_LOGS_AT_ONCE)
)
# Oldest first, but a log's start goes only with its end.
_is_start = pieces.c.start == 0
_turn = (
    sa.case((_is_start, logs.c.written_at), else_=pieces.c.written_at),
    *(pieces.c.log_id, _is_start, pieces.c.stop, pieces.c.start),
)
_queue = (
    sa.select(
        *pieces.c["log_id", "start", "stop"],
        (sa.func.sum(_size).over(order_by=_turn) - _size).label("ahead"),
    )
    .select_from(_readable)
    .subquery()
)
_OLDEST = (
    sa.select(_queue.c.log_id, sa.func.min(_queue.c.start), sa.func.max(_queue.c.stop))
    .where(_queue.c.ahead < sa.bindparam("excess", type_=sa.BigInteger))
    .group_by(_queue.c.log_id)
    .order_by(sa.func.min(_queue.c.ahead))
    .limit(_LOGS_AT_ONCE)
)
_ONE_SWEEPER = sa.text("SELECT pg_try_advisory_xact_lock(hashtext('skybus.logs.sweep'))")


async def cap(
    service: Service, objects: ObjectStore, policy: Policy, log_id: int, *, needed: int = 0
) -> Log:
    """Cuts the middle out of a long log. What is still to be forwarded goes only if `needed`."""
    async with service.connection() as db:
        log = await store.load(db, log_id)
        if not (middle := policy.limits().middle(log.size, log.gaps)):
            return log
        start, stop = await _between_lines(db, objects, log, middle)
        sent = min([stop, *await cursors.behind(db, policy, log_id)])
        stop = min(stop, max(sent, start + needed))
    if stop <= start:
        return log
    async with service.transaction() as tx:
        await _remove(tx, log_id, Gap(start, stop, "capped"))
        return await store.load(tx.db, log_id)


async def _between_lines(
    db: AsyncConnection, objects: ObjectStore, log: Log, middle: range
) -> tuple[int, int]:
    async def read(start: int, stop: int) -> bytes:
        return ordering.joined(await store.read_all(db, objects, log.id, start, stop))

    first = max(middle.start - _LINE_BYTES, ordering.stretch(middle.start, 0, log.gaps).start)
    newline = (await read(first, middle.start)).rfind(b"\n")
    rest_of_line = (await read(middle.stop - 1, middle.stop + _LINE_BYTES)).find(b"\n")
    return middle.start if newline < 0 else first + newline + 1, middle.stop + max(rest_of_line, 0)


async def _remove(tx: Transaction, log_id: int, gap: Gap) -> None:
    log = await store.load(tx.db, log_id, lock=True)
    await store.leave_gap(tx.db, log, gap)
    missing = ordering.missing(ordering.with_gap(log.gaps, gap))
    if store.is_whole(log) and missing == log.size:
        await cursors.forget(tx.db, log_id)
    taken = missing - ordering.missing(log.gaps)
    tx.after_commit.append(partial(metrics.REMOVED.labels(gap.cause).inc, taken))


async def _overlong(db: AsyncConnection, limits: Limits, *, by: int = 0) -> list[int]:
    """The logs that are over their own cap, longest first."""
    if not limits.log_bytes:
        return []
    long = sa.select(*logs.c["id", "size", "gaps"]).where(logs.c.size > limits.log_bytes)
    found = await db.execute(long.order_by(logs.c.size.desc()))
    return [log.id for log in found if len(limits.middle(log.size, log.gaps)) > by]


class Sweeper:
    """Asks the database only every few minutes, or when the settings change or much has come."""

    def __init__(self, service: Service, objects: ObjectStore, policy: Policy) -> None:
        self._service, self._objects, self._policy = service, objects, policy
        self._applied: Logs | None = None
        self._swept_at = self._stored_then = 0.0

    async def step(self) -> None:
        await asyncio.sleep(_GLANCE_SECONDS)
        if (section := self._policy.section()) is None:
            self._applied = None
            return
        limits, stored = Limits.of(section), metrics.stored_bytes()
        has_grown = limits.total_bytes and stored - self._stored_then > limits.total_bytes / 100
        pause = min(_SWEEP_SECONDS, limits.age.total_seconds() / 10 if limits.age else math.inf)
        if section != self._applied:
            await self._wake_for(section, limits)
        elif not has_grown and time.monotonic() - self._swept_at < pause:
            return
        while await self._sweep(limits) and self._policy.section() == section:
            pass
        self._applied, self._swept_at, self._stored_then = section, time.monotonic(), stored

    async def _wake_for(self, section: Logs, limits: Limits) -> None:
        """What other settings had left alone."""
        async with self._service.transaction() as tx:
            for name in section.store:
                tx.wake(cursors.FORWARD, name)
            await cursors.forget_unused(tx.db, section.store)
            for log_id in await _overlong(tx.db, limits):
                tx.wake(PACK, str(log_id))

    async def _sweep(self, limits: Limits) -> bool:
        """Says whether it removed anything."""
        async with self._service.transaction() as turn:
            if not await turn.db.scalar(_ONE_SWEEPER):  # Two would each take the whole excess.
                return False
            if limits.age:
                old = await turn.db.execute(_EXPIRED, {"before": now() - limits.age})
                if await self._remove_each(old.all(), "expired"):
                    return True
            if limits.total_bytes:
                excess = int(await turn.db.scalar(_TOTAL) or 0) - limits.total_bytes
                if excess > 0:
                    if over := await _overlong(turn.db, limits, by=limits.segment_bytes):
                        return await self._shorten(over[0], max(excess, limits.segment_bytes))
                    oldest = await turn.db.execute(_OLDEST, {"excess": excess})
                    return await self._remove_each(oldest.all(), "evicted")
        return False

    async def _shorten(self, log_id: int, needed: int) -> bool:
        """A flood that a store has yet to take must not cost other jobs their logs."""
        await cap(self._service, self._objects, self._policy, log_id, needed=needed)
        async with self._service.transaction() as tx:
            tx.wake(PACK, str(log_id))
        return True

    async def _remove_each(self, ranges: Sequence[Sequence[int]], cause: GapCause) -> bool:
        for log_id, start, stop in ranges:  # One lock at a time, so it is part of no deadlock.
            async with self._service.transaction() as tx:
                await _remove(tx, log_id, Gap(start, stop, cause))
                tx.wake(PACK, str(log_id))
        return bool(ranges)
