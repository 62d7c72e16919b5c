"""The `azure` provider."""

import asyncio
from functools import partial

from skybus_provisioner.buckets.stores.azure import entra
from skybus_provisioner.providers.azure import bodies, disks, images, marks, quotas
from skybus_provisioner.providers.azure.account import AzureAccount
from skybus_provisioner.providers.azure.api import Api
from skybus_provisioner.providers.azure.errors import NoMachines
from skybus_provisioner.providers.azure.machines import Machines, Ours
from skybus_provisioner.providers.azure.networks import Networks
from skybus_provisioner.providers.azure.remains import Remains
from skybus_provisioner.providers.azure.settings import AzureSettings, AzureSite
from skybus_provisioner.providers.azure.sizes import RETIRED, Sizes
from skybus_provisioner.providers.protocol import (
    INSTALLATION_TAG,
    Instance,
    Listed,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
    Unfinished,
)
from skybus_provisioner.providers.vm import sites
from skybus_provisioner.providers.vm.provider import (
    Account,
    Door,
    Findings,
    Forbidden,
    VmProvider,
)
from skybus_shared.contracts.placement import Abilities


class AzureProvider(disks.Disks, VmProvider):
    name, title = "azure", "Azure"
    settings_model = AzureSettings
    account_settings = "subscription_id", "resource_group"
    sdk_modules = "azure.identity", "azure.mgmt.compute"
    abilities = Abilities(
        settings=[
            *("disk_size", "ports", "labels", "image_id"),
            *("config.docker.run_options", "config.azure.vpc_name"),
        ],
        disk_tiers=list(bodies.DISK_TYPES),
        containers=True,
        spot=True,
        retired_types=RETIRED,
        types_with_gpu_image=list(images.WITH_DRIVER),
        stops=True,
        volumes=[disks.DISK],
    )
    unlocked_by = {"ends_own_bill": "managed_identity"}
    sign_in_hint = (
        "Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
    )
    quota_hint = "Under Quotas in Azure's portal, raise the vCPUs of a GPU family in one region."
    call_seconds = 300.0

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        settings: AzureSettings = context.settings
        self._settings, has_identity = settings, settings.managed_identity is not None
        own: dict[str, object] = {"ends_own_bill": has_identity}
        if "gpu" in settings.images:
            own["types_with_gpu_image"] = None
        self.abilities = self.abilities.model_copy(update=own)
        self._sign_in = entra.SignIn(context.environ, machine_identity=bool(settings.enabled))
        api = self._api = Api(self._sign_in, settings)
        self._account = AzureAccount(api, self._sign_in, settings, self._allowed)
        self._machines, self._networks = Machines(api, settings), Networks(api, settings)
        self._sizes, self._remains = Sizes(api), Remains(api, self._machines, self._networks)

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        first, earlier = requests[0], taken and AzureSite.model_validate_json(taken[0])
        account = earlier.account if earlier else await self._account.subscription()
        site = AzureSite(
            **sites.usual_fields(first, self._settings),
            account=account,
            resource_group=earlier.resource_group if earlier else self._settings.resource_group,
            identity=self._settings.identity_in(account),
            placed=earlier.placed if earlier else first.num_nodes > 1,
            zone=disks.zone_for(first),
        )
        return [site.model_copy(update={"name": marks.name_for(r)}).text() for r in requests]

    async def launch(self, request: NodeRequest) -> Instance:
        site, region = AzureSite.of(request), str(request.region)
        async with self._account.registering(site.account):
            size = await self._sizes.of(site.account, request.machine)
            halt = self._machines.ending_command(site, deleting=request.machine.use_spot)
            body = bodies.machine(
                request,
                site,
                self._settings,
                size,
                script=self._boot_script(request, halt),
                public_key=self._keys.client.public,
                volumes=disks.to_attach(request, size),
            )
            subnet = await self._networks.users_subnet(request, site)
            limits = await self._account.limits(site.account, region)
            quotas.refuse_the_hopeless(limits, size, spot=request.machine.use_spot)
            await self._account.have_group(site.account, site.resource_group, region)
            async with self._tenancy.using((site.group, region)):
                around = await self._networks.surround(site, region, subnet)
                return await self._machines.create(site, bodies.connected(body, site, size, around))

    async def find(self, node: NodeRef) -> Instance | None:
        door = await self._machines.door(AzureSite.of(node), tend=True)
        return door.instance if door else None

    async def stop(self, node: NodeRef) -> None:
        await self._machines.stop(AzureSite.of(node))

    async def start(self, request: NodeRequest) -> Instance:
        return await self._machines.start(AzureSite.of(request))

    async def terminate(self, node: NodeRef) -> None:
        site = AzureSite.of(node)
        if not await self._machines.delete(site):
            await self._remains.clear_node(site)

    async def list_owned(self, installation: str) -> list[Listed]:
        """A listing has no power states, so each of ours is then read."""
        found = [o for o in await self._all_ours() if o.tags.get(INSTALLATION_TAG) == installation]
        doors = await asyncio.gather(*(self._machines.door(each.site) for each in found))
        return [
            Listed(node=each.node, tags=each.tags, instance=door.instance)
            for each, door in zip(found, doors, strict=True)
            if door
        ]

    async def open_ports(self, head: NodeRequest) -> None:
        site = AzureSite.of(head)
        if (door := await self._machines.door(site)) is None or not door.instance.address:
            raise ProviderError("the node has no address yet")
        address, ports = door.instance.address, head.resources.ports
        await self._networks.open_ports(site, str(head.region), address, ports)

    def groundwork_of(self, node: NodeRef) -> str:
        return f"{node.region} {AzureSite.of(node).groundwork().text()}"

    async def clear_groundwork(self, note: str, *, is_final: bool) -> None:
        """All of it is in the note's region, so the cluster's work in another does not matter."""
        region, _, text = note.partition(" ")
        site = AzureSite.model_validate_json(text)

        def is_its(node: NodeRef) -> bool:
            return (node.region, AzureSite.of(node).cluster) == (region, site.cluster)

        left = [each for each in await self._neighbours(site, region) if is_its(each.node)]
        if not (is_final or all(each.is_ending for each in left)):
            return
        if left:
            raise Unfinished("waiting for the last machines to go", retry_after=2)
        await self._remains.clear_tagged(site, is_its)
        await self._networks.remove_clusters(site, region)
        clear_shared = partial(self._clear_shared, site, region)
        await self._tenancy.remove_if_unused((site.group, region), clear_shared)

    def _has_credentials(self) -> bool:
        return self._sign_in.way is not None

    async def _describe_account(self, afresh: bool) -> Account:
        return await self._account.describe(afresh)

    async def _examine(self, regions: list[str]) -> dict[str, Findings]:
        return await self._account.examine(regions)

    async def _door(self, node: NodeRef, *, mend: bool) -> Door | None:
        site = AzureSite.of(node)
        door = await self._machines.door(site)
        if mend and door and not door.instance.ending:  # `allowed_cidrs` may have changed.
            await self._networks.guard(site, str(node.region))
        return door

    async def _all_ours(self) -> list[Ours]:
        try:
            account = await self._account.subscription()
            return await self._machines.ours_in(account, self._settings.resource_group)
        except Forbidden:
            try:
                await self._account.describe(afresh=False)
            except NoMachines:  # A sign-in for buckets alone must not fail every sweep.
                if not self._settings.is_meant_for_machines:
                    return []
            raise

    async def _neighbours(self, site: AzureSite, region: str) -> list[Ours]:
        found = await self._machines.ours_in(site.account, site.resource_group)
        return [o for o in found if (o.site.group, o.node.region) == (site.group, region)]

    async def _clear_shared(self, site: AzureSite, region: str) -> None:
        """Azure would not refuse this for a machine whose interface it has yet to make."""
        if not await self._neighbours(site, region):
            await self._networks.remove_shared(site, region)
