"""Reads and changes the rows of buckets."""

from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.buckets.records import Claim
from skybus_provisioner.buckets.stores.protocol import BucketRef, Found
from skybus_provisioner.buckets.tables import buckets, claims
from skybus_provisioner.records import Holder
from skybus_shared.contracts.buckets import MAX_USERS_SHOWN, Bucket, BucketEvent, BucketStatus
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.spec.stores import Address

ELSEWHERE = "another workspace"
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))")
_GONE = BucketStatus.DELETED, BucketStatus.FORGOTTEN


class Known(NamedTuple):
    bucket: Bucket
    site: str
    mark: str | None

    @property
    def ref(self) -> BucketRef:
        return BucketRef(self.bucket.name, self.site or None, self.bucket.region)

    def was_made_as(self, found: Found) -> bool:
        """By its id too, for when we died between the create call and saving its answer."""
        return found.mark is not None and found.mark in (self.mark, self.bucket.id)


async def lock(db: AsyncConnection, *words: str) -> None:
    await db.execute(_LOCK, {"name": " ".join(words)})


async def lock_bucket(db: AsyncConnection, name: str) -> None:
    """By its name alone, as several workspaces may each have a row for it."""
    await lock(db, "bucket", name)


async def matching(db: AsyncConnection, **columns: str) -> list[Known]:
    rows = await db.execute(sa.select(*buckets.c["published", "site", "mark"]).filter_by(**columns))
    return [Known(*row) for row in rows]


async def one(db: AsyncConnection, **columns: str) -> Known | None:
    return next(iter(await matching(db, **columns)), None)


async def at(db: AsyncConnection, workspace: str, address: Address) -> Known | None:
    place = {"name": address.bucket, "store": address.store, "site": address.site or ""}
    return await one(db, workspace=workspace, **place)


async def stores_of(db: AsyncConnection, workspace: str, name: str) -> list[str]:
    return sorted(
        {each.bucket.store for each in await matching(db, workspace=workspace, name=name)}
    )


async def users_of(db: AsyncConnection, bucket: Bucket) -> list[str]:
    """Those of other workspaces too, though not by name."""
    users = (
        sa.select(claims.c.workspace, claims.c.holder)
        .join(buckets, buckets.c.id == claims.c.bucket_id)
        .where(buckets.c.name == bucket.name, buckets.c.store == bucket.store)
        .distinct()
        .limit(MAX_USERS_SHOWN)
    )
    named = ((w, " ".join(holder.split()[:2])) for w, holder in await db.execute(users))
    return sorted({name if w == bucket.workspace else ELSEWHERE for w, name in named})


async def claims_of(db: AsyncConnection, holder: Holder) -> list[Claim]:
    theirs = sa.select(claims).filter_by(workspace=holder.workspace, holder=holder.name)
    return [Claim(**row._mapping) for row in await db.execute(theirs)]


async def change_claim(db: AsyncConnection, claim: Claim, **changes: object) -> bool:
    """False if it has been asked for anew meanwhile."""
    same = {key: getattr(claim, key) for key in ("workspace", "holder", "key", "asked")}
    return bool((await db.execute(sa.update(claims).filter_by(**same), changes)).rowcount)


async def add(tx: Transaction, bucket: Bucket, site: str | None) -> None:
    row = {**bucket.model_dump(include={"id", "name", "store"}), **bucket.ownership()}
    await tx.db.execute(sa.insert(buckets), row | {"site": site or "", "published": bucket})
    tx.send(BucketEvent.of(bucket.status.lower(), bucket))


async def change(
    tx: Transaction, known: Known, *, mark: str | None = None, **changes: object
) -> Known:
    """The caller holds `lock_bucket`."""
    before = known.bucket
    after = before.model_copy(update=changes)
    if after.model_copy(update={"last_used_at": before.last_used_at}) != before:
        after = after.model_copy(update={"version": before.version + 1})
        verb = "changed" if after.status is before.status else after.status.lower()
        users = await users_of(tx.db, after)
        tx.send(BucketEvent.of(verb, after.model_copy(update={"used_by": users})))
    known = Known(after, known.site, mark or known.mark)
    if after.status in _GONE:
        await tx.db.execute(sa.delete(buckets).filter_by(id=after.id))
    else:
        row = {"published": after, "mark": known.mark}
        await tx.db.execute(sa.update(buckets).filter_by(id=after.id), row)
    return known
