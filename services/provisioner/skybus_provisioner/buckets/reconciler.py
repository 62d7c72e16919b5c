"""Prepares the buckets that one holder has claimed, and lets them go when it has ended."""

from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from skybus_provisioner.buckets import store
from skybus_provisioner.buckets.preparing import Preparer, Superseded
from skybus_provisioner.buckets.records import BUCKET, Claim
from skybus_provisioner.buckets.registry import Stores
from skybus_provisioner.buckets.stores.protocol import StoreDown, StoreRefused
from skybus_provisioner.buckets.tables import claims
from skybus_provisioner.editing import editing
from skybus_provisioner.records import Holder
from skybus_provisioner.tables import clusters
from skybus_shared.contracts.base import SERVER, Ownership, Problem, Refusal, now
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.managed import GetManagedJob
from skybus_shared.contracts.pools import GetPool, PoolStatus
from skybus_shared.contracts.serving import GetService, ServiceStatus
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.objects import ObjectStore, StoreError
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import LeaseLost

_IDLE_SECONDS = 60  # A pool or a service may end with no cluster left to tell us.
_MOST_TOLD = 1000


class HolderReconciler:
    def __init__(self, service: Service, stores: Stores, objects: ObjectStore) -> None:
        self._service, self._stores = service, stores
        self._preparer = Preparer(service, stores, objects)

    async def __call__(self, lease: Lease) -> float | None:
        async with self._service.connection() as db:
            held = await store.claims_of(db, Holder.of(lease.key))
            has_clusters = bool(await db.scalar(_live_clusters(lease.key).limit(1)))
        if not held:
            return None
        if not has_clusters:
            if not await self._has_ended(lease):
                return _IDLE_SECONDS
            await self._release(lease)
            return None
        # First those that may make or fill a bucket which another entry then names by its URL.
        for claim in sorted(held, key=lambda each: (not each.use.sources, not each.use.is_named)):
            if claim.is_waiting:
                try:
                    await self._prepare(lease, claim)
                except Superseded:
                    return 0
        return None

    async def _prepare(self, lease: Lease, claim: Claim) -> None:
        tell = partial(self._tell, lease, claim)
        try:
            prepared = await self._preparer.prepare(lease, claim, tell)
            await tell(None, prepared=prepared)
        except Refusal as refusal:
            await tell(None, problem=_about(claim, refusal.problem))
        except StoreRefused as refused:
            problem = Problem(code="provider-failed", detail=f"{refused}.", hint=refused.hint)
            await tell(None, problem=_about(claim, problem))
        except (StoreDown, StoreError) as down:
            if await self._bear(lease, claim, str(down)):
                raise Retry(str(down)) from None
        except (Superseded, LeaseLost):
            raise
        except Exception as error:  # Whatever an SDK raises, the wait has an end.
            why = f"{type(error).__name__}, of which the server's log says more"
            if is_outage(error) or await self._bear(lease, claim, why):
                raise

    async def _bear(self, lease: Lease, claim: Claim, trouble: str) -> bool:
        """Says whether to try again."""
        tell = partial(self._tell, lease, claim)
        patience = self._stores.settings(claim.workspace).patience_seconds
        async with self._service.connection() as db:
            held = await store.claims_of(db, Holder.of(lease.key))
        since = next((c.failing_since for c in held if c.key == claim.key), None) or now()
        if now() - since < timedelta(seconds=patience):
            await tell(f"waiting for bucket {claim.use.bucket}: {trouble}", failing_since=since)
            return True
        problem = Problem(code="provider-failed", detail=f"{trouble}, for {patience:g} seconds.")
        await tell(None, problem=_about(claim, problem))
        return False

    async def _tell(self, lease: Lease, claim: Claim, doing: str | None, **changes: object) -> None:
        """Shows it to those who wait. Raises Superseded if nobody wants this any more."""
        async with lease.transaction() as tx:
            is_current = await store.change_claim(tx.db, claim, doing=doing, **changes)
            wanted = _live_clusters(lease.key).order_by(clusters.c.id)
            is_wanted = await tx.db.scalar(wanted.limit(1))
            unplaced = wanted.where(clusters.c.machine.is_(None)).limit(_MOST_TOLD)
            waiting = list(await tx.db.scalars(unplaced))
        if not (is_current and is_wanted):
            raise Superseded
        for cluster_id in waiting:
            async with self._service.transaction() as tx, editing(tx, cluster_id) as edit:
                if doing and edit.cluster.machine is None:
                    edit.wait_for(doing)
                else:
                    edit.wake()

    async def _has_ended(self, lease: Lease) -> bool:
        workspace, holder = Holder.of(lease.key)
        kind, _, name = holder.partition(" ")
        asker: Ownership = {**SERVER, "workspace": workspace}
        ask = self._service.bus.ask
        try:
            if kind == "job":
                return (await ask(GetManagedJob(**asker, id=int(name)))).status.is_final
            if kind == "pool":
                pool = await ask(GetPool(**asker, name=name))
                return pool.status in (PoolStatus.SHUTTING_DOWN, PoolStatus.TERMINATED)
            if kind == "service":
                served = await ask(GetService(**asker, name=name))
                return served.status in (ServiceStatus.SHUTTING_DOWN, ServiceStatus.TERMINATED)
        except Refusal as refusal:
            if refusal.problem.code not in ("not-found", "job-not-found"):
                raise Retry(refusal.problem.detail) from None
        return True

    async def _release(self, lease: Lease) -> None:
        workspace, holder = Holder.of(lease.key)
        theirs = sa.delete(claims).filter_by(workspace=workspace, holder=holder)
        async with lease.transaction() as tx:
            await store.lock(tx.db, "holder", lease.key)
            if not await tx.db.scalar(_live_clusters(lease.key).limit(1)):
                for bucket_id in await tx.db.scalars(theirs.returning(claims.c.bucket_id)):
                    if bucket_id:
                        tx.wake(BUCKET, bucket_id)


def _live_clusters(holder_key: str) -> sa.Select[str]:
    workspace, holder = Holder.of(holder_key)
    kind, *_, last = holder.split()
    theirs = clusters.c.id == last if kind == "cluster" else clusters.c.managed_by == holder
    return sa.select(clusters.c.id).where(
        clusters.c.workspace == workspace, theirs, clusters.c.status != ClusterStatus.TERMINATED
    )


def _about(claim: Claim, problem: Problem) -> Problem:
    detail = f"file_mounts.{claim.use.destination}: {problem.detail}"
    return problem.model_copy(update={"detail": detail})
