"""What a project has: zones, reservations, rights and quotas."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from skybus_provisioner.providers.gcp import bodies
from skybus_provisioner.providers.gcp.api import Api, Message, last
from skybus_provisioner.providers.gcp.errors import ApiIsOff, NotThere
from skybus_provisioner.providers.gcp.settings import GcpSettings
from skybus_provisioner.providers.protocol import ProviderError, Rejected, Unfinished
from skybus_provisioner.providers.vm.calling import Memo
from skybus_provisioner.providers.vm.provider import Account, Findings, Forbidden, NotSignedIn
from skybus_shared.contracts.placement import Reservation

_KEPT_SECONDS = 3600
_SWITCHING_ON_SECONDS = 600
_MODELS = {name: model for model, name in bodies.ATTACHED.items()}
_FOR_MACHINES = {
    "instances": "create delete get list setLabels setMetadata setTags start stop",
    "disks": "create setLabels",
    "globalOperations": "get",
    "networks": "get",
    "regions": "list",
    "subnetworks": "use useExternalIp",
    "zoneOperations": "get list",
}
_FOR_FIREWALLS = {"firewalls": "create delete get list update", "networks": "updatePolicy"}


class Held(NamedTuple):
    reservation: Reservation
    is_specific: bool
    policies: list[str]  # Its machines must have the same.


class GcpAccount:
    def __init__(
        self, api: Api, settings: GcpSettings, allowed: Callable[[Iterable[str]], list[str]]
    ) -> None:
        self._api, self._settings, self._allowed = api, settings, allowed
        self._memo = Memo()
        self._switched_on_at: dict[str, float] = {}

    async def regions(self, project: str) -> dict[str, Message]:
        found = await self._memo.get(
            project, lambda: self._api.every("Regions.list", project=project), seconds=_KEPT_SECONDS
        )
        return {region.name: region for region in found}

    async def switch_on(self, project: str, service: str, refusal: ApiIsOff) -> ProviderError:
        """A new project has its APIs off. Returns what the launch should raise meanwhile."""
        name = f"{service}.googleapis.com"
        if name not in self._switched_on_at:
            path = f"/v1/projects/{project}/services/{name}:enable"
            try:
                await self._memo.get(name, lambda: self._api.post("serviceusage", path, {}))
            except Rejected as error:
                mend = f"run `gcloud services enable {name}`"
                return Rejected(f"{name} is off, and could not be switched on ({error}): {mend}")
        began = self._switched_on_at.setdefault(name, time.monotonic())
        if time.monotonic() - began > _SWITCHING_ON_SECONDS:
            del self._switched_on_at[name]
            return refusal
        return Unfinished(f"switching on {name}", retry_after=min(time.monotonic() - began + 1, 15))

    async def reservations(self, project: str) -> list[Held]:
        """Those that the settings let us use."""
        if not self._settings.uses_reservations:
            return []
        return await self._memo.get((project, "held"), lambda: self._reservations(project))

    async def describe(self, afresh: bool) -> Account:
        if afresh:
            self._memo = Memo()
        project = await self._api.project()
        try:
            regions = await self.regions(project)
        except ApiIsOff:
            return Account(
                f"project {project}, where a launch will switch on Compute Engine", None, []
            )
        except NotThere:
            raise NotSignedIn(f"there is no project {project}") from None
        zones = {
            name: {zone: zone for zone in sorted(map(last, regions[name].zones))}
            for name in self._allowed(regions)
        }
        if not zones:
            raise Forbidden(f"project {project} has none of the regions that gcp.regions names")
        held = [each.reservation for each in await self.reservations(project)]
        return Account(f"project {project}", zones, held)

    async def examine(self, names: list[str]) -> dict[str, Findings]:
        project = await self._api.project()
        if not names:  # Compute Engine is off, and only it knows the regions.
            if missing := await self._missing_rights(project, "serviceusage.services.enable"):
                raise Forbidden(f"project {project} lacks {', '.join(missing)}")
            return {}
        missing, regions = await self._missing_rights(project), await self.regions(project)
        in_all = None
        with suppress(ProviderError):
            whole = await self._api.call("Projects.get", project=project)
            in_all = _limits(whole).get("GPUS_ALL_REGIONS")
        findings = {}
        for name in names:
            limits = _limits(regions[name])
            gpus = {
                _in_words(metric): limit if in_all is None or in_all < 0 else min(limit, in_all)
                for metric, limit in limits.items()
                if metric.endswith("_GPUS") and not ("COMMITTED" in metric or "VWS" in metric)
            }
            findings[name] = Findings(missing, gpus, limits.get("CPUS"))
        return findings

    async def _missing_rights(self, project: str, *others: str) -> list[str]:
        """A shared VPC's rights are in its own project, and are not looked into."""
        needs = [
            *_FOR_MACHINES.items(),
            *(_FOR_FIREWALLS.items() if self._settings.manage_firewall else ()),
        ]
        is_shared = "/" in (self._settings.vpc_name or "")
        wanted = [
            f"compute.{kind}.{verb}"
            for kind, verbs in needs
            for verb in verbs.split()
            if not (is_shared and kind in ("networks", "subnetworks", "firewalls"))
            if not (verb == "useExternalIp" and self._settings.use_internal_ips)
        ]
        wanted += others
        path = f"/v1/projects/{project}:testIamPermissions"
        try:
            answer = await self._api.post("cloudresourcemanager", path, {"permissions": wanted})
        except ApiIsOff:
            return []
        return sorted(set(wanted) - set(answer.get("permissions", ())))

    async def _reservations(self, project: str) -> list[Held]:
        named = {last(name) for name in self._settings.specific_reservations}
        return [
            _held(each)
            async for page in self._api.pages("Reservations.aggregated_list", project=project)
            for in_zone in page.items.values()
            for each in in_zone.reservations
            if each.status == "READY"
            and (
                each.name in named
                or (
                    self._settings.prioritize_reservations
                    and not each.specific_reservation_required
                )
            )
        ]


def _held(found: Message) -> Held:
    count, kind = found.specific_reservation, found.specific_reservation.instance_properties
    attached = {
        _MODELS[name]: gpus.accelerator_count
        for gpus in kind.guest_accelerators
        if (name := last(gpus.accelerator_type)) in _MODELS
    }
    reservation = Reservation(
        name=found.name,
        zone=last(found.zone),
        instance_type=last(kind.machine_type),
        accelerators=attached or None,
        free=count.count - count.in_use_count,
    )
    policies = list(found.resource_policies.values())
    return Held(reservation, found.specific_reservation_required, policies)


def _limits(place: Message) -> dict[str, float]:
    return {quota.metric: quota.limit for quota in place.quotas}


def _in_words(metric: str) -> str:
    model = metric.removesuffix("_GPUS").rpartition("NVIDIA_")[2].replace("_", "-")
    return model + " on spot" * metric.startswith("PREEMPTIBLE")
