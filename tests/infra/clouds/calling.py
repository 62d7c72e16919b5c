"""Drives one provider on the test's own event loop, as the provisioner does."""

import asyncio

from skybus_provisioner.providers.protocol import (
    CLUSTER_TAG,
    INSTALLATION_TAG,
    NodeRequest,
    SupportsGroundwork,
    Unfinished,
)
from skybus_provisioner.providers.volumes import NodeVolume, VolumeRequest
from skybus_shared.contracts.base import new_id
from skybus_shared.contracts.volumes import VolumeTerms
from skybus_shared.spec import Resources, TaskConfig
from tests.waiting import eventually

INSTALLATION = "an-installation"


class Driver:
    def __init__(self, cloud, folder):
        self.cloud, self._folder, self._requests = cloud, folder, []
        self._built = []
        self.rebuild()

    def rebuild(self, environ=None, **section):
        self.provider = self.cloud.builder(self._folder, environ, **section)()
        self._built.append(self.provider)

    async def requests(
        self,
        count=1,
        *,
        machine=(),
        config=(),
        tags=(),
        login=None,
        clone_of=None,
        volumes=(),
        **resources,
    ):
        machine = self.cloud.machine.model_copy(update=dict(machine))
        keys = [new_id() for _ in range(count)]
        common = {
            **machine.model_dump(include={"region", "zone"}),
            "machine": machine,
            "group": keys,
            "num_nodes": count,
            "cluster_id": new_id(),
            "tags": {INSTALLATION_TAG: INSTALLATION, CLUSTER_TAG: "My.Cluster", **dict(tags)},
            "login": login,
            "resources": Resources(**resources),
            "config": TaskConfig(**dict(config)),
            "clone_of": clone_of,
            "volumes": volumes,
        }
        asked = [NodeRequest(key=key, index=index, **common) for index, key in enumerate(keys)]
        sites = await finished(lambda: self.provider.choose_sites(asked, []))
        placed = [each.model_copy(update={"site": s}) for each, s in zip(asked, sites, strict=True)]
        self._requests += placed
        return placed

    async def launch(self, count=1, **options):
        requests = await self.requests(count, **options)
        await asyncio.gather(*(finished(lambda r=r: self.provider.launch(r)) for r in requests))
        return requests

    async def remove(self, requests):
        async def is_gone(request):
            await finished(lambda: self.provider.terminate(request))
            return await self.provider.find(request) is None

        await asyncio.gather(*(eventually(lambda r=r: is_gone(r)) for r in requests))
        if not isinstance(self.provider, SupportsGroundwork):
            return
        for note in {self.provider.groundwork_of(request) for request in requests}:
            await finished(lambda note=note: self.provider.clear_groundwork(note, is_final=True))

    def forget(self, requests):
        keys = {request.key for request in requests}
        self._requests = [each for each in self._requests if each.key not in keys]

    async def remove_all(self):
        requests, self._requests = self._requests, []
        await self.remove(requests)

    async def close(self):
        for provider in self._built:
            await provider.close()

    def calls(self, *names):
        return [call for call in self.cloud.double.calls if call[0] in names]


async def finished(call):
    """Calls again at once where the provisioner would pause first."""

    async def once():
        try:
            return [await call()]
        except Unfinished:
            return None

    return (await eventually(once))[0]


async def placed_volume(provider, name, region, zone=None, **terms):
    """The request for a volume, with the site that the provider gives it."""
    request = VolumeRequest(
        key=new_id(),
        name=name,
        region=region,
        zone=zone,
        terms=VolumeTerms(**terms),
        tags={INSTALLATION_TAG: INSTALLATION},
    )
    return request.model_copy(update=dict(await provider.place_volume(request)))


async def mount_of(provider, request):
    return NodeVolume(path="/data", volume=request, found=await provider.find_volume(request))


async def made_volume(provider, request):
    await provider.create_volume(request)
    return await mount_of(provider, request)
