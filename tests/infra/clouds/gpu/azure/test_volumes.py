"""Managed disks as volumes. No machine is real."""

import pytest

from skybus_provisioner.providers.protocol import Rejected, Unfinished
from tests.infra.clouds.gpu.azure.volume_steps import delete, placed, settled_mount_of
from tests.infra.clouds.gpu.double import LOST


async def test_a_lost_answer_makes_one_disk_which_outlasts_its_machine(cloud, driver):
    request = await placed(driver, labels={"team": "a"}, config={"disk_tier": "high"})
    assert await driver.provider.find_volume(request) is None
    cloud.fail("create_disk", LOST)
    await driver.provider.create_volume(request)
    assert not (await driver.provider.find_volume(request)).is_ready
    mount = await settled_mount_of(driver, request)
    [disk] = cloud.all("disks")
    assert (disk["sku"]["name"], disk["tags"]["team"], mount.found.size) == ("Premium_LRS", "a", 10)

    with pytest.raises(Rejected, match="cannot have volume My"):
        await driver.launch(volumes=[mount], machine={"instance_type": "Standard_A1_v2"})
    [holder], [second] = (
        await driver.launch(volumes=[mount]),
        await driver.requests(volumes=[mount]),
    )
    with pytest.raises(Unfinished, match="already owned"):
        await driver.provider.launch(second)
    with pytest.raises(Unfinished, match="to let go of it"):
        await driver.provider.delete_volume(request)
    await driver.remove([holder])
    assert await driver.provider.find_volume(request) == mount.found
    await delete(driver, mount)


async def test_an_eviction_spares_a_volume(cloud, driver):
    mount = await settled_mount_of(driver, await placed(driver))
    [node] = await driver.launch(volumes=[mount], machine={"use_spot": True})
    cloud.settle()
    cloud.evict(*cloud.machines())
    assert (await driver.provider.find(node)).fault.reason == "it was preempted"
    await driver.remove_all()
    assert await driver.provider.find_volume(mount.volume) == mount.found
    await delete(driver, mount)


async def test_an_adopted_disk_takes_its_machine_to_its_zone(cloud, driver):
    path = f"{cloud.add_group('skybus')['id']}/providers/Microsoft.Compute/disks/data"
    theirs = cloud.add_disk(path, 20, zones=["2"])
    cloud.strangers.add(path.lower())
    mount = await settled_mount_of(
        driver, await placed(driver, "data", use_existing=True, size=None)
    )
    await driver.launch(volumes=[mount])
    assert (mount.found.size, cloud.all("virtualMachines")[0]["zones"]) == (20, ["2"])
    with pytest.raises(Rejected, match="is in eastus"):
        await placed(driver, "data", "westus2", use_existing=True)
    await driver.remove_all()
    assert list(cloud.resources.values()) == [theirs]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"region": None}, "needs a region"),
        ({"region": "europe"}, "has no region europe"),
        ({"size": 40_000}, "at most 32767 GB"),
        ({"config": {"disk_tier": "ultra"}}, "can be low, medium, high or best"),
        ({"use_existing": True}, "no disk by that name"),
    ],
)
async def test_a_volume_that_cannot_be_is_refused(driver, options, cause):
    with pytest.raises(Rejected, match=cause):
        await placed(driver, **options)
