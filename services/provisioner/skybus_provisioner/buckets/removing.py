"""Deletes the buckets that we made: when asked, or when they were not to last."""

from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.buckets import store
from skybus_provisioner.buckets.registry import Stores
from skybus_provisioner.buckets.store import Known
from skybus_provisioner.buckets.stores.protocol import StoreDown, StoreRefused
from skybus_shared.contracts.buckets import BucketStatus
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.transaction import Transaction

_IN_USE_SECONDS = 300  # A user in another workspace does not wake us when it ends.


async def after_restore(tx: Transaction) -> None:
    """One that was not to last may have been told to since, and hold more."""
    for known in await store.matching(tx.db):
        if not known.bucket.persistent or known.bucket.status is not BucketStatus.READY:
            await store.change(tx, known, persistent=True, status=BucketStatus.READY, reason=None)


async def reconcile(stores: Stores, lease: Lease) -> float | None:
    async with lease.transaction() as tx:
        if not (known := await _locked(tx.db, lease.key)):
            return None
        bucket = known.bucket
        if bucket.status is BucketStatus.READY and bucket.persistent:
            return None
        if await store.users_of(tx.db, bucket):
            return _IN_USE_SECONDS
        # Also one whose making was cut short, and which so has never held anything.
        known = await store.change(tx, known, status=BucketStatus.DELETING)
    try:
        news = await stores.call(partial(_delete, stores, known))
    except (StoreDown, StoreRefused) as error:
        news = {"reason": str(error)}
    async with lease.transaction() as tx:
        if latest := await _locked(tx.db, lease.key):
            await store.change(tx, latest, mark=None, **news)
    if latest and "status" not in news:
        raise Retry(str(news["reason"]))
    return None


async def _locked(db: AsyncConnection, bucket_id: str) -> Known | None:
    if known := await store.one(db, id=bucket_id):
        await store.lock_bucket(db, known.bucket.name)
    return await store.one(db, id=bucket_id)


def _delete(stores: Stores, known: Known) -> dict[str, object]:
    adapter = stores.open(known.bucket.workspace, known.bucket.store).store
    try:
        found = adapter.find(known.ref)
    except StoreRefused:
        if known.bucket.ours:
            raise
        return {"status": BucketStatus.FORGOTTEN, "reason": "the name is someone else's"}
    if found and not known.was_made_as(found):
        kept = {"status": BucketStatus.READY, "ours": False, "persistent": True}
        return kept | {"reason": "it is not the one that Skybus made"}
    if found:
        adapter.delete(known.ref)
    return {"status": BucketStatus.DELETED, "reason": None}
