"""Takes one claim to a bucket that exists, and holds its sources."""

from collections.abc import Awaitable
from functools import partial
from typing import Protocol

from skybus_provisioner.buckets import filling, locating, rules, store
from skybus_provisioner.buckets.records import BUCKET, Claim, Prepared
from skybus_provisioner.buckets.registry import Stores
from skybus_provisioner.buckets.store import Known
from skybus_provisioner.buckets.stores.protocol import BucketRef, Found, StoreDown, StoreRefused
from skybus_provisioner.records import Holder
from skybus_shared.contracts.base import Refusal, new_id, now
from skybus_shared.contracts.buckets import Bucket, BucketStatus
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.service import Service
from skybus_shared.spec.stores import Address


class Superseded(Exception):
    """The claim has been asked for anew, or its holder has ended."""


class Tell(Protocol):
    def __call__(self, doing: str | None, **changes: object) -> Awaitable[None]: ...


class Preparer:
    def __init__(self, service: Service, stores: Stores, objects: ObjectStore) -> None:
        self._service, self._stores, self._objects = service, stores, objects

    async def prepare(self, lease: Lease, claim: Claim, tell: Tell) -> Prepared:
        stores, use, workspace = self._stores, claim.use, claim.workspace
        address, known = await locating.resolve(self._service, stores, workspace, use)
        closed = await locating.why_closed(stores, workspace, address, known)
        adapter = stores.open(workspace, address.store).store
        if closed and not use.is_named:  # It may be public, which only the node can find out.
            try:
                adapter.without_keys(BucketRef(address.bucket, address.site), "anonymous")
            except StoreRefused:
                raise closed from None
            whereabouts = locating.whereabouts_of(address, adapter.cloud, None, 0)
            return Prepared(address=address, whereabouts=whereabouts)
        if why := await stores.call(partial(stores.why_unusable, workspace, address.store)):
            raise why
        known = await self._secure(lease, claim, address, tell)
        uploaded = None
        if use.sources:
            fill = filling.Fill(lease, stores, self._objects, adapter, known, address)
            done = await fill.run(use.sources, lambda words: tell(words, **_if_mended(fill)))
            await tell(done)
            uploaded = done if fill.files_sent else None
        size = await stores.call(partial(locating.measure, adapter, known.ref, address.path))
        whereabouts = locating.whereabouts_of(address, adapter.cloud, known.bucket.region, size)
        return Prepared(address=address, whereabouts=whereabouts, uploaded=uploaded)

    async def _secure(self, lease: Lease, claim: Claim, address: Address, tell: Tell) -> Known:
        """Finds the bucket, or makes it. From here on the claim keeps it from being deleted."""
        stores, use, whole = self._stores, claim.use, address._replace(path="")
        adapter, entry = stores.open(claim.workspace, address.store)
        ref = BucketRef(address.bucket, address.site)
        async with self._service.connection() as db:
            seen = await store.at(db, claim.workspace, address)
        found = await stores.call(partial(adapter.find, ref, address.path))
        if not (found or use.is_named):
            hint = "To have it made, write `name:` in place of the URL."
            raise Refusal("not-found", f"There is no bucket {whole}.", hint)
        is_ours = not found or (seen is not None and seen.was_made_as(found))
        closed = partial(stores.why_closed, claim.workspace, address, is_ours=is_ours)
        if why := await stores.call(closed):
            raise why
        region = found.region if found else rules.region_for(use, adapter.cloud, entry)
        known = await self._record(lease, claim, address, seen, found, region)
        if not found:
            known = await self._create(lease, known)
            where = f" in {known.bucket.region}" if known.bucket.region else ""
            await tell(f"made the bucket {whole}{where}")
        elif known.bucket.persistent and use.is_named and not use.persistent:
            await tell(f"{whole} was there before, so it stays despite `persistent: false`")
        return known

    async def _record(
        self,
        lease: Lease,
        claim: Claim,
        address: Address,
        seen: Known | None,
        found: Found | None,
        region: str | None,
    ) -> Known:
        """Before any create call, whose mark is this row's id."""
        use = claim.use
        async with lease.transaction() as tx:
            await store.lock_bucket(tx.db, address.bucket)
            namesakes = await store.matching(tx.db, name=address.bucket, store=address.store)
            if any(each.bucket.status is BucketStatus.DELETING for each in namesakes):
                raise StoreDown("it is being deleted")
            known = await store.at(tx.db, claim.workspace, address)
            if (known and (known.bucket.id, known.mark)) != (seen and (seen.bucket.id, seen.mark)):
                raise Superseded  # What the store has said may be from before that change.
            ours = bool(found and known and known.was_made_as(found))
            stays = use.persistent or (known is not None and known.bucket.persistent)
            if not (stays or use.is_named):  # Only its maker knows that it is not to last.
                held = await store.claims_of(tx.db, Holder(claim.workspace, claim.holder))
                stays = not any(c.use.is_named and c.use.bucket == use.bucket for c in held)
            news = {
                "status": BucketStatus.READY if found else BucketStatus.CREATING,
                "region": region,
                "reason": None,
                "ours": ours,
                "persistent": stays or (found is not None and not ours),
                "last_used_at": now(),
            }
            if known is None:
                head = {"id": new_id(), "name": address.bucket, "store": address.store}
                bucket = Bucket.model_validate(
                    head
                    | {"owner": claim.owner, "workspace": claim.workspace, "created_at": now()}
                    | {"url": str(address._replace(path="")), "version": 1, **news}
                )
                await store.add(tx, bucket, address.site)
                known = Known(bucket, address.site or "", None)
            else:
                known = await store.change(tx, known, mark=None, **news)
            if not await store.change_claim(tx.db, claim, bucket_id=known.bucket.id):
                raise Superseded
            if claim.bucket_id not in (None, known.bucket.id):
                tx.wake(BUCKET, str(claim.bucket_id))
        return known

    async def _create(self, lease: Lease, known: Known) -> Known:
        bucket = known.bucket
        adapter = self._stores.open(bucket.workspace, bucket.store).store
        try:
            made = await self._stores.call(partial(adapter.create, known.ref, bucket.id))
        except StoreRefused:
            if await self._stores.call(partial(adapter.find, known.ref)):
                raise StoreDown("it has just been made by someone else") from None
            raise
        async with lease.transaction() as tx:
            await store.lock_bucket(tx.db, bucket.name)
            latest = await store.one(tx.db, id=bucket.id) or known
            news = {"status": BucketStatus.READY, "region": made.region, "ours": bool(made.mark)}
            return await store.change(tx, latest, mark=made.mark, **news)


def _if_mended(fill: filling.Fill) -> dict[str, None]:
    return {"failing_since": None} if fill.files_sent else {}
