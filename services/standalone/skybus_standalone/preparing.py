"""`skybus run init`: roles, schemas, migrations, streams and consumers. Several may run at once."""

import logging
from collections.abc import Mapping

from skybus_shared.contracts.base import ServiceName
from skybus_shared.runtime import database, nats_rights, schemas, topology
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.pool import Pool
from skybus_shared.runtime.settings import Settings
from skybus_standalone.packages import migrations_in

log = logging.getLogger(__name__)


async def create_roles(settings: Settings, services: list[ServiceName]) -> None:
    """Waits for Postgres. With no administrator's URL, the roles are taken to exist."""
    urls = {name: settings.database_url(name) for name in services}
    admin_url = settings.admin_database_url
    await database.wait_until_up(admin_url or urls[services[0]])
    if admin_url:
        await database.create_roles(admin_url, urls)


async def migrate(settings: Settings, packages: Mapping[ServiceName, str]) -> None:
    """As each service's own role, which then owns its tables."""
    for service, package in packages.items():
        schema = database.SCHEMAS[service]
        pool = Pool(settings.database_url(service), schema)
        try:
            await schemas.migrate(pool, schema, migrations_in(package))
        finally:
            await pool.close()
    log.info("The database is ready")


async def create_streams(settings: Settings) -> None:
    if not (access := settings.nats_admin):
        log.warning("No stream was made or changed, as SKYBUS_ADMIN_NATS_URL is not set")
        return
    consumers = {name: nats_rights.consumers_of(name) for name in nats_rights.RIGHTS}
    async with Bus.as_admin(access) as admin:
        await topology.prepare(admin.client.jetstream(), consumers, settings.nats_replicas)
    log.info("The streams are ready")
