"""Gives a node what it needs to reach the buckets that its cluster has claimed, and no others."""

import json
import time
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from skybus_provisioner import store as clusters
from skybus_provisioner.buckets import locating, rules, store
from skybus_provisioner.buckets.rclone import Rclones
from skybus_provisioner.buckets.records import Claim
from skybus_provisioner.buckets.registry import Stores
from skybus_provisioner.buckets.stores.protocol import Access, BucketRef, StoreDown, StoreRefused
from skybus_provisioner.records import ClusterRecord, NodeRecord
from skybus_shared.contracts.base import Model, Refusal, now
from skybus_shared.link.buckets import AccessReply, Grant
from skybus_shared.link.mux import Channel
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.service import Service
from skybus_shared.spec.stores import Address

KINDS = "bucket", "rclone"  # Of channel.
_REUSE_SECONDS = 10  # A cluster's nodes ask at once, and none can make us flood the store.


class _AccessRequest(Model):
    id: Annotated[str, Field(max_length=64)]
    identity_failed: bool
    only_ready: bool


class Lender:
    def __init__(self, service: Service, stores: Stores, rclones: Rclones) -> None:
        self._service, self._stores, self._rclones = service, stores, rclones
        self._recent: dict[tuple[object, Address, bool], tuple[float, Access]] = {}
        self._failing_since: dict[tuple[str, Address], tuple[float, float]] = {}

    async def serve(self, channel: Channel, node: NodeRecord, workspace: str) -> None:
        if channel.header["kind"] == "rclone":
            return await self._rclones.send(channel, self._stores.settings(workspace).rclone)
        request = _AccessRequest.model_validate(await channel.receive_json())
        reply: AccessReply = {}
        try:
            reply = await self._reply(request, node)
        except Refusal as refusal:
            reply = {"refused": _in_words(refusal.problem.detail, refusal.problem.hint)}
        except StoreRefused as refusal:
            reply = {"refused": _in_words(f"{refusal}.", refusal.hint)}
        except (OSError, sa.exc.SQLAlchemyError) as error:
            if not is_outage(error):
                raise
        await channel.send(json.dumps(reply).encode())
        return channel.end()

    async def _reply(self, request: _AccessRequest, node: NodeRecord) -> AccessReply:
        async with self._service.connection() as db:
            cluster, _ = await clusters.load(db, node.cluster_id)
            held = await store.claims_of(db, cluster.holder)
        if cluster.managed_by:  # Its holder's other tasks may have other buckets.
            own = {use.id_with_sources for use in cluster.demand.buckets}
            held = [each for each in held if each.key in own]
        if not (claim := next((each for each in held if each.use.id == request.id), None)):
            raise Refusal("not-found", "This cluster has no such bucket.", "Use a new cluster.")
        if claim.problem:
            raise Refusal(claim.problem.code, claim.problem.detail, claim.problem.hint)
        if not claim.prepared:
            return {"waiting": claim.doing} if claim.doing else {}
        address, uploaded = claim.prepared.address, claim.prepared.uploaded
        if request.only_ready:
            return {"ready": uploaded or ""}
        try:
            return {"grant": await self._grant(request, cluster, node, claim, address)}
        except StoreDown as down:
            if self._has_waited(cluster.workspace, address):
                raise StoreRefused(f"No credentials could be had for {address}: {down}") from None
            return {"waiting": f"waiting for credentials for {address}: {down}"}

    async def _grant(
        self,
        request: _AccessRequest,
        cluster: ClusterRecord,
        node: NodeRecord,
        claim: Claim,
        address: Address,
    ) -> Grant:
        assert cluster.machine is not None
        workspace, stores = cluster.workspace, self._stores
        async with self._service.connection() as db:
            known = await store.at(db, workspace, address)
        ref = known.ref if known else BucketRef(address.bucket, address.site)
        adapter, entry = stores.open(workspace, address.store)
        is_given = node.instance is not None and node.instance.has_identity
        closed, hint = await locating.why_closed(stores, workspace, address, known), None
        if not request.identity_failed and rules.has_identity(
            cluster.machine, adapter.cloud, entry, is_given=is_given
        ):
            access = await stores.call(partial(adapter.without_keys, ref, "identity"))
        elif closed and claim.use.is_named:
            raise closed
        elif closed or claim.bucket_id is None:
            access = await stores.call(partial(adapter.without_keys, ref, "anonymous"))
            why = (
                _in_words(closed.problem.detail, closed.problem.hint) if closed else "Launch again"
            )
            hint = f"It was tried as a public bucket. {why}"
        else:
            access = await self._credentials(workspace, address, ref, claim.use.read_only)
        keeps_keys = stores.is_shared and not entry.lend_keys
        if access.kind == "keys" and keeps_keys and address.path:  # The whole bucket is theirs.
            whole = address._replace(path="")
            access = await self._credentials(workspace, whole, ref, claim.use.read_only)
        if access.kind == "keys" and keeps_keys:
            raise Refusal(
                "forbidden",
                f"{address.store} gives no keys for one bucket alone, and this server is shared.",
                f"An admin can accept that with storage.stores.{address.store}.lend_keys.",
            )
        return {
            "url": str(address),
            "path": "/".join(filter(None, (access.root or address.bucket, address.path))),
            "is_inside": bool(address.path),
            "kind": access.kind,
            "remote": access.remote,
            "aws_credentials": access.aws_credentials,
            "seconds": (access.expires_at - now()).total_seconds() if access.expires_at else None,
            "renews": access.renews,
            "must_exist": not claim.use.is_named,
            "hint": hint,
            "patience_seconds": stores.settings(workspace).patience_seconds,
        }

    async def _credentials(
        self, workspace: str, address: Address, ref: BucketRef, read_only: bool
    ) -> Access:
        adapter = self._stores.open(workspace, address.store).store  # New with new settings.
        moment, key = time.monotonic(), (adapter, address, read_only)
        self._recent = {k: each for k, each in self._recent.items() if each[0] > moment}
        if key in self._recent:
            return self._recent[key][1]
        grant = partial(adapter.grant, ref, address.path, read_only=read_only)
        access = await self._stores.call(grant)
        self._recent[key] = moment + _REUSE_SECONDS, access
        self._failing_since.pop((workspace, address), None)
        return access

    def _has_waited(self, workspace: str, address: Address) -> bool:
        moment, patience = time.monotonic(), self._stores.settings(workspace).patience_seconds
        first, last = self._failing_since.get((workspace, address), (moment, moment))
        first = first if moment - last < patience else moment
        self._failing_since[workspace, address] = first, moment
        return moment - first > patience


def _in_words(detail: str, hint: str | None) -> str:
    return " ".join(filter(None, (detail, hint))).rstrip(".")
