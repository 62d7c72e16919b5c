"""The questions about volumes that the provisioner answers."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.providers.protocol import ProviderError, Rejected
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.tables import volumes
from skybus_provisioner.volumes import placing, rules, store
from skybus_shared.contracts.base import Page, Refusal, new_id, now
from skybus_shared.contracts.volumes import (
    ListVolumes,
    PlanVolume,
    Volume,
    VolumePlan,
    VolumeStatus,
)
from skybus_shared.runtime import selecting
from skybus_shared.runtime.service import Service

_PLANNED = {"name", "type", "cloud", "region", "zone", "size", "hourly_price"}


async def plan_volume(service: Service, providers: Providers, query: PlanVolume) -> VolumePlan:
    async with service.connection() as db:
        found = await store.read(db, store.is_named(query.workspace, [query.order.name]))
    if found:
        rules.require_same(*found[0], query.order)
        known = found[0].published.model_dump(include=_PLANNED)
        return VolumePlan(**known, exists=True, adds_cost=False)
    volume = rules.new(query, query.order, new_id(), now())
    try:
        await placing.place(service, providers, volume)
    except (ProviderError, TimeoutError) as error:
        cause = str(error).rstrip(".") or "its provider gave no answer"
        detail = f"Volume {volume.name} cannot be placed: {cause}."
        raise Refusal(
            "invalid" if isinstance(error, Rejected) else "provider-failed", detail
        ) from None
    planned = rules.public(volume, [], 0).model_dump(include=_PLANNED)
    return VolumePlan(**planned, exists=False, adds_cost=placing.adds_cost(volume))


async def list_volumes(db: AsyncConnection, query: ListVolumes) -> Page[Volume]:
    name, _, volume_id = (query.after or "").partition(":")
    own_status = selecting.published(volumes, "status")
    is_needed = (own_status == VolumeStatus.READY) & volumes.c.name.in_(query.needed)
    status = sa.case((is_needed, VolumeStatus.IN_USE.value), else_=own_status)
    listing = (
        sa.select(volumes.c.published)
        .where(volumes.c.workspace == query.workspace, store.IS_LISTED)
        .where(*selecting.conditions(query.only, volumes, status))
        .where(sa.tuple_(volumes.c.name, volumes.c.id) > (name, volume_id))
        .order_by(volumes.c.name, volumes.c.id)
        .limit(query.limit + 1)
    )
    if query.names is not None:
        listing = listing.where(store.is_named(query.workspace, query.names))
    found = list(await db.scalars(listing))
    return Page[Volume].cut(found, query.limit, lambda last: f"{last.name}:{last.id}")
