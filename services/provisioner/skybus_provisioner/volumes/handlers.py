"""What the provisioner records for each command about volumes. The reconciler acts on it."""

import sqlalchemy as sa

from skybus_provisioner.tables import volumes
from skybus_provisioner.volumes import rules, store
from skybus_provisioner.volumes.records import VOLUME, VolumeRecord, VolumeWaiter
from skybus_shared.contracts.base import Command, Refusal, new_id, now
from skybus_shared.contracts.volumes import (
    ApplyVolume,
    DeleteVolume,
    no_volume,
    spell_users,
)
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.transaction import Transaction


async def apply_volume(tx: Transaction, command: ApplyVolume) -> None:
    order, shown = command.order, None
    await store.lock_names(tx.db, command.workspace, [order.name])
    if found := await store.lock(tx.db, store.is_named(command.workspace, [order.name])):
        rules.require_same(*found[0], order)
        volume, shown = found[0]
    else:
        volume = rules.new(command, order, new_id(), now())
        volume.free_only = command.free_only
    _answer_later(volume, command, deletes=False)
    tx.wake(VOLUME, volume.id)
    if volume.found:  # It is answered once the provider has been asked again.
        await tx.db.execute(sa.update(volumes).filter_by(id=volume.id).values(record=volume))
    else:
        await store.save(tx, volume, shown)


def _answer_later(volume: VolumeRecord, command: Command, *, deletes: bool) -> None:
    if command.request_id:
        waiter = VolumeWaiter(
            **command.ownership(),
            request_id=command.request_id,
            deletes=deletes,
            traceparent=telemetry.traceparent(),
        )
        volume.waiters.append(waiter)


async def delete_volume(tx: Transaction, command: DeleteVolume) -> None:
    name = command.name
    is_listed = sa.and_(volumes.c.workspace == command.workspace, volumes.c.name == name)
    if not (found := await store.lock(tx.db, sa.and_(is_listed, store.IS_LISTED))):
        raise no_volume(name)
    volume, shown = min(found, key=lambda each: each.record.deleting_since is not None)
    command.require_right_to(f"Volume {name}", volume.owner)
    users = list(dict.fromkeys([*shown.used_by, *command.needed_by]))
    if users and volume.deleting_since is None:
        hint = "End that first. A stopped cluster keeps its volumes."
        raise Refusal("conflict", f"Volume {name} is in use by {spell_users(users)}.", hint)
    rules.discard(volume, now())
    volume.purge, volume.trouble = volume.purge or command.purge, None
    _answer_later(volume, command, deletes=True)
    tx.wake(VOLUME, volume.id)
    await store.save(tx, volume, shown)


async def after_restore(tx: Transaction) -> None:
    """One that has been deleted since is then shown as lost."""
    for volume_id in await tx.db.scalars(sa.select(volumes.c.id).where(store.IS_LISTED)):
        tx.wake(VOLUME, volume_id)
