"""Deleting objects that rows once named. A backup that is under way may hold those rows."""

from collections.abc import Collection

import sqlalchemy as sa

from skybus_shared.runtime.objects.store import ObjectStore
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import through_outages

_LOCK = "hashtext('skybus.backup')"
HOLD = f"SELECT pg_advisory_lock({_LOCK})"  # Until that connection ends.
_IS_FREE = sa.text(f"SELECT pg_try_advisory_xact_lock_shared({_LOCK})")
AGAIN_SECONDS = 60


async def delete_unless_held(service: Service, objects: ObjectStore, keys: Collection[str]) -> bool:
    """Call it only after the commit that made them spare. Says whether they are gone."""

    async def is_free() -> bool:
        async with service.connection() as db:
            return bool(await db.scalar(_IS_FREE))

    if keys:
        if not await through_outages(is_free):
            return False
        await objects.delete_all(keys)
    return True
