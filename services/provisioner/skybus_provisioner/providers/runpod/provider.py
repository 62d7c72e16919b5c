"""The `runpod` provider."""

import asyncio
import time
from contextlib import suppress

from pydantic import ValidationError

from skybus_provisioner.providers.protocol import Instance, NodeRef, NodeRequest, ProviderContext
from skybus_provisioner.providers.runpod import credentials, offers, pods, volumes
from skybus_provisioner.providers.runpod.api import Api
from skybus_provisioner.providers.runpod.catalog import Catalog
from skybus_provisioner.providers.runpod.logins import Logins
from skybus_provisioner.providers.runpod.replies import Page, Pod
from skybus_provisioner.providers.runpod.settings import USUAL_IMAGE, PodSite, RunPodSettings
from skybus_provisioner.providers.vm import container, marks
from skybus_provisioner.providers.vm.listed import Row
from skybus_provisioner.providers.vm.marks import Note
from skybus_provisioner.providers.vm.provider import Account, Door, NotSignedIn
from skybus_provisioner.providers.vm.rest import Missing
from skybus_provisioner.providers.vm.sites import Site
from skybus_shared.contracts.clusters import Endpoint
from skybus_shared.contracts.placement import Abilities


class RunPodProvider(volumes.Volumes):
    name, title = "runpod", "RunPod"
    settings_model = RunPodSettings
    site_model = PodSite
    account_settings = ("profile",)
    variables = credentials.KEY_VARIABLE, credentials.POD_VARIABLE
    # No `stops`: that wipes a pod's disk. Changing its ports does too.
    abilities = Abilities(
        settings=["disk_size", "ports"],
        containers=True,
        mounts_buckets=False,
        has_addresses=False,
        max_nodes=1,
        fixed_ports=True,
        ends_own_bill=True,
        volumes=[volumes.KIND],
    )
    sign_in_hint = f"Set {credentials.KEY_VARIABLE}, or save the key in ~/{credentials.FILE}."
    quota_hint = "Ask RunPod's support to raise the account's spending limit."
    fresh_seconds = 60.0
    boot_seconds = 1500.0  # A large image is pulled in that time.

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._settings: RunPodSettings = context.settings
        self._api = Api(self._settings, context.environ)
        self._catalog = Catalog(self._api, self._settings.min_cuda_version)
        self._logins = Logins(self._api)
        self._latest: dict[str, Pod] = {}  # By id, as last listed.

    async def close(self) -> None:
        await super().close()
        await self._api.close()

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        first = requests[0]
        container.ports_to_publish(first, pods.MAX_PORTS)
        volumes.mounts_of(first)
        facts = {
            "has_usual_image": self._image_of(first) == USUAL_IMAGE and not first.machine.image,
            "may_have_login": bool(first.machine.image),
        }
        sites = map(PodSite.model_validate_json, await super().choose_sites(requests, taken))
        return [site.model_copy(update=facts).text() for site in sites]

    async def open_ports(self, head: NodeRequest) -> None:
        """They were opened by the launch."""

    async def endpoints(self, head: NodeRequest) -> list[Endpoint]:
        pod = await self._pod(head)
        return container.endpoints(head.resources.ports, pods.published(pod) if pod else {})

    def _has_credentials(self) -> bool:
        try:
            return credentials.find(self._context.environ, self._settings.profile) is not None
        except NotSignedIn:  # So that `check` says what is wrong with them.
            return True

    async def _describe_account(self, afresh: bool) -> Account:
        await self._api.get("pods", Page[Pod], limit=1)
        who, (on_offer, centers) = await asyncio.gather(self._api.identity(), self._catalog.stock())
        countries = offers.by_country(center.id for center in centers)
        return Account(
            who=f"signed in as {who.email or who.id}" if who else "signed in",
            zones={c: {zone: zone for zone in countries[c]} for c in self._allowed(countries)},
            offers=on_offer,
        )

    async def _account_id(self) -> str:
        who = await self._api.identity()
        return who.id if who else ""

    async def _list(self, names: list[str] | None) -> list[Row]:
        listed = [p for p in await self._api.every("pods", Page[Pod]) if p.status != "TERMINATED"]
        taken, rows = {pod.name for pod in listed}, []
        for pod in listed:
            if note := Note.read(pod.env, pods.NOTE_PREFIX):
                name = marks.name_of(note.node)
                if pod.name == name or (name not in taken and pods.is_original(pod)):
                    with suppress(ValidationError):  # Then it is no note of ours.
                        rows.append(Row(name, note, self._door_of(pod, note.node)))
        self._latest = {pod.id: pod for pod in listed}
        return rows

    async def _create(self, request: NodeRequest) -> Instance:
        site, image = PodSite.of(request), self._image_of(request)
        gpu_id = await self._catalog.gpu_of(request.machine.instance_type, site.devices)
        centers = await self._catalog.data_centers_in(request.region, request.zone)
        body = pods.body(request, self._settings, self._keys, gpu_id, [c.id for c in centers])
        async with self._logins.lent(request, image) as login:
            body = pods.stamped(body, time.time()) | {"image": image, "registry": login}
            pod = await self._api.create("pods", Pod, body)
        return pods.instance_of(pod, site, self._settings.url)

    async def _delete(self, row: Row) -> None:
        await self._api.delete(f"pods/{row.door.instance.id}")

    async def _clear_up(self, node: NodeRef) -> None:
        if PodSite.of(node).may_have_login:
            await self._logins.remove(node)

    async def _door(self, node: NodeRef, *, mend: bool) -> Door | None:
        pod = await self._pod(node)
        return self._door_of(pod, node) if pod else None

    def _door_of(self, pod: Pod, node: NodeRef) -> Door:
        address, port = pods.published(pod).get(container.SSH_PORT, (None, 0))
        instance = pods.instance_of(pod, PodSite.of(node), self._settings.url)
        why = f"RunPod shows its pod as {pod.status}, with no public port yet"
        return Door(instance, address, port=port, why_shut=why)

    def _before_link(self, site: Site) -> str:
        return container.before_link(pods.HIDDEN)

    async def _pod(self, node: NodeRef) -> Pod | None:
        """With its ports, which a listing lacks and a restart changes.

        Until it runs it has none, and asking after each pod would use up the rate limit.
        """
        rows = await self._rows(node)
        pod = self._latest.get(rows[0].door.instance.id) if rows else None
        if pod is None or pod.status != "RUNNING":
            return pod
        with suppress(Missing):
            pod = await self._api.get(f"pods/{pod.id}", Pod)
            return None if pod.status == "TERMINATED" else pod
        return None

    def _image_of(self, request: NodeRequest) -> str:
        return container.image_of(request, self._settings.images.get("gpu", USUAL_IMAGE))
