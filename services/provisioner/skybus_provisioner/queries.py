"""The questions that the provisioner answers."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner import history, store
from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.protocol import SupportsSimulation
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.tables import assignments, clusters, nodes, notes, strays
from skybus_shared.contracts.base import Owned, Page, Refusal
from skybus_shared.contracts.clusters import (
    Cluster,
    GetCluster,
    HookRun,
    ListClusters,
    ListHookRuns,
    Note,
    ProvisionLog,
    ReadProvisionLog,
)
from skybus_shared.contracts.inventory import (
    Agents,
    CountAgents,
    GetHistory,
    History,
    ListSimInstances,
    ListStrays,
    PreemptSimInstances,
    SimInstance,
    Stray,
)
from skybus_shared.contracts.placement import CheckProviders, ProviderStatus
from skybus_shared.runtime import selecting
from skybus_shared.runtime.prepared import Prepared

_NOTES_AT_ONCE = 500
_HOOK_RUNS_SHOWN = 1000
_IS_RUNNING = sa.text("state = 'RUNNING'")  # As text, so that the index of live nodes is used.
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_PLACE_PARTS = [
    selecting.published(clusters, "machine", key) for key in ("cloud", "region", "zone")
]
_PLACE = sa.func.lower(sa.func.concat_ws("/", *_PLACE_PARTS), type_=sa.Text)
_STRAY_PLACE = sa.func.lower(
    sa.func.concat_ws("/", *strays.c["cloud", "region", "zone"]), type_=sa.Text
)


async def get_cluster(db: AsyncConnection, query: GetCluster) -> Cluster:
    if query.id is not None:
        chosen = sa.select(clusters.c.published).filter_by(id=query.id, workspace=query.workspace)
        found: Cluster | None = await db.scalar(chosen)
    elif query.or_gone:
        found = await store.latest_named(db, query.workspace, query.name)
    else:
        return await store.existing(db, query.workspace, query.name)
    if found is None:
        raise Refusal.no_cluster(query.name)
    return found


async def list_clusters(db: AsyncConnection, query: ListClusters) -> Page[Cluster]:
    rows = await _listing_for(query.model_dump_json()).rows(db)
    found = [row.published for row in rows]
    return Page[Cluster].cut(found, query.limit, lambda last: f"{last.name}:{last.id}")


@lru_cache(maxsize=256)
def _listing_for(query_as_json: str) -> Prepared:
    """Those who poll ask the same again and again."""
    query = ListClusters.model_validate_json(query_as_json)
    name, _, cluster_id = (query.after or "").partition(":")
    listing = (
        sa.select(clusters.c.published)
        .where(clusters.c.workspace == query.workspace, sa.text("status <> 'TERMINATED'"))
        .where(*selecting.conditions(query.only, clusters))
        .where(sa.tuple_(clusters.c.name, clusters.c.id) > (name, cluster_id))
        .order_by(clusters.c.name, clusters.c.id)
        .limit(query.limit + 1)
    )
    if not (query.all_users or query.only.owner):
        listing = listing.where(clusters.c.owner == query.owner)
    if query.skip_managed:
        listing = listing.where(clusters.c.managed_by.is_(None))
    if query.infra:
        listing = listing.where(selecting.is_within(_PLACE, query.infra))
    return Prepared(listing)


async def read_provision_log(db: AsyncConnection, query: ReadProvisionLog) -> ProvisionLog:
    cluster = await store.latest_named(db, query.workspace, query.name)
    if cluster is None:
        raise Refusal.no_cluster(query.name)
    listing = sa.select(notes).where(notes.c.cluster_id == cluster.id, notes.c.id > query.after)
    if query.node_index is not None:
        cluster.require_node(query.node_index)
        listing = listing.where(
            sa.func.coalesce(notes.c.node_index, query.node_index) == query.node_index
        )
    rows = (await db.execute(listing.order_by(notes.c.id).limit(_NOTES_AT_ONCE))).all()
    return ProvisionLog(
        notes=[Note(time=row.time, text=row.text) for row in rows],
        last=rows[-1].id if rows else query.after,
        settled=cluster.status is cluster.wanted,
    )


async def list_hook_runs(db: AsyncConnection, query: ListHookRuns) -> Page[HookRun]:
    cluster = await store.latest_named(db, query.workspace, query.name)
    if cluster is None:
        raise Refusal.no_cluster(query.name)
    columns = assignments.c
    listing = (
        sa.select(*columns["job_uid", "rank"], columns.epoch.label("attempt"))
        .add_columns(columns.done.label("ended"))
        .where(columns.cluster_id == cluster.id, columns.is_hook)
        .order_by(columns.epoch.desc(), columns.rank.desc())
    )
    rows = (await db.execute(listing.limit(_HOOK_RUNS_SHOWN))).all()
    return Page[HookRun](items=[HookRun.model_validate(row._mapping) for row in reversed(rows)])


async def check_providers(providers: Providers, query: CheckProviders) -> Page[ProviderStatus]:
    tenant = Tenant(query.workspace, query.owner)
    if query.glance:
        return Page[ProviderStatus](items=await providers.glance(tenant))
    found = await providers.check(tenant, query.concerns, afresh=query.afresh, audit=query.audit)
    return Page[ProviderStatus](items=found)


async def get_history(db: AsyncConnection, query: GetHistory) -> History:
    cluster = await store.latest_named(db, query.workspace, query.name)
    if cluster is None:
        raise Refusal.no_cluster(query.name)
    return await history.read(db, cluster)


async def list_strays(db: AsyncConnection, query: ListStrays) -> Page[Stray]:
    order = strays.c["found_at", "cloud", "key"]
    listing = sa.select(strays).order_by(*map(sa.desc, order)).limit(query.limit + 1)
    if not query.removed:
        listing = listing.filter_by(removed_at=None)
    if not query.all_workspaces:
        listing = listing.filter_by(workspace=query.workspace)
    if query.infra:
        listing = listing.where(selecting.is_within(_STRAY_PLACE, query.infra))
    if query.after:
        moment, cloud, key = query.after.split(":", 2)
        listing = listing.where(sa.tuple_(*order) < (_EPOCH + int(moment) * _TICK, cloud, key))
    found = [Stray.model_validate(row._mapping) for row in await db.execute(listing)]
    return Page[Stray].cut(found, query.limit, _cursor_of)


def _cursor_of(stray: Stray) -> str:
    return f"{(stray.found_at - _EPOCH) // _TICK}:{stray.cloud}:{stray.key}"


async def count_agents(db: AsyncConnection, _: CountAgents) -> Agents:
    counted = sa.select(nodes.c.agent, sa.func.count()).where(nodes.c.agent.is_not(None))
    rows = await db.execute(counted.where(_IS_RUNNING).group_by(nodes.c.agent))
    return Agents(releases={row[0]: row[1] for row in rows})


async def list_sim_instances(providers: Providers, query: ListSimInstances) -> Page[SimInstance]:
    everything = await (await _simulation(providers, query)).inventory(ended=query.ended)
    found = [instance for instance in everything if instance.id > (query.after or "")]
    return Page[SimInstance].cut(found, query.limit, lambda last: last.id)


async def preempt(providers: Providers, query: PreemptSimInstances) -> Page[SimInstance]:
    taken = await (await _simulation(providers, query)).preempt(query.names, query.notice_seconds)
    return Page[SimInstance](items=taken)


async def _simulation(providers: Providers, asker: Owned) -> SupportsSimulation:
    tenant = Tenant(asker.workspace, asker.owner)
    for status in await providers.lately(tenant):
        found = providers.get(status.name, tenant) if status.simulated else None
        if isinstance(found, SupportsSimulation):
            return found
    raise Refusal("unsupported", "This server has no simulated cloud.")
