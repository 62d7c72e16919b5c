"""Compares our records with each provider's own listing, in both directions."""

import asyncio
import logging
import time
from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from prometheus_client import Counter, Gauge
from sqlalchemy.dialects.postgresql import insert

from skybus_provisioner import forgotten, store, tables
from skybus_provisioner.providers import protocol
from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.protocol import (
    Listed,
    NodeRef,
    PartlyListed,
    Provider,
    SupportsGroundwork,
)
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import CLUSTER, NodeState
from skybus_provisioner.tables import clusters, nodes, strays
from skybus_shared.contracts.base import SERVER, now
from skybus_shared.contracts.inventory import Stray, StrayEvent
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

SWEEPS = Counter("skybus_sweeps", "Sweeps of a provider, by how each ended.", ["cloud", "result"])
STRAYS = Gauge("skybus_strays", "Machines of ours that no record knows.", ["cloud"])
_TICK_SECONDS = 5
_AFTER_SECONDS = 86_400
_CLOUD = sa.literal_column("clusters.machine ->> 'cloud'", sa.Text)
# One that has ended with a fault stays listed until its cluster is taken down.
_LIVE = (
    sa.select(*nodes.c["id", "cluster_id", "state"])
    .join(clusters)
    .where(sa.text("(state <> 'GONE' OR called_at IS NOT NULL AND instance -> 'fault' <> 'null')"))
)
_OPEN = sa.select(strays).where(strays.c.removed_at.is_(None))
_LIVE_SCOPES = _LIVE.with_only_columns(
    _CLOUD.label("cloud"), *clusters.c["workspace", "owner", "account"]
).distinct()
_STRAY_SCOPES = _OPEN.with_only_columns(*strays.c["cloud", "workspace", "owner", "account"])


class _Scope(NamedTuple):
    cloud: str
    tenant: Tenant
    account: str


class _Source(NamedTuple):
    provider: Provider
    account: str


class Sweeper:
    """It holds no lease: replicas that sweep at once reach the same end."""

    def __init__(self, service: Service, providers: Providers) -> None:
        self._service = service
        self._providers = providers
        self._swept_at = time.monotonic()
        self._is_due = True
        self._seen: dict[_Scope, float] = {}  # When each was last in use.

    def hurry(self) -> None:
        self._is_due = True

    async def step(self) -> None:
        every = self._providers.config.last_good().sweep_seconds
        await asyncio.sleep(min(every, _TICK_SECONDS))
        if self._is_due or time.monotonic() - self._swept_at >= every:
            self._is_due = False
            keep_days = self._providers.config.last_good().keep_stopped_days
            await forgotten.take_down(self._service, keep_days)
            async with self._service.connection() as db:
                rows = [*await db.execute(_LIVE_SCOPES), *await db.execute(_STRAY_SCOPES)]
                installation = await store.installation_id(db)
            clouds = await self._sources_for([_scope_of(row) for row in rows])
            self._providers.retire_all_but([s.provider for each in clouds.values() for s in each])
            await asyncio.gather(*(self._sweep_one(c, clouds[c], installation) for c in clouds))
            self._swept_at = time.monotonic()

    async def _sources_for(self, on_record: list[_Scope]) -> dict[str, list[_Source]]:
        """By cloud. An account that has been given up is swept for a while yet."""
        providers, moment = self._providers, time.monotonic()
        named = [_Scope(c, who, providers.account(c, who)) for c, who in await providers.in_use()]
        self._seen = {each: at for each, at in self._seen.items() if moment - at < _AFTER_SECONDS}
        self._seen |= dict.fromkeys([*named, *on_record], moment)
        clouds: dict[str, dict[int, _Source]] = {}
        for cloud, tenant, account in self._seen:
            if cloud not in providers.installed:
                log.warning("%s cannot be swept, as its provider is not installed", cloud)
                SWEEPS.labels(cloud, "failed").inc()
                continue
            provider = await providers.holding(cloud, tenant, account)
            clouds.setdefault(cloud, {}).setdefault(id(provider), _Source(provider, account))
        return {cloud: list(sources.values()) for cloud, sources in clouds.items()}

    async def _sweep_one(self, cloud: str, sources: list[_Source], installation: str) -> None:
        try:
            await self._sweep(cloud, sources, installation)
        except Exception as error:  # A listing that fails says nothing of what exists.
            log.warning("The sweep of %s failed, and is repeated later: %r", cloud, error)
            SWEEPS.labels(cloud, "failed").inc()
        else:
            SWEEPS.labels(cloud, "done").inc()

    async def _sweep(self, cloud: str, sources: list[_Source], installation: str) -> None:
        """All accounts' listings are taken as one, since two workspaces may have the same."""
        ours: dict[str, Listed] = {}
        listers: dict[str, _Source] = {}
        errors: list[Exception] = []

        async def ask(source: _Source) -> bool:
            try:
                async with asyncio.timeout(source.provider.call_seconds):
                    listing = await source.provider.list_owned(installation)
            except Exception as error:
                errors.append(error)
                if not isinstance(error, PartlyListed):
                    return False
                listing = error.listed
            for each in listing:
                if each.tags.get(protocol.INSTALLATION_TAG) == installation:
                    ours[each.node.key], listers[each.node.key] = each, source
            return True

        # A key is saved before its machine is made, so records read later know all that is listed.
        if any(await asyncio.gather(*map(ask, sources))):
            await self._compare(cloud, ours, listers)
        if errors:
            raise errors[0]

    async def _compare(
        self, cloud: str, ours: dict[str, Listed], listers: dict[str, _Source]
    ) -> None:
        """Nothing follows from a machine's absence here but a question about that machine."""
        async with self._service.transaction() as tx:
            records = (await tx.db.execute(_LIVE.where(_CLOUD.in_([cloud])))).all()
            for record in records:
                if _disagree(record.state, ours.pop(record.id, None)):
                    tx.wake(CLUSTER, record.cluster_id)
            reported = {row.key: row for row in await tx.db.execute(_OPEN.filter_by(cloud=cloud))}
        STRAYS.labels(cloud).set(len(ours))
        for key in ours.keys() - reported.keys():
            await self._report(cloud, listers[key], ours[key])
        for key, row in reported.items():
            lister = listers.get(key)
            provider = lister.provider if lister else await self._providers.holding(*_scope_of(row))
            stray = Stray.model_validate(row._mapping)
            await self._follow_up(provider, stray, is_listed=key in ours)

    async def _report(self, cloud: str, source: _Source, listed: Listed) -> None:
        provider = source.provider
        async with asyncio.timeout(provider.call_seconds):
            if await provider.find(listed.node) is None:  # We ended it after the listing was made.
                return
        found_at = now()
        async with self._service.connection() as db:
            is_held = await db.scalar(sa.select(tables.installation.c.holds_strays))
        stray = Stray(
            **dict(listed.node),
            cloud=cloud,
            owner=listed.tags.get(protocol.OWNER_TAG, SERVER["owner"]),
            workspace=listed.tags.get(protocol.WORKSPACE_TAG, SERVER["workspace"]),
            cluster_name=listed.tags.get(protocol.CLUSTER_TAG),
            instance_id=listed.instance.id,
            found_at=found_at,
            remove_at=None if is_held else found_at + self._grace(),
        )
        row = dict(stray, account=source.account)
        new = insert(strays).values(row)
        again = new.on_conflict_do_update(
            strays.primary_key, set_=row, where=strays.c.removed_at.is_not(None)
        )
        async with self._service.transaction() as tx:
            if await tx.db.scalar(again.returning(strays.c.key)):
                tx.send(StrayEvent.of(stray))
                message = "Machine %s on %s has our tag but no record. %s"
                log.warning(message, stray.instance_id, cloud, stray.fate())

    async def _follow_up(self, provider: Provider, stray: Stray, *, is_listed: bool) -> None:
        node = NodeRef(key=stray.key, region=stray.region, zone=stray.zone, site=stray.site)
        row = (strays.c.cloud == stray.cloud) & (strays.c.key == stray.key)
        news: dict[str, object] = {}
        if stray.remove_at and not stray.remove_now:  # The grace may have been changed.
            news["remove_at"] = stray.found_at + self._grace()
        remove_at = stray.model_copy(update=news).remove_at
        # A sweep that an admin's word overtakes writes the later time over the admin's.
        is_due = stray.remove_now or (remove_at and now() >= remove_at)
        exists, error = True, None
        try:
            async with asyncio.timeout(provider.call_seconds):
                if is_listed and is_due:
                    await provider.terminate(node)
                is_gone = await provider.find(node) is None
                if is_gone and isinstance(provider, SupportsGroundwork):
                    await provider.clear_groundwork(provider.groundwork_of(node), is_final=False)
                exists = not is_gone
        except Exception as failure:
            error = str(failure) or repr(failure)
        async with self._service.transaction() as tx:
            # Someone took our tag off, to keep it. A hold must outlast a listing that lags.
            if exists and not is_listed and not error and remove_at:
                await tx.db.execute(sa.delete(strays).where(row))
                return
            news |= {"error": error, "removed_at": None if exists else now()}
            change = sa.update(strays).where(row, strays.c.removed_at.is_(None)).values(news)
            if await tx.db.scalar(change.returning(strays.c.removed_at)):
                tx.send(StrayEvent.of(stray.model_copy(update=news)))

    def _grace(self) -> timedelta:
        return timedelta(seconds=self._providers.config.last_good().stray_grace_seconds)


def _scope_of(row: sa.Row[*tuple[Any, ...]]) -> _Scope:
    return _Scope(row.cloud, Tenant(row.workspace, row.owner), row.account)


def _disagree(state: NodeState, listed: Listed | None) -> bool:
    """If so, the cluster's reconciler asks the provider about that one machine."""
    if listed is None:
        return state is not NodeState.NEW
    if listed.instance.fault or listed.instance.waiting:
        return state is NodeState.RUNNING
    return state is not (NodeState.RUNNING if listed.instance.running else NodeState.STOPPED)
