"""Keeps a link open to each running node."""

import asyncio
import time
from contextlib import AsyncExitStack

import sqlalchemy as sa

from skybus_provisioner.buckets.lending import Lender
from skybus_provisioner.editing import editing
from skybus_provisioner.links.meters import Meters
from skybus_provisioner.links.session import DOWNGRADE, Session
from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.protocol import ON_OWN_HOST, ProviderError
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import CLUSTER, NodeRecord, NodeState
from skybus_provisioner.tables import clusters, nodes
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.link import bootstrap, bundle
from skybus_shared.link.mux import LinkError
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.objects import ObjectStore
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.service import Service

_LINK_ERRORS = (LinkError, ProviderError, OSError)
_STEADY_SECONDS = 5  # A link that breaks sooner than this, time after time, counts as failing.
_NODE = Prepared(
    sa.select(nodes, *clusters.c["machine", "workspace", "owner", "account"])
    .join(clusters)
    .where(nodes.c.id == sa.bindparam("node"))
)


class LinkReconciler:
    def __init__(
        self, service: Service, providers: Providers, objects: ObjectStore, lender: Lender
    ) -> None:
        self._lender = lender
        self._service = service
        self._providers = providers
        self._objects = objects
        self._downgrades = service.settings.environ.get(DOWNGRADE, "").lower() in (
            "1",
            "true",
            "yes",
        )
        self._meters = Meters(service, providers)

    async def __call__(self, lease: Lease) -> float | None:
        """Holds the lease for as long as the link lasts."""
        async with self._service.connection() as db:
            row = (await _NODE.one(db, {"node": lease.key}))._asdict()
        tenant, account = Tenant(row.pop("workspace"), row.pop("owner")), row.pop("account")
        machine, node = row.pop("machine"), NodeRecord(**row)
        if node.state is not NodeState.RUNNING:
            return None
        opened_at = None
        try:
            if self._providers.endangers_host(machine.cloud):  # From before the server was shared.
                raise ProviderError(ON_OWN_HOST)
            provider = await self._providers.holding(machine.cloud, tenant, account)
            async with AsyncExitStack() as stack:
                with self._service.tracing.span(
                    "open link", lease.traceparent, {"node": node.index}
                ):
                    opening = provider.open_stream(node.ref(machine), bootstrap.command)
                    stream = await stack.enter_async_context(opening)
                    agent = await asyncio.to_thread(bundle.build)
                    link = await bootstrap.connect(*stream, agent, downgrade=self._downgrades)
                opened_at = time.monotonic()
                session = Session(
                    self._service,
                    self._providers,
                    self._objects,
                    self._meters,
                    self._lender,
                    lease,
                    node,
                    link,
                )
                await session.run()
                return None
        except _LINK_ERRORS as error:
            cause = str(error) or type(error).__name__
        async with self._service.connection() as db:
            latest = await _NODE.one(db, {"node": node.id})
        if latest.state is not NodeState.RUNNING:
            return None
        if opened_at and time.monotonic() - opened_at > _STEADY_SECONDS:
            lease.failures = 0
        if latest.link_error == cause:  # It is on record, but the machine may have gone since.
            async with lease.transaction() as tx:
                tx.wake(CLUSTER, node.cluster_id)
        # A link that drops is opened again before anyone is told.
        elif opened_at is None or lease.failures >= 2:
            await self._record_failure(lease, node, cause)
        raise Retry(cause)

    async def _record_failure(self, lease: Lease, failed: NodeRecord, cause: str) -> None:
        async with lease.transaction() as tx, editing(tx, failed.cluster_id) as edit:
            if (node := edit.running_node(failed.id)) is None:
                return
            if node.link_error != cause and edit.cluster.wanted is ClusterStatus.UP:
                edit.note(f"no link: {cause}", node)
            node.linked, node.link_error, node.tunnels = False, cause, 0
            edit.wake()  # To ask the provider whether the machine is still there.
