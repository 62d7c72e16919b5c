"""A service's connections to its own schema.

SQLAlchemy's pool wraps a connection anew for each use, which was a tenth of all that a busy service
did. These stay wrapped.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import asyncpg
import pydantic_core
from sqlalchemy import NullPool, exc
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

if TYPE_CHECKING:
    Driver = asyncpg.Connection[Any]

SIZE = 6
# Those who set this leave one connection to others, however many of them are waiting.
IN_THE_BACKGROUND = ContextVar("in_the_background", default=False)
_IDLE_SECONDS = 40  # Each that is open takes 3 MB in Postgres.
_WAIT_SECONDS = 30


class _Room(asyncio.Semaphore):
    async def __aenter__(self) -> None:
        async with asyncio.timeout(_WAIT_SECONDS) if self.locked() else nullcontext():
            await self.acquire()


class Pool:
    def __init__(self, url: str, schema: str) -> None:
        settings = {
            "search_path": schema,
            "application_name": f"skybus-{schema}",
            # A frozen process must not keep its locks from the replica that takes over.
            "idle_in_transaction_session_timeout": "15s",
        }
        self.idle_seconds: float = _IDLE_SECONDS
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=partial(
                asyncpg.connect, url, timeout=10, server_settings=settings, statement_cache_size=200
            ),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",  # `transaction` begins and commits.
            hide_parameters=True,
            json_serializer=to_json,
            json_deserializer=pydantic_core.from_json,
        )
        self._room, self._background = _Room(SIZE), _Room(SIZE - 1)
        self._idle: list[tuple[AsyncConnection, asyncio.TimerHandle]] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[AsyncConnection]:
        """Outside any transaction."""
        async with self._background if IN_THE_BACKGROUND.get() else nullcontext(), self._room:
            db = await self._take()
            try:
                yield db
            finally:
                await self._give_back(db)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """It begins at once, so that it also holds statements that go straight to the driver."""
        async with self.connection() as db:
            driver, has_ended = driver_of(db), False
            try:
                with outage_if_closed(driver):
                    await driver.execute("BEGIN")
                yield db
                with outage_if_closed(driver):
                    await driver.execute("COMMIT")
                has_ended = True
            except Exception:
                with suppress(Exception):
                    await driver.execute("ROLLBACK")
                    has_ended = True
                raise
            finally:
                if not has_ended:  # As when it is cancelled. Postgres rolls back when we hang up.
                    await db.invalidate()

    async def close(self) -> None:
        while self._idle:
            db, timer = self._idle.pop()
            timer.cancel()
            await _discard(db)

    async def _take(self) -> AsyncConnection:
        while self._idle:
            db, timer = self._idle.pop()
            timer.cancel()
            # Unlike a ping this costs no round trip, and it is enough after a restart of Postgres.
            if not driver_of(db).is_closed():
                return db
            await _discard(db)
        return await self._engine.connect().start()

    async def _give_back(self, db: AsyncConnection) -> None:
        if db.invalidated:
            await db.close()
            return
        # We close it, and not Postgres, which might do so just as it is taken.
        timer = asyncio.get_running_loop().call_later(self.idle_seconds, driver_of(db).terminate)
        self._idle.append((db, timer))


async def _discard(db: AsyncConnection) -> None:
    await db.invalidate()
    await db.close()


def to_json(value: object) -> str:
    return pydantic_core.to_json(value).decode()


def driver_of(db: AsyncConnection) -> "Driver":
    assert db.sync_connection is not None
    return cast("Driver", db.sync_connection.connection.driver_connection)


@contextmanager
def outage_if_closed(driver: "Driver") -> Iterator[None]:
    """Not each of the driver's errors tells of the outage."""
    try:
        yield
    except Exception as error:
        if driver.is_closed():
            raise exc.DisconnectionError from error
        raise
