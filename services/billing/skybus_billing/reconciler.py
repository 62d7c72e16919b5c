"""Brings the ledger into line with the provisioner's records, whatever became of the events.

It holds no lease: replicas that read at once write the same rows.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_billing import store
from skybus_shared.contracts.base import SERVER, Refusal
from skybus_shared.contracts.inventory import Changes, ListStints, ListUsage, Mark
from skybus_shared.runtime.service import Service

EVERY_SECONDS = 60
_REPORT_WAITS_SECONDS = 15


class _Source(NamedTuple):
    name: str
    query: type[ListUsage] | type[ListStints]
    add: Callable[[AsyncConnection, Sequence[Any]], Awaitable[None]]


_SOURCES = (
    _Source("usage", ListUsage, store.add_usage),
    _Source("stints", ListStints, store.add_stints),
)


class Reconciler:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def step(self) -> None:
        with suppress(Refusal):  # The provisioner is away, and nothing changes meanwhile.
            await self._catch_up()
            await self._audit()

    async def before_report(self) -> list[str]:
        """Returns the report's warnings."""
        try:
            async with asyncio.timeout(_REPORT_WAITS_SECONDS):
                await self._catch_up()
        except Refusal as refusal:
            return [f"{refusal.problem.detail} A machine that has ended may count as running."]
        except TimeoutError:
            return ["The ledger is still catching up, so this may be incomplete. Ask again."]
        return []

    async def _catch_up(self) -> None:
        """Reads what has changed since the last time."""
        for source in _SOURCES:
            mark, settled = await self._mark(source.name), None
            while True:
                page = await self._copy(source, mark)
                mark, settled = page.next, settled or page.settled
                is_behind = mark is not None and mark.changed_at < settled.changed_at
                await self._save(source.name, mark if is_behind else settled)
                if mark is None:
                    break

    async def _audit(self) -> None:
        """Goes round all of history, a page each time, for what a wrong clock may have hidden."""
        for source in _SOURCES:
            reading = f"audit of {source.name}"
            await self._save(reading, (await self._copy(source, await self._mark(reading))).next)

    async def _copy(self, source: _Source, after: Mark | None) -> Changes[Any]:
        query = source.query(**SERVER, after=after)
        page: Changes[Any] = await self._service.bus.ask(query, patience=0)
        async with self._service.connection() as db:
            await source.add(db, page.items)
        return page

    async def _mark(self, reading: str) -> Mark | None:
        async with self._service.connection() as db:
            return await store.read_mark(db, reading)

    async def _save(self, reading: str, mark: Mark | None) -> None:
        async with self._service.connection() as db:
            await store.save_mark(db, reading, mark)
