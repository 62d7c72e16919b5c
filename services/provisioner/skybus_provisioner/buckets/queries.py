"""Lists buckets, and takes a user's word to delete or forget one."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.buckets import store
from skybus_provisioner.buckets.records import BUCKET
from skybus_provisioner.buckets.store import Known
from skybus_provisioner.buckets.tables import buckets
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.buckets import Bucket, BucketStatus, DeleteBucket, ListBuckets
from skybus_shared.runtime.service import Service


async def list_buckets(db: AsyncConnection, query: ListBuckets) -> Page[Bucket]:
    order = buckets.c.name + " " + buckets.c.id
    chosen = sa.select(buckets.c.published).filter_by(workspace=query.workspace)
    chosen = chosen.where(order > (query.after or ""))
    found = [
        bucket.model_copy(update={"used_by": await store.users_of(db, bucket)})
        for bucket in await db.scalars(chosen.order_by(order).limit(query.limit + 1))
    ]
    return Page[Bucket].cut(found, query.limit, lambda bucket: f"{bucket.name} {bucket.id}")


async def delete_bucket(service: Service, query: DeleteBucket) -> Bucket:
    async with service.transaction() as tx:
        await store.lock_bucket(tx.db, query.name)
        named = await store.matching(tx.db, workspace=query.workspace, name=query.name)
        known = _only([each for each in named if query.store in (None, each.bucket.store)], query)
        bucket = known.bucket
        if query.own_only and bucket.owner != query.owner:
            raise Refusal.not_yours(f"Bucket {bucket.name}", bucket.owner)
        users = sorted({*await store.users_of(tx.db, bucket), *(f"job {n}" for n in query.jobs)})
        is_kept = query.forget or not (bucket.ours or bucket.status is BucketStatus.CREATING)
        if users and not (is_kept and users == [store.ELSEWHERE]):
            detail = f"Bucket {bucket.name} is in use by {', '.join(users)}."
            raise Refusal("conflict", detail, "End that first. A stopped cluster counts.")
        if is_kept:
            return (await store.change(tx, known, status=BucketStatus.FORGOTTEN)).bucket
        tx.wake(BUCKET, bucket.id)
        return (await store.change(tx, known, status=BucketStatus.DELETING, reason=None)).bucket


def _only(found: list[Known], query: DeleteBucket) -> Known:
    if not found:
        detail = f"There is no bucket named {query.name}."
        raise Refusal("not-found", detail, "`skybus storage ls` lists them.")
    if len(stores := {each.bucket.store for each in found}) > 1:
        detail = f"There is a bucket {query.name} on each of {' and '.join(sorted(stores))}."
        raise Refusal("conflict", detail, "Say which, with --store.")
    return min(found, key=lambda each: each.bucket.ours)
