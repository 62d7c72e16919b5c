"""Reconcilers: each piece of due work is leased to one process at a time."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from skybus_shared.runtime import metrics, telemetry
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.transaction import LeaseLost, Transaction
from skybus_shared.runtime.waiting import backoff, woken

log = logging.getLogger(__name__)
OpenTransaction = Callable[[], AbstractAsyncContextManager[Transaction]]

LEASE_SECONDS = 6.0
_SWEEP_SECONDS = 5  # Finds work that was made due by a replica that then died.
_CLAIMS_AT_ONCE = 100
_UNDER_WAY_SECONDS = 15  # Work that looks again this soon is still at what woke it.

_CLAIM = sa.text("""
    WITH free AS (
        SELECT key, traceparent FROM leases
        WHERE kind = :kind AND coalesce(expires_at, due_at) <= now()
        ORDER BY coalesce(expires_at, due_at) LIMIT :limit FOR UPDATE SKIP LOCKED
    ), claimed AS (
        UPDATE leases SET holder = :holder, token = gen_random_uuid()::text,
            expires_at = now() + :duration, due_at = NULL, traceparent = NULL
        FROM free WHERE kind = :kind AND leases.key = free.key
        RETURNING leases.key, token, wakes, failures, free.traceparent
    )
    SELECT claimed.*, next.seconds FROM claimed RIGHT JOIN (
        SELECT extract(epoch FROM min(coalesce(expires_at, due_at)) - now()) AS seconds
        FROM leases WHERE kind = :kind AND key NOT IN (SELECT key FROM free)
    ) AS next ON true
""").bindparams(sa.bindparam("duration", type_=sa.Interval))
# A row that is locked is skipped rather than waited for; the next renewal will get it.
_RENEW = sa.text("""
    WITH renewed AS (
        UPDATE leases SET expires_at = now() + :duration WHERE kind = :kind AND key IN (
            SELECT key FROM leases WHERE kind = :kind AND token = ANY(:tokens)
            FOR UPDATE SKIP LOCKED
        )
    )
    SELECT token, wakes FROM leases WHERE kind = :kind AND token = ANY(:tokens)
""").bindparams(sa.bindparam("duration", type_=sa.Interval))
_DELETE_IF_DONE = sa.text(
    "DELETE FROM leases WHERE kind = :kind AND key = :key AND token = :token AND due_at IS NULL"
)
_RELEASE = sa.text("""
    UPDATE leases SET holder = NULL, token = NULL, expires_at = NULL, failures = :failures,
        due_at = least(due_at, now() + :delay), traceparent = coalesce(traceparent, :traceparent)
    WHERE kind = :kind AND key = :key AND token = :token
""").bindparams(sa.bindparam("delay", type_=sa.Interval))
_EXPIRE = sa.text("UPDATE leases SET expires_at = now() WHERE kind = :kind AND holder = :holder")


class Retry(Exception):
    """An expected failure, already recorded. The work is tried again, a little later each time."""


@dataclass
class Lease:
    kind: str
    key: str
    token: str
    wakes: int
    failures: int  # How many passes in a row have raised. The work may reset it.
    traceparent: str | None  # Of whatever woke it.
    open_transaction: OpenTransaction
    woken: asyncio.Event = field(default_factory=asyncio.Event)  # For work that holds on.

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Commits only if the lease is still ours, and raises LeaseLost otherwise."""
        async with self.open_transaction() as tx:
            tx.held[self.kind, self.key] = self.token
            yield tx


# Returns the seconds until it should run again, or None to wait until it is woken.
Reconcile = Callable[[Lease], Awaitable[float | None]]


class Reconciler:
    def __init__(
        self,
        service: str,
        kind: str,
        reconcile: Reconcile,
        *,
        holder: str,
        limit: int,
        engine: AsyncEngine,
        open_transaction: OpenTransaction,
    ) -> None:
        self.duration = LEASE_SECONDS
        self._service = service
        self._kind = kind
        self._reconcile = reconcile
        self._holder = holder
        self._limit = limit
        self._engine = engine
        self._open_transaction = open_transaction
        self._held: dict[str, tuple[Lease, asyncio.Task[None]]] = {}
        self._renew_at = 0.0
        self._wanted = asyncio.Event()
        metrics.LEASES.labels(service, kind).set_function(lambda: len(self._held))

    def wake(self, key: str) -> None:
        if key in self._held:
            self._held[key][0].woken.set()
        else:
            self._wanted.set()

    async def step(self) -> None:
        # Renewing first means that after an outage we keep our work, instead of claiming it anew.
        if self._held and time.monotonic() >= self._renew_at:
            await self._renew()
        pause = await self._claim()
        if self._held:
            pause = min(pause, self._renew_at - time.monotonic())
        await woken(self._wanted, max(pause, 0.01))

    async def give_up_all(self) -> None:
        """Lets others have this holder's work now: on stopping, and after a crash."""
        tasks = [task for _, task in self._held.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._execute(_EXPIRE, holder=self._holder)

    async def _claim(self) -> float:
        """Starts what is due, and returns the seconds until more will be."""
        room = min(self._limit - len(self._held), _CLAIMS_AT_ONCE)
        if room <= 0:
            return _SWEEP_SECONDS
        if not self._held:
            self._renew_at = time.monotonic() + self.duration / 3
        duration = timedelta(seconds=self.duration)
        rows = (
            await self._execute(_CLAIM, holder=self._holder, limit=room, duration=duration)
        ).all()
        for key, token, wakes, failures, parent, _ in rows:
            if key is None:
                continue
            if key in self._held:
                self._held[key][1].cancel()
            lease = Lease(self._kind, key, token, wakes, failures, parent, self._open_transaction)
            self._held[key] = (lease, asyncio.create_task(self._work(lease)))
        seconds = rows[0].seconds
        return _SWEEP_SECONDS if seconds is None else min(float(seconds), _SWEEP_SECONDS)

    async def _renew(self) -> None:
        held = list(self._held.values())
        tokens = [lease.token for lease, _ in held]
        rows = await self._execute(_RENEW, tokens=tokens, duration=timedelta(seconds=self.duration))
        wakes = {row.token: row.wakes for row in rows}
        self._renew_at = time.monotonic() + self.duration / 3
        for lease, task in held:
            if lease.token not in wakes:
                task.cancel()
            elif wakes[lease.token] != lease.wakes:  # In case the signal was lost.
                lease.wakes = wakes[lease.token]
                lease.woken.set()

    async def _work(self, lease: Lease) -> None:
        result = "done"
        try:
            try:
                delay, failures = await self._reconcile(lease), 0
            except LeaseLost:
                result = "lost"
                return
            except Exception as error:
                result, failures = "failed", lease.failures + 1
                delay = backoff(failures, longest=30)
                expected = isinstance(error, Retry) or is_outage(error)
                with telemetry.within(lease.traceparent):
                    log.warning("%s %s: %r", self._kind, lease.key, error, exc_info=not expected)
            await self._release(lease, delay, failures)
        except Exception as error:
            log.warning("The lease on %s %s is left to expire: %r", self._kind, lease.key, error)
        finally:
            if self._held.get(lease.key, (None,))[0] is lease:
                del self._held[lease.key]
            metrics.RECONCILES.labels(self._service, self._kind, result).inc()
            self._wanted.set()

    async def _release(self, lease: Lease, delay: float | None, failures: int) -> None:
        ours = {"key": lease.key, "token": lease.token}
        if delay is None and (await self._execute(_DELETE_IF_DONE, **ours)).rowcount:
            return
        is_under_way = failures or (delay is not None and delay <= _UNDER_WAY_SECONDS)
        await self._execute(
            _RELEASE,
            **ours,
            failures=failures,
            delay=None if delay is None else timedelta(seconds=delay),
            traceparent=lease.traceparent if is_under_way else None,
        )

    async def _execute(
        self, statement: sa.TextClause, **values: object
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        async with self._engine.connect() as db:
            return await db.execute(statement, {"kind": self._kind, **values})
