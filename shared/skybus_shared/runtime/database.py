"""Postgres as a whole: each service's role and schema, and telling an outage from a mistake."""

import asyncio
import logging
import ssl
from urllib.parse import unquote, urlsplit

import asyncpg
from sqlalchemy import exc

from skybus_shared.contracts.base import ServiceName
from skybus_shared.tls import CertificateError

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
# SQLSTATE classes: connection, insufficient resources, operator intervention.
_OUTAGE_STATES = ("08", "53", "57")


def is_outage(error: BaseException) -> bool:
    """Whether the database is at fault, so that the same work may succeed later."""
    if isinstance(error, exc.DBAPIError):
        return error.connection_invalidated or (error.orig is not None and is_outage(error.orig))
    if str(getattr(error, "sqlstate", "")).startswith(_OUTAGE_STATES):
        return True
    return isinstance(error, OSError | exc.TimeoutError | exc.DisconnectionError)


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
