"""Answers questions about use, with the samples of whichever replicas hold the links."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa
from nats.aio.msg import Msg

from skybus_provisioner import store
from skybus_provisioner.records import LINK
from skybus_provisioner.tables import clusters, nodes
from skybus_provisioner.utilisation.readings import Readings, summed
from skybus_shared.contracts.base import Owned, Page, Refusal
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.utilisation import (
    GetUtilisation,
    ListUtilisation,
    NodeUse,
    ReadSamples,
    Utilisation,
    samples_route,
)
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.tables import leases

_HOLDERS = (
    sa.select(leases.c.holder, nodes.c.cluster_id)
    .join_from(nodes, leases, (leases.c.kind == LINK) & (leases.c.key == nodes.c.id))
    .where(nodes.c.cluster_id.in_(sa.bindparam("ids", expanding=True)), leases.c.holder != "")
    .distinct()
)


class Answers:
    def __init__(self, service: Service, readings: Readings) -> None:
        self._service = service
        self._readings = readings

    async def get(self, query: GetUtilisation) -> Utilisation:
        async with self._service.connection() as db:
            cluster = await store.existing(db, query.workspace, query.name)
        return (await self._gather(query, [cluster]))[0]

    async def page(self, query: ListUtilisation) -> Page[Utilisation]:
        listing = (
            sa.select(clusters.c.published)
            .where(clusters.c.workspace == query.workspace, sa.text("wanted <> 'TERMINATED'"))
            .where(clusters.c.name > (query.after or ""))
            .order_by(clusters.c.name)
            .limit(query.limit + 1)
        )
        if query.names is not None:
            listing = listing.where(clusters.c.name.in_(query.names))
        if not query.all_users:
            listing = listing.where(clusters.c.owner == query.owner)
        async with self._service.connection() as db:
            found = (await db.scalars(listing)).all()
        uses = await self._gather(query, found)
        return Page[Utilisation].cut(uses, query.limit, lambda last: last.cluster)

    async def serve_other_replicas(self) -> None:
        async def receive(raw: Msg) -> None:
            await self._service.queries.answer(raw, ReadSamples, self._read)

        async with self._service.bus.listening(
            samples_route(self._service.settings.instance), receive
        ):
            await asyncio.Future()

    async def _gather(self, asker: Owned, found: Sequence[Cluster]) -> list[Utilisation]:
        held = defaultdict(list)
        async with self._service.connection() as db:
            for holder, cluster_id in await db.execute(_HOLDERS, {"ids": [c.id for c in found]}):
                held[holder].append(cluster_id)
        questions = (
            ReadSamples(**asker.ownership(), holder=holder, cluster_ids=ids)
            for holder, ids in held.items()
        )
        pages = await asyncio.gather(*map(self._ask, questions))
        uses = {use.id: use for page in pages for use in page.items}
        return [
            summed(cluster, [uses[node.id] for node in cluster.nodes if node.id in uses])
            for cluster in found
        ]

    async def _ask(self, question: ReadSamples) -> Page[NodeUse]:
        if question.holder == self._service.settings.instance:
            return await self._read(question)
        with suppress(Refusal):  # A replica that has died has no links, and so no samples.
            return await self._service.bus.ask(question, patience=0)
        return Page[NodeUse](items=[])

    async def _read(self, query: ReadSamples) -> Page[NodeUse]:
        wanted = set(query.cluster_ids)
        return Page[NodeUse](
            items=[each.use for each in self._readings.values() if each.cluster_id in wanted]
        )
