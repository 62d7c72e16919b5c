"""Deletes what has outlived its use."""

import asyncio
from contextlib import suppress

from skybus_gateway import store
from skybus_gateway.identity import audit, tokens
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service

_PAUSE_SECONDS = 3600


async def forget_old(service: Service, config: LiveFile[Config]) -> None:
    """It pauses afterwards, since a personal server may never be up for that long."""
    async with service.connection() as db:
        await tokens.forget_old(db)
        # With a mistake in the file, the defaults could be shorter than what the admin wrote.
        with suppress(Refusal):
            kept = config.current()
            await audit.forget_old(db, kept.audit.keep_days)
            await store.forget_old(db, kept.requests.keep_days)
    await asyncio.sleep(_PAUSE_SECONDS)
