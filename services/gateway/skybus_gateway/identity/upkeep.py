"""Deletes what has outlived its use."""

from skybus_gateway.identity import audit, tokens
from skybus_shared.runtime.config import Config, LiveFile
from skybus_shared.runtime.service import Service


async def forget_old(service: Service, config: LiveFile[Config]) -> None:
    async with service.connection() as db:
        await tokens.forget_old(db)
        # With a mistake in the file, the default could be shorter than what the admin wrote.
        await audit.forget_old(db, config.current().audit.keep_days)
