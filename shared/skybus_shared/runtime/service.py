"""A service: its schema, its place on the bus, and the loops that keep its work moving."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from nats.aio.msg import Msg
from sqlalchemy.ext.asyncio import AsyncConnection
from starlette.applications import Starlette

from skybus_shared.contracts.base import Message, Model, Query, ServiceName
from skybus_shared.contracts.dead_letters import SettleDeadLetter
from skybus_shared.runtime import database, roll_call, schemas, tables, topology
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.dead_letters import MARK
from skybus_shared.runtime.health import CONSUMER_MISSING, Health
from skybus_shared.runtime.inbox import Inbox
from skybus_shared.runtime.leases import Reconcile, Reconciler
from skybus_shared.runtime.outbox import Relay
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.queries import Queries
from skybus_shared.runtime.replaying import Settler
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.telemetry import Tracing
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.runtime.waiting import forever

log = logging.getLogger(__name__)
M = TypeVar("M", bound=Message)
Q = TypeVar("Q", bound=Query[Any])

_CHECK_SECONDS = 15
_INBOX_MEMORY = timedelta(seconds=topology.EVENT_RETENTION_SECONDS + topology.DAY)
_LETTER_MEMORY = timedelta(days=31)  # Longer than a dead letter is kept.


class Service:
    def __init__(self, name: ServiceName, settings: Settings, *, migrations: Path) -> None:
        self.name = name
        self.settings = settings
        self.tracing = Tracing(name)
        self.bus = Bus(settings.nats(name), name)
        self.inbox = Inbox(name, self.bus, self.tracing, self.transaction)
        self.queries = Queries(name, self.bus, self.tracing)
        self.api: Starlette | None = None  # Its HTTP routes, besides health and metrics.
        self._migrations = migrations
        self._pool = Pool(settings.database_url(name), database.SCHEMAS[name])
        self._relay = Relay(name, self._pool, self.bus)
        self.health = Health(name, self.bus, self.inbox, self._pool)
        self.gauges: list[Callable[[], Awaitable[None]]] = []
        self._reconcilers: dict[str, Reconciler] = {}
        self._loops: dict[str, Callable[[], Awaitable[None]]] = {
            "inbox": self.inbox.step,
            "outbox": self._relay.step,
            "keeper of spans": partial(self.tracing.keeper.step, lambda: self.bus),
        }
        self._filters: dict[str, list[str]] = {}
        self._preparations: list[Callable[[], Awaitable[None]]] = []
        settler = Settler(self.inbox, self.tracing, self.transaction)
        self.queries.answerers[SettleDeadLetter.subject_at(name)] = (SettleDeadLetter, settler)
        self.every(_CHECK_SECONDS, "check of itself", self.mend_topology)
        self.every(3600, "inbox clean-up", self._forget_old_messages)

    def handle(
        self,
        model: type[M],
        handler: Callable[[Transaction, M], Awaitable[None]],
        *,
        only: Callable[[M], bool] | None = None,
    ) -> None:
        """A handler only records what is wanted. It says no by raising Refusal.

        Events that fail the test `only` cost no transaction.
        """
        self.inbox.handlers[model.route] = (model, handler)
        if only:
            self.inbox.filters[model.route] = only

    def answer(self, model: type[Q], answerer: Callable[[Q], Awaitable[Model]]) -> None:
        self.queries.answerers[model.route] = (model, answerer)

    def answer_from_database(
        self, model: type[Q], answerer: Callable[[AsyncConnection, Q], Awaitable[Model]]
    ) -> None:
        async def with_connection(query: Q) -> Model:
            async with self.connection() as db:
                return await answerer(db, query)

        self.answer(model, with_connection)

    def reconcile(self, kind: str, reconcile: Reconcile, *, limit: int = 100) -> Reconciler:
        """Runs `reconcile` for each key that `Transaction.wake` makes due, `limit` at a time."""
        reconciler = self._reconcilers[kind] = Reconciler(
            self.name,
            kind,
            reconcile,
            holder=self.settings.instance,
            limit=limit,
            pool=self._pool,
            open_transaction=self.transaction,
        )
        self._loops[kind] = reconciler.step
        self.health.lease_kinds.append(kind)
        return reconciler

    def every(self, seconds: float, name: str, chore: Callable[[], Awaitable[None]]) -> None:
        async def step() -> None:
            await asyncio.sleep(seconds)
            await chore()

        self.repeat(name, step)

    def repeat(self, name: str, step: Callable[[], Awaitable[None]]) -> None:
        """For a chore that does its own waiting."""
        self._loops[name] = step

    def on_start(self, prepare: Callable[[], Awaitable[None]]) -> None:
        """It has the database and the bus, and runs before any message or call is taken."""
        self._preparations.append(prepare)

    def before_scrape(self, set_gauges: Callable[[], Awaitable[None]]) -> None:
        """For gauges that are read from a database, which then cost nothing unless scraped."""
        self.gauges.append(set_gauges)

    def connection(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """For reading, outside any transaction."""
        return self._pool.connection()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._pool.transaction() as db:
            tx = Transaction(db)
            yield tx
            woken = await tx.finish()
        for record in tx.after_commit:
            record()
        if tx.outgoing:
            self._relay.wake()
        for kind, key, delay, holder, wakes in woken:
            if holder is None:
                self._reconcilers[kind].expect(delay)
            elif holder == self.settings.instance:
                self._reconcilers[kind].wake(key, wakes)
            else:
                tx.signal(f"lease.{self.name}.{kind}", key)
        for topic, key in tx.signals:
            await self.bus.signal(topic, key)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            with self.tracing.as_current():
                await self._start()
            async with (
                self.bus.listening(f"skybus.sig.lease.{self.name}.*.*", self._wake_holder),
                asyncio.TaskGroup() as group,
            ):
                with self.tracing.as_current():
                    loops = [
                        group.create_task(forever(f"The {self.name}'s {name}", step))
                        for name, step in self._loops.items()
                    ]
                    await self.queries.start()
                    await self.bus.start()
                    log.info("The %s service is running", self.name)
                yield
                await self.queries.stop()  # First, since an answer may need the loops.
                for loop in loops:
                    loop.cancel()
        finally:
            await self._stop()

    async def catch_up(self, *, within: float) -> None:
        """Lets the messages that are waiting be handled first, before a timer is acted on."""
        await self.bus.worked_off(self.name, self._filters, within=within)

    async def catch_up_if_late(self) -> None:
        """After an outage, what takes back a late message may be right behind it."""
        if self.inbox.ran_late:
            await self.catch_up(within=topology.ACK_WAIT_SECONDS + 1)
            self.inbox.ran_late = False

    async def trouble(self) -> str | None:
        """Why work is not moving, if it is not."""
        return await self.health.trouble()

    async def _start(self) -> None:
        await schemas.migrate(self._pool, database.SCHEMAS[self.name], self._migrations)
        for reconciler in self._reconcilers.values():
            await reconciler.give_up_all()
        await self.bus.connect()
        for prepare in self._preparations:
            await prepare()
        self._filters = topology.consumer_filters(self.name, self.inbox.handlers)
        await self._ensure_consumers()
        self.health.streams = list(self._filters)
        for stream in self._filters:
            self.bus.consume(stream, self.inbox.receive)
        await roll_call.attend(self.bus, self.tracing, self.settings, self.trouble)

    async def _stop(self) -> None:
        await self.queries.stop()
        for kind, reconciler in self._reconcilers.items():
            with suppress(Exception):  # Leases that cannot be given back expire.
                async with asyncio.timeout(2):
                    await reconciler.give_up_all()
                    # Or another replica would find them only at its next sweep.
                    await self.bus.signal(f"lease.{self.name}.{kind}", "all")
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self.tracing.keeper.flush(self.bus)
        await self.bus.close()
        await self._pool.close()

    async def _wake_holder(self, raw: Msg) -> None:
        kind, key = raw.subject.split(".")[-2:]
        if kind in self._reconcilers:
            self._reconcilers[kind].wake(key)

    async def mend_topology(self) -> None:
        if CONSUMER_MISSING in (await self.trouble() or ""):
            log.warning("NATS has lost the %s's streams or consumers", self.name)
            await self._ensure_consumers()

    async def _ensure_consumers(self) -> None:
        """A service's own NATS user may make nothing. Any other is taken to have every right."""
        own, replicas = self.bus.client.jetstream(), self.settings.nats_replicas
        if access := self.settings.nats_admin:
            async with Bus.as_admin(access) as admin:
                await topology.declare(admin.client.jetstream(), self.name, self._filters, replicas)
        elif self.settings.nats(self.name).user == self.name:
            await topology.verify(own, self.name, self._filters)
        else:
            await topology.declare(own, self.name, self._filters, replicas)

    async def _forget_old_messages(self) -> None:
        inbox = tables.inbox.c
        old = (inbox.received_at < sa.func.now() - _INBOX_MEMORY) & (
            ~inbox.id.startswith(MARK) | (inbox.received_at < sa.func.now() - _LETTER_MEMORY)
        )
        async with self.connection() as db:
            await db.execute(sa.delete(tables.inbox).where(old))
