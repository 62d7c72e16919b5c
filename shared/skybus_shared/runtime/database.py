"""A service's connection to its own schema, and the setting up of that schema."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote, urlsplit

import asyncpg
import pydantic_core
from sqlalchemy import event, exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from skybus_shared.contracts.base import ServiceName
from skybus_shared.tls import CertificateError

if TYPE_CHECKING:
    from asyncpg import Connection as DriverConnection

log = logging.getLogger(__name__)

SCHEMAS: dict[ServiceName, str] = {
    "gateway": "gateway",
    "optimizer": "optimizer",
    "provisioner": "provisioner",
    "job-controller": "jobs",
    "serve-controller": "serve",
    "log-aggregator": "logs",
    "billing": "billing",
    "alerts": "alerts",
}
# In a statement's results, it spares the commit the wait for the disk.
UNSYNCED = "set_config('synchronous_commit', 'off', true)"
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('skybus.{}'))"
CONNECTIONS = 6
_WAIT_SECONDS = 30  # For one of them.
# SQLSTATE classes: connection, insufficient resources, operator intervention.
_OUTAGE_STATES = ("08", "53", "57")


def is_outage(error: BaseException) -> bool:
    """Whether the database is at fault, so that the same work may succeed later."""
    if isinstance(error, exc.DBAPIError):
        return error.connection_invalidated or (error.orig is not None and is_outage(error.orig))
    if str(getattr(error, "sqlstate", "")).startswith(_OUTAGE_STATES):
        return True
    return isinstance(error, OSError | exc.TimeoutError | exc.DisconnectionError)


def create_engine(url: str, schema: str) -> AsyncEngine:
    async def connect() -> "DriverConnection[Any]":
        settings = {
            "search_path": schema,
            "application_name": f"skybus-{schema}",
            # A frozen process must not keep its locks from the replica that takes over.
            "idle_in_transaction_session_timeout": "15s",
        }
        return await asyncpg.connect(
            url, timeout=10, server_settings=settings, statement_cache_size=200
        )

    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=connect,
        isolation_level="AUTOCOMMIT",  # `transaction` begins and commits.
        skip_autocommit_rollback=True,
        pool_size=CONNECTIONS,
        pool_timeout=_WAIT_SECONDS,
        max_overflow=0,  # Those would be closed after each use, and cost a new process each time.
        pool_use_lifo=True,
        hide_parameters=True,
        json_serializer=to_json,
        json_deserializer=pydantic_core.from_json,
    )

    @event.listens_for(engine.sync_engine, "checkout")
    def replace_if_closed(connection: Any, *_: object) -> None:
        # Unlike a ping this costs no round trip, and it is enough after a restart of Postgres.
        if connection.driver_connection.is_closed():
            raise exc.DisconnectionError

    return engine


class AllButOne(asyncio.Semaphore):
    """For those who must leave a connection to others. It gives up when the pool would."""

    def __init__(self) -> None:
        super().__init__(CONNECTIONS - 1)

    async def __aenter__(self) -> None:
        async with asyncio.timeout(_WAIT_SECONDS if self.locked() else None):
            await self.acquire()


def to_json(value: object) -> str:
    return pydantic_core.to_json(value).decode()


@asynccontextmanager
async def connection(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    """Outside any transaction."""
    db = await engine.connect().start()
    try:
        yield db
    finally:
        await db.close()  # It waits for nothing, so it needs no task to shield it.


@asynccontextmanager
async def transaction(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    """It begins at once, so that it also holds statements that go straight to the driver."""
    async with connection(engine) as db:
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


def driver_of(db: AsyncConnection) -> "DriverConnection[Any]":
    assert db.sync_connection is not None
    return cast("DriverConnection[Any]", db.sync_connection.connection.driver_connection)


@contextmanager
def outage_if_closed(driver: "DriverConnection[Any]") -> Iterator[None]:
    """Not each of the driver's errors tells of the outage."""
    try:
        yield
    except Exception as error:
        if driver.is_closed():
            raise exc.DisconnectionError from error
        raise


async def wait_until_up(url: str) -> None:
    tries = 0
    while True:
        try:
            trial = await asyncpg.connect(url, timeout=10)
        except Exception as error:
            if _is_about_tls(error):
                raise CertificateError(f"There is no TLS with Postgres: {error}") from None
            if not is_outage(error):
                raise
            tries += 1
            if tries % 200 == 40:
                log.warning("Waiting for Postgres: %r", error)
            await asyncio.sleep(0.05)
        else:
            await trial.close()
            return


def _is_about_tls(error: Exception) -> bool:
    if isinstance(error, ssl.SSLError):
        return not isinstance(error, ssl.SSLEOFError)  # That is a server on its way down.
    return isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error)


async def create_roles(admin_url: str, urls: dict[ServiceName, str]) -> None:
    """Gives each service the role that its URL names, and a schema that only this role can use."""
    admin = await asyncpg.connect(admin_url)

    async def run(template: str, *words: str) -> None:
        quoted = await admin.fetchval("SELECT format($1, VARIADIC $2::text[])", template, words)
        await admin.execute(quoted)

    try:
        async with admin.transaction():
            await admin.execute(_LOCK.format("roles"))
            for service, url in urls.items():
                parts = urlsplit(url)
                role, password = unquote(parts.username or ""), unquote(parts.password or "")
                if not await admin.fetchval("SELECT true FROM pg_roles WHERE rolname = $1", role):
                    await run("CREATE ROLE %I LOGIN PASSWORD %L", role, password)
                elif password and not await _signs_in(url):
                    await run("ALTER ROLE %I PASSWORD %L", role, password)
                # An administrator who is no superuser can give a schema only to a role it is in.
                if not await admin.fetchval("SELECT pg_has_role($1, 'USAGE')", role):
                    await run("GRANT %I TO CURRENT_USER", role)
                await run("CREATE SCHEMA IF NOT EXISTS %I AUTHORIZATION %I", SCHEMAS[service], role)
    finally:
        await admin.close()


async def _signs_in(url: str) -> bool:
    try:
        await (await asyncpg.connect(url)).close()
    except asyncpg.InvalidAuthorizationSpecificationError:
        return False
    return True
