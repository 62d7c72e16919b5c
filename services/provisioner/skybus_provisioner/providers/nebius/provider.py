"""The `nebius` provider."""

import asyncio
from functools import partial

from skybus_provisioner.providers.nebius import (
    bodies,
    credentials,
    disks,
    fabrics,
    images,
    projects,
)
from skybus_provisioner.providers.nebius.api import Api
from skybus_provisioner.providers.nebius.instances import Instances
from skybus_provisioner.providers.nebius.market import Market
from skybus_provisioner.providers.nebius.networks import Networks
from skybus_provisioner.providers.nebius.projects import Projects
from skybus_provisioner.providers.nebius.session import Session
from skybus_provisioner.providers.nebius.settings import Groundwork, NebiusSettings, NebiusSite
from skybus_provisioner.providers.nebius.wire import Json, Message
from skybus_provisioner.providers.protocol import (
    Instance,
    Listed,
    NodeRef,
    NodeRequest,
    ProviderContext,
    Rejected,
    Unfinished,
)
from skybus_provisioner.providers.remote import survey
from skybus_provisioner.providers.vm import boot, marks, sites
from skybus_provisioner.providers.vm.provider import (
    Account,
    Door,
    Findings,
    Forbidden,
    NotSignedIn,
    VmProvider,
)
from skybus_shared.contracts.placement import Abilities

_CPU_QUOTA = "compute.instance.non-gpu.vcpu"


class NebiusProvider(disks.Disks, VmProvider):
    name = "nebius"
    title = "Nebius"
    settings_model = NebiusSettings
    account_settings = "profile", "credentials_file_path", "tenant_id", "projects"
    sdk_modules = ("nebius",)
    variables = credentials.VARIABLES
    # A spot machine that stopped itself looks like one that was preempted, so none is kept.
    abilities = Abilities(
        settings=[
            *("disk_size", "ports", "labels", "image_id", "network_tier"),
            "config.docker.run_options",
        ],
        disk_tiers=list(bodies.DISK_TYPES),
        containers=True,
        spot=True,
        stops=True,
        ends_own_bill=True,
        volumes=[disks.DISK],
    )
    sign_in_hint = "Run `nebius profile create`, or save a key as ~/.nebius/credentials.json."
    quota_hint = "Ask for GPUs under Quotas in Nebius's console."
    fresh_seconds = 120.0

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        settings = self._settings = context.settings
        self._finder = credentials.Finder(context)
        self._session = Session(context, self._finder)
        api = self._api = Api(self._session, settings.rate_factor)
        self._instances, self._market = Instances(api), Market(api)
        self._networks = Networks(api, settings)

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        first = requests[0]
        self._networks.openings(first.resources.ports)  # Refuses too many, before any bill.
        site = NebiusSite.model_validate_json(taken[0]) if taken else await self._new_site(first)
        return [site.model_copy(update={"name": marks.name_of(each)}).text() for each in requests]

    async def launch(self, request: NodeRequest) -> Instance:
        site = NebiusSite.of(request)
        labels = bodies.labels(request.resources.labels, request.tags, self._settings)
        image, least = await images.source(self._api, request, self._settings)
        spec = {
            **bodies.hardware(str(request.machine.instance_type), is_spot=request.machine.use_spot),
            "boot_disk": bodies.boot_disk(request, labels, image, least),
            "secondary_disks": await self._disks_to_attach(request),
            "cloud_init_user_data": bodies.user_data(self._boot_script(request, boot.SHUT_DOWN)),
        }
        async with self._tenancy.using(site.group):
            spec |= await self._lay_groundwork(site, is_head=request.index == 0)
            with self._minding_stock():
                return await self._instances.create(site, labels | bodies.note(request), spec)

    async def find(self, node: NodeRef) -> Instance | None:
        door = await self._door(node, mend=False)
        return door.instance if door else None

    async def stop(self, node: NodeRef) -> None:
        await self._instances.stop(NebiusSite.of(node))

    async def start(self, request: NodeRequest) -> Instance:
        with self._minding_stock():
            return await self._instances.start(NebiusSite.of(request))

    async def terminate(self, node: NodeRef) -> None:
        await self._instances.delete(NebiusSite.of(node))

    async def list_owned(self, installation: str) -> list[Listed]:
        """In every project, since the one that a region's launches use may have changed."""

        async def owned(project: str) -> list[Listed]:
            try:
                return await self._instances.owned(project, installation)
            except Forbidden:  # It may be another team's.
                if [project] in found.by_region.values():
                    raise
                return []

        found = await self._projects()
        return await survey.list_all({each: owned(each) for each in found.all})

    async def open_ports(self, head: NodeRequest) -> None:
        await self._networks.open_ports(Groundwork.of(NebiusSite.of(head)), head.resources.ports)

    def groundwork_of(self, node: NodeRef) -> str:
        return Groundwork.of(NebiusSite.of(node)).model_dump_json()

    async def clear_groundwork(self, note: str, *, is_final: bool) -> None:
        work = Groundwork.model_validate_json(note)
        if work.fabric:
            found = await self._api.in_project("GpuCluster", work.project, work.gpu_cluster)
            if found is not None and await self._is_unused(found):
                await self._api.remove("GpuCluster", found.metadata.id)
        await self._clear_firewall(work.project, work.head_firewall)
        shared = partial(self._clear_firewall, work.project, work.workspace_firewall)
        await self._tenancy.remove_if_unused(work.group, shared)

    async def close(self) -> None:
        await super().close()
        await self._session.close()

    def _has_credentials(self) -> bool:
        return self._finder.has_any()

    async def _projects(self) -> Projects:
        ask = partial(projects.discover, self._api, self._session, self._settings)
        return await self._memo.get("projects", ask)

    async def _describe_account(self, afresh: bool) -> Account:
        found = await self._projects()
        usable = {region: found.by_region[region] for region in self._allowed(found.by_region)}
        offers = await self._market.offers(found.tenant, usable)
        return Account(f"{found.who} in {found.tenant}", {r: {} for r in usable}, offers=offers)

    async def _examine(self, regions: list[str]) -> dict[str, Findings]:
        found = await self._projects()
        try:
            quotas = await self._api.all("QuotaAllowance", parent_id=found.tenant)
        except Forbidden:
            quotas = []
        findings = await asyncio.gather(*(self._findings(found, r, quotas) for r in regions))
        return dict(zip(regions, findings, strict=True))

    async def _findings(self, found: Projects, region: str, quotas: list[Message]) -> Findings:
        project, *others = found.by_region[region]
        if others:
            return Findings([f"a choice among its projects in {region}, in nebius.projects"], None)
        try:
            await self._api.read("Instance.List", parent_id=project, page_size=1)
            types = await self._market.types(project)
        except Forbidden:
            return Findings([f"the editor role in {project}"], None)
        except NotSignedIn:
            raise
        except Rejected as refusal:
            return Findings([f"the use of {project} ({refusal})"], None)
        limits = {q.metadata.name: q.spec.limit for q in quotas if q.spec.region == region}
        names = {each.platform.spec.gpu_count_quota_type for each in types.values()}
        gpus = {name: limits[name] for name in sorted(names) if limits.get(name) is not None}
        return Findings([], gpus or None, limits.get(_CPU_QUOTA))

    async def _door(self, node: NodeRef, *, mend: bool) -> Door | None:
        site = NebiusSite.of(node)
        door = await self._instances.door(site)
        if door and door.instance.fault:
            self._probe.outdate()
        elif door and mend:  # Another replica may have taken the rules out as this machine came.
            await self._networks.for_workspace(Groundwork.of(site))
        return door

    async def _new_site(self, request: NodeRequest) -> NebiusSite:
        found, name = await self._projects(), str(request.machine.instance_type)
        project = disks.project_of_volumes(request) or found.of(request.region)
        if (kind := (await self._market.types(project)).get(name)) is None:
            raise Rejected(f"{request.region} has no {name}", scope="region")
        subnet, fabric = await self._networks.subnet(project), ""
        if kind.preset.allow_gpu_clustering and fabrics.is_wanted(request):
            stock = (await self._market.stock(found.tenant)).get((str(request.region), name), [])
            fabric = fabrics.choose(request, stock, self._settings.fabrics)
        return NebiusSite(
            **sites.usual_fields(request, self._settings),
            account=project,
            network=subnet.spec.network_id,
            subnet=subnet.metadata.id,
            fabric=fabric,
        )

    async def _lay_groundwork(self, site: NebiusSite, *, is_head: bool) -> Json:
        """The fields of a machine that refer to it."""
        work = Groundwork.of(site)
        firewalls = [await self._networks.for_workspace(work)]
        if is_head:
            firewalls.append(await self._networks.for_head(work))
        fields: Json = {"network_interfaces": [bodies.interface(site, firewalls)]}
        if site.fabric:
            metadata = {"parent_id": work.project, "name": work.gpu_cluster}
            ask = partial(
                self._api.ensure, "GpuCluster", metadata, {"infiniband_fabric": site.fabric}
            )
            fields["gpu_cluster"] = {"id": await self._memo.get(work.gpu_cluster, ask)}
        return fields

    async def _clear_firewall(self, project: str, name: str) -> None:
        group = await self._api.in_project("SecurityGroup", project, name)
        if group is not None and await self._is_unused(group):
            await self._networks.remove(group)

    async def _is_unused(self, shared: Message) -> bool:
        """Machines that are ending are waited for, or each of two might leave it to the other."""
        machines = await self._api.all("Instance", parent_id=shared.metadata.parent_id)
        users = [each for each in machines if shared.metadata.id in _groundwork_in(each.spec)]
        if users and all(each.status.state.name == "DELETING" for each in users):
            raise Unfinished("waiting for the last machines to go", retry_after=2)
        return not users


def _groundwork_in(spec: Message) -> list[str]:
    groups = (group.id for each in spec.network_interfaces for group in each.security_groups)
    return [spec.gpu_cluster.id, *groups]
