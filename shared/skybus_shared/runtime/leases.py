"""Reconcilers: each piece of due work is leased to one process at a time."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from skybus_shared.runtime import metrics, telemetry
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.lease_table import LeaseTable, Release
from skybus_shared.runtime.pool import IN_THE_BACKGROUND, Pool
from skybus_shared.runtime.transaction import LeaseLost, Transaction
from skybus_shared.runtime.waiting import backoff, woken

log = logging.getLogger(__name__)
OpenTransaction = Callable[[], AbstractAsyncContextManager[Transaction]]

LEASE_SECONDS = 6.0
_SWEEP_SECONDS = 5  # Finds work that was made due by a replica that then died.
_CLAIMS_AT_ONCE = 100
_UNDER_WAY_SECONDS = 15  # Work that looks again this soon is still at what woke it.
_SHORTEST_PAUSE = 0.01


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
    """Whatever ends or falls due during one step is released or claimed together in the next."""

    def __init__(
        self,
        service: str,
        kind: str,
        reconcile: Reconcile,
        *,
        holder: str,
        limit: int,
        pool: Pool,
        open_transaction: OpenTransaction,
    ) -> None:
        self.duration = LEASE_SECONDS
        self._service = service
        self._kind = kind
        self._reconcile = reconcile
        self._limit = limit
        self._table = LeaseTable(pool, kind, holder)
        self._open_transaction = open_transaction
        self._held: dict[str, tuple[Lease, asyncio.Task[None]]] = {}
        self._releases: dict[str, Release] = {}  # By token.
        self._claim_at = 0.0
        self._renew_at = math.inf
        self._wanted = asyncio.Event()
        metrics.LEASES.labels(service, kind).set_function(lambda: len(self._held))

    def wake(self, key: str, wakes: int = 0) -> None:
        """For a key that was this holder's when it was woken."""
        if key not in self._held:
            self.expect(0)
            return
        lease = self._held[key][0]
        lease.wakes = max(lease.wakes, wakes)
        lease.woken.set()

    def expect(self, seconds: float) -> None:
        """Work that nobody holds falls due then."""
        if (moment := time.monotonic() + seconds) < self._claim_at:
            self._claim_at = moment
            self._wanted.set()

    async def step(self) -> None:
        # Renewing first means that after an outage we keep our work, instead of claiming it anew.
        if time.monotonic() >= self._renew_at:
            await self._renew()
        if self._releases:
            await self._release()
        if self._room and time.monotonic() >= self._claim_at:
            await self._claim()
        next_at = min(self._renew_at, self._claim_at if self._room else math.inf)
        pause = 0 if self._releases else min(next_at - time.monotonic(), _SWEEP_SECONDS)
        await woken(self._wanted, max(pause, _SHORTEST_PAUSE))

    async def give_up_all(self) -> None:
        """Lets others have this holder's work now: on stopping, and after a crash."""
        tasks = [task for _, task in self._held.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._releases:
            await self._release()
        await self._table.lapse()
        await self._table.free_lapsed(is_holding=False)

    @property
    def _room(self) -> int:
        return max(min(self._limit - len(self._held), _CLAIMS_AT_ONCE), 0)

    async def _claim(self) -> None:
        # Also if this fails: it may have taken leases all the same, which a renewal will find.
        renew_at = self._renew_at
        self._renew_at = min(renew_at, time.monotonic() + self.duration / 3)
        self._claim_at, pause = math.inf, 0.0
        try:
            taken, due_in, lapses_in = await self._table.claim(
                self._room, self.duration, is_holding=bool(self._held)
            )
            if not taken:
                self._renew_at = renew_at
            for claim in taken:
                self._start(Lease(self._kind, *claim, self._open_transaction))
            if lapses_in is not None and lapses_in <= 0:
                await self._table.free_lapsed(is_holding=bool(self._held))
            pause = min(each for each in (due_in, lapses_in, _SWEEP_SECONDS) if each is not None)
        finally:
            self._claim_at = min(self._claim_at, time.monotonic() + pause)

    def _start(self, lease: Lease) -> None:
        if lease.key in self._held:
            self._held[lease.key][1].cancel()
        self._held[lease.key] = (lease, asyncio.create_task(self._work(lease)))

    async def _renew(self) -> None:
        ours = await self._table.renew(self.duration)
        self._renew_at = time.monotonic() + self.duration / 3 if ours else math.inf
        for lease, task in self._held.values():
            if (found := ours.pop(lease.token, None)) is None:
                task.cancel()
            elif found[1] > lease.wakes:  # In case the signal was lost.
                self.wake(lease.key, found[1])
        for token, (key, _) in ours.items():  # Nothing here is at work on these.
            self._releases.setdefault(token, Release(key, token, 0))

    async def _release(self) -> None:
        releases = list(self._releases.values())
        locked, due_in = await self._table.release(releases)
        for token in {release.token for release in releases}.difference(locked):
            del self._releases[token]
        if due_in is not None:
            self._claim_at = min(self._claim_at, time.monotonic() + due_in)

    async def _work(self, lease: Lease) -> None:
        IN_THE_BACKGROUND.set(True)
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
            is_under_way = failures or (delay is not None and delay <= _UNDER_WAY_SECONDS)
            parent = lease.traceparent if is_under_way else None
            self._releases[lease.token] = Release(lease.key, lease.token, delay, failures, parent)
        finally:
            if self._held.get(lease.key, (None,))[0] is lease:
                del self._held[lease.key]
            metrics.RECONCILES.labels(self._service, self._kind, result).inc()
            self._wanted.set()
