"""Nebius's disks as volumes."""

import pytest
from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.compute.v1 import DiskSpec

from skybus_provisioner.providers.protocol import (
    ProviderError,
    Rejected,
    Unfinished,
)
from skybus_shared.spec.storage import VolumeConfig
from tests.infra.clouds.calling import mount_of, placed_volume
from tests.infra.clouds.gpu.double import LOST
from tests.infra.clouds.gpu.nebius.storage import DISK
from tests.infra.clouds.gpu.nebius.tenant import NORTH


async def placed(driver, name="My.Data", region=NORTH, **terms):
    return await placed_volume(driver.provider, name, region, **{"size": 10} | terms)


async def test_a_create_whose_answer_is_lost_makes_one_disk(cloud, driver):
    request = await placed(driver, labels={"team": "a"}, config=VolumeConfig(disk_tier="high"))
    assert await driver.provider.find_volume(request) is None
    cloud.fail("Disk.Create", LOST)
    for _ in range(2):
        await driver.provider.create_volume(request)
    [disk] = cloud.every(DISK)
    assert (disk.spec.type.name, disk.metadata.labels["team"]) == ("NETWORK_SSD_IO_M3", "a")
    found = await driver.provider.find_volume(request)
    assert (found.id, found.size, found.is_ready) == (disk.metadata.id, 93, True)
    cloud.other_account = True
    with pytest.raises(ProviderError, match="do not see project-"):
        await driver.provider.find_volume(request)
    cloud.other_account = False
    await driver.provider.delete_volume(request)
    assert await driver.provider.find_volume(request) is None


async def test_it_outlives_its_node_and_is_not_taken_from_a_stopped_one(cloud, driver):
    request = await placed(driver)
    await driver.provider.create_volume(request)
    mount = await mount_of(driver.provider, request)
    [node] = await driver.launch(volumes=[mount, mount.model_copy(update={"path": "/again"})])
    [(holder, host)] = cloud.hosts.items()
    assert [f"/dev/{name}" for name in host.disks] == driver.provider.attachment(mount, 0).devices
    cloud.settle()
    await driver.provider.stop(node)
    cloud.settle()
    with pytest.raises(Rejected, match=f"My.Data is attached to {holder}"):
        await driver.launch(volumes=[mount])
    with pytest.raises(Unfinished, match=f"waiting for {holder}"):
        await driver.provider.delete_volume(request)
    await driver.remove([node])
    assert [disk.metadata.id for disk in cloud.every(DISK)] == [mount.found.id]
    await driver.provider.delete_volume(request)
    with pytest.raises(Rejected, match="no longer exists"):
        await driver.launch(volumes=[mount])


async def test_a_users_disk_is_adopted_by_name_unless_a_machine_owns_it(cloud, driver):
    about = ResourceMetadata(parent_id=cloud.projects[NORTH], name="theirs")
    disk = cloud.add_disk(about, DiskSpec(type=DiskSpec.DiskType.NETWORK_SSD, size_gibibytes=50))
    cloud.theirs.add(disk.metadata.id)
    found = (
        await mount_of(driver.provider, await placed(driver, "theirs", use_existing=True))
    ).found
    assert (found.id, found.size) == (disk.metadata.id, 50)
    disk.status.managed_by = "computeinstance-e00theirs"
    refused = {
        "will be deleted with computeinstance-": {"name": "theirs", "use_existing": True},
        "no disk by that name": {"use_existing": True},
        "needs a region": {"region": None},
        "up to 8192 GB": {"size": 9000},
    }
    for cause, asked in refused.items():
        with pytest.raises(Rejected, match=cause):
            await placed(driver, **asked)
