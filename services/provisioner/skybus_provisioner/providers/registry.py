"""The installed providers, built for each tenant from this moment's settings and environment."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple

from pydantic import BaseModel

from skybus_provisioner.buckets.settings import StorageSettings
from skybus_provisioner.providers import owners, workspaces
from skybus_provisioner.providers.owners import HasOwners, Owners, Tenant
from skybus_provisioner.providers.protocol import (
    ON_OWN_HOST,
    OWN_HOST_HINT,
    Provider,
    ProviderContext,
    ProviderError,
    SupportsAudit,
    SupportsClose,
    SupportsSurvey,
)
from skybus_shared import fit, places
from skybus_shared.contracts.base import new_id
from skybus_shared.contracts.placement import Concern, Machine, ProviderStatus
from skybus_shared.runtime.config import Workspace, live_config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.waiting import woken

log = logging.getLogger(__name__)
_CHECK_SECONDS = 4
_SURVEY_SECONDS = 12
_AUDIT_SECONDS = 18
_LATELY_SECONDS = 600
_GLANCE_SECONDS = 10


class _View(NamedTuple):
    """All that makes one provider differ from another of its kind."""

    cloud: str
    workspace: str | None  # If that has a section of its own.
    tenant: Tenant
    account: str  # If it is one that the settings no longer name.


class _Asked(NamedTuple):
    """What a check should hear from first. With no regions, that is only the sign-in."""

    regions: list[str | None]
    is_named: bool = False
    afresh: bool = False
    audit: bool = False


@cache
def _defaults(model: type[BaseModel]) -> BaseModel:
    """Each plan asks for every provider's, and making them anew copies all that they hold."""
    return model()


class Providers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._classes: dict[str, type[Provider]] = {
            point.name: point.load() for point in entry_points(group="skybus.providers")
        }
        self.installed = list(self._classes)
        self._ask_for_variables()
        sections = {name: provider.settings_model for name, provider in self._classes.items()}
        sections["storage"] = StorageSettings
        self.config = live_config(settings.home.config_file, workspaces.config_model(sections))
        self._environ: LiveFile[dict[str, str]] = LiveFile(
            settings.home.environment_file,
            lambda content: json.loads(content) if content else dict(settings.environ),
        )
        self._built: dict[_View, tuple[ProviderContext, Provider]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._changed: set[str] = set()
        self._has_changed = asyncio.Event()
        self._checked: dict[_View, tuple[object, ProviderStatus]] = {}
        self._glanced: dict[_View, tuple[object, asyncio.Task[ProviderStatus]]] = {}

    @property
    def environ(self) -> dict[str, str]:
        """The user's current variables."""
        return self._environ.last_good()

    def get(self, cloud: str, tenant: Tenant) -> Provider:
        return self._build(self._view(cloud, tenant))

    def account(self, cloud: str, tenant: Tenant) -> str:
        """Saved with a cluster, to find that again when its workspace has moved on."""
        names = set(getattr(self._classes.get(cloud), "account_settings", ()))
        return (
            self._section(cloud, tenant.workspace).model_dump_json(include=names) if names else ""
        )

    async def holding(self, cloud: str, tenant: Tenant, account: str) -> Provider:
        """For what was made in that account. If its sign-in is gone, the present one is tried."""
        view = self._view(cloud, tenant)
        if account and account != self.account(cloud, tenant):
            former = view._replace(account=account)
            # No place is asked: the former settings may allow some that are now ruled out.
            if (await self._check_one(former, _Asked(regions=[]))).enabled:
                return self._build(former)
        return self._build(view)

    def endangers_host(self, cloud: str) -> bool:
        runs_here = getattr(self._classes.get(cloud), "runs_on_server", False)
        return runs_here and not self._settings.allows_host_jobs

    def why_barred(self, workspace: str, machine: Machine) -> str | None:
        """Why such a machine may not be switched on now. Those that run are left alone."""
        if self.endangers_host(machine.cloud):
            return ON_OWN_HOST
        allowed = self._places(machine.cloud, workspace)
        if allowed is None or places.reach_zone(
            allowed, machine.region, machine.zone, machine.zone_id
        ):
            return None
        return f"{fit.spell_place(machine)} is not in workspaces.{workspace}.providers"

    async def changed_keys(self) -> set[str]:
        """Waits until a provider has news of some nodes."""
        await woken(self._has_changed, None)
        keys, self._changed = self._changed, set()
        return keys

    async def check(
        self,
        tenant: Tenant,
        concerns: Sequence[Concern] = (),
        *,
        strict: bool = True,
        afresh: bool = False,
        audit: bool = False,
    ) -> list[ProviderStatus]:
        if strict:
            self.config.current()

        async def check_one(cloud: str) -> ProviderStatus:
            ours, asked = [each for each in concerns if each.cloud in (None, cloud)], None
            if ours and self._places(cloud, tenant.workspace) != []:  # Or it is closed to them.
                asked = _Asked([c.region for c in ours], any(c.cloud for c in ours), afresh, audit)
            view = self._view(cloud, tenant)
            if concerns and not (ours or strict):  # Jobs that recover together ask by the thousand.
                return self._as_seen_in(tenant.workspace, await self._lately(view))
            status = await self._check_one(view, asked)
            return self._as_seen_in(tenant.workspace, status)

        return await asyncio.gather(*map(check_one, sorted(self._classes)))

    async def glance(self, tenant: Tenant) -> list[ProviderStatus]:
        """For pages that refresh: however many do, a place is asked once in ten seconds."""
        age = time.monotonic() // _GLANCE_SECONDS
        stamp = self.config.last_good(), self._environ.last_good(), age

        async def glance_at(cloud: str) -> ProviderStatus:
            view = self._view(cloud, tenant)
            if self._places(cloud, tenant.workspace) != []:  # Or it is closed to them.
                known, asking = self._glanced.get(view, (None, None))
                if asking is None or known != stamp:
                    asking = asyncio.create_task(self._check_one(view, _Asked(regions=[None])))
                    self._glanced[view] = stamp, asking
                await asyncio.shield(asking)
            return self._as_seen_in(tenant.workspace, await self._check_one(view, None))

        return await asyncio.gather(*map(glance_at, sorted(self._classes)))

    async def lately(self, tenant: Tenant) -> list[ProviderStatus]:
        """For chores, which should not ask every cloud about its credentials each time."""
        found = [await self._lately(self._view(cloud, tenant)) for cloud in sorted(self._classes)]
        return [self._as_seen_in(tenant.workspace, status) for status in found]

    async def in_use(self) -> list[tuple[str, Tenant]]:
        """Enough tenants of each enabled provider to see every account that the settings name."""
        views: dict[_View, Tenant] = {}
        for cloud in self._classes:
            mapped = owners.tenants_of(self._owners(cloud), is_shared=self._settings.is_shared)
            for tenant in *mapped, Tenant(), *map(Tenant, self.config.last_good().workspaces):
                views.setdefault(self._view(cloud, tenant), tenant)
        statuses = await asyncio.gather(*map(self._lately, views))
        enabled = (view for view, status in zip(views, statuses, strict=True) if status.enabled)
        return [(view.cloud, views[view]) for view in enabled]

    def retire_all_but(self, kept: Sequence[Provider]) -> None:
        """Those of former accounts and tenants would keep their connections for ever."""
        for view, (_, provider) in list(self._built.items()):
            asker = Tenant(view.workspace or view.tenant.workspace, view.tenant.user)
            if provider not in kept and view != self._view(view.cloud, asker):
                self._close(self._built.pop(view)[1])
                self._checked.pop(view, None)
                self._glanced.pop(view, None)

    def _ask_for_variables(self) -> None:
        """Commands hand over no others, and cannot take the time to load the providers."""
        names = {name for each in self._classes.values() for name in getattr(each, "variables", ())}
        file = self._settings.home.provider_variables_file
        draft = file.with_name(f"variables-{new_id()}")
        with suppress(OSError):  # A server that has no home of its own is handed nothing.
            draft.write_text("".join(f"{name}\n" for name in sorted(names)))
            draft.replace(file)

    def _workspace(self, name: str | None) -> Workspace | None:
        return self.config.last_good().workspaces.get(name) if name else None

    def _places(self, cloud: str, workspace: str | None) -> list[str] | None:
        allowed = own.providers if (own := self._workspace(workspace)) else None
        return None if allowed is None else places.on_cloud(allowed, cloud)

    def _as_seen_in(self, workspace: str | None, status: ProviderStatus) -> ProviderStatus:
        if workspace is None or (allowed := self._places(status.name, workspace)) is None:
            return status
        if not allowed:
            return workspaces.closed(status.name, workspace)
        return workspaces.within(status, allowed, workspace)

    def _section(self, cloud: str, workspace: str | None, account: str = "") -> BaseModel:
        usual = getattr(self.config.last_good(), cloud) or _defaults(
            self._classes[cloud].settings_model
        )
        own = getattr(self._workspace(workspace), cloud, None)
        return workspaces.laid_over(usual, own, json.loads(account or "{}"))

    def _owners(self, cloud: str) -> list[Owners]:
        section = self._section(cloud, None)
        return section.owners() if isinstance(section, HasOwners) else []

    def _view(self, cloud: str, tenant: Tenant) -> _View:
        if cloud not in self._classes:
            raise ProviderError(f"the {cloud} provider is not installed on this server")
        has_section = getattr(self._workspace(tenant.workspace), cloud, None) is not None
        section, seen = self._section(cloud, None), Tenant()
        if isinstance(section, HasOwners):
            seen = owners.narrowed(tenant, section.owners(), is_shared=self._settings.is_shared)
        return _View(cloud, tenant.workspace if has_section else None, seen, "")

    def _build(self, view: _View) -> Provider:
        home = self._settings.home
        context = ProviderContext(
            self._section(view.cloud, view.workspace, view.account),
            self._environ.last_good(),
            home.providers / view.cloud,
            home.config_file.parent,
            self._notify,
            tenant=view.tenant,
            is_shared=self._settings.is_shared,
            spares_own_host=not self._settings.allows_host_jobs,
        )
        built_with, old = self._built.get(view, (None, None))
        if built_with != context:
            self._built[view] = (context, self._classes[view.cloud](context))
            self._close(old)
        return self._built[view][1]

    def _close(self, provider: Provider | None) -> None:
        if isinstance(provider, SupportsClose):
            self._closing.add(closing := asyncio.create_task(provider.close()))
            closing.add_done_callback(self._closing.discard)

    def _notify(self, key: str) -> None:
        self._changed.add(key)
        self._has_changed.set()

    async def _lately(self, view: _View) -> ProviderStatus:
        age = time.monotonic() // _LATELY_SECONDS
        stamp = self.config.last_good(), self._environ.last_good(), age
        known, status = self._checked.get(view, (None, None))
        if status is None or known != stamp:
            status = await self._check_one(view, None)
            self._checked[view] = stamp, status
        return status

    async def _check_one(self, view: _View, asked: _Asked | None) -> ProviderStatus:
        name = view.cloud
        if self.endangers_host(name):
            return ProviderStatus(name=name, enabled=False, detail=ON_OWN_HOST, hint=OWN_HOST_HINT)
        try:
            provider = self._build(view)
            if asked and asked.audit and isinstance(provider, SupportsAudit):
                async with asyncio.timeout(_AUDIT_SECONDS):
                    return await provider.audit(asked.regions)
            if asked and isinstance(provider, SupportsSurvey):
                async with asyncio.timeout(_SURVEY_SECONDS):
                    await provider.survey(
                        asked.regions, is_named=asked.is_named, afresh=asked.afresh
                    )
            async with asyncio.timeout(_CHECK_SECONDS):
                return await provider.check()
        except Exception as error:  # One broken provider must not hide the others.
            log.warning("Checking %s failed", name, exc_info=True)
            detail = f"its check failed: {str(error) or type(error).__name__}"
            return ProviderStatus(name=name, enabled=False, detail=detail)
