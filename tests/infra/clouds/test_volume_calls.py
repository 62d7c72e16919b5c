"""EBS volumes and Compute Engine disks, with faults put into the doubles. No machine is real."""

import pytest

from skybus_provisioner.providers.protocol import Rejected, Unfinished
from tests.infra.clouds.calling import finished, made_volume, placed_volume

CREATE = {"aws": "CreateVolume", "gcp": "disks.insert"}
DROP = {"aws": (None,), "gcp": (None, None)}
ZONE = {"aws": "us-east-1b", "gcp": "us-central1-b"}


@pytest.fixture(scope="module")
def accounts(without_hosts):
    return without_hosts


async def placed(driver, name="My.Data", zone=None, **terms):
    driver.cloud.allow("Volumes")
    region = driver.cloud.machine.region
    return await placed_volume(driver.provider, name, region, zone, **{"size": 10} | terms)


async def made(driver, **options):
    return await made_volume(driver.provider, await placed(driver, **options))


async def test_a_create_whose_answer_is_lost_makes_one_volume(cloud, driver):
    request = await placed(driver, labels={"team": "a"})
    assert await driver.provider.find_volume(request) is None
    cloud.double.fail(CREATE[cloud.name], *DROP[cloud.name], after=True)
    await driver.provider.create_volume(request)
    driver.rebuild()
    await driver.provider.create_volume(request)
    assert len(driver.calls(CREATE[cloud.name])) == 3
    assert len(cloud.double.leftovers()) == 1
    found = await driver.provider.find_volume(request)
    assert (found.size, found.is_ready) == (10, True)
    for _ in range(2):
        await driver.provider.delete_volume(request)
    assert await driver.provider.find_volume(request) is None


async def test_a_machine_goes_to_its_volumes_zone_and_holds_it_until_it_is_gone(cloud, driver):
    mount = await made(driver, zone=ZONE[cloud.name])
    [node] = await driver.launch(volumes=[mount], machine={"zone": None})
    await driver.provider.launch(node)
    assert ZONE[cloud.name] in node.site
    with pytest.raises(Unfinished, match="to let go of"):
        await driver.provider.delete_volume(mount.volume)
    await driver.remove_all()
    assert await driver.provider.find_volume(mount.volume)
    await finished(lambda: driver.provider.delete_volume(mount.volume))


async def test_one_is_adopted_by_its_name_in_whichever_zone_it_is(cloud, driver):
    theirs = await made(driver, zone=ZONE[cloud.name], size=20)
    adopted = await placed(driver, theirs.found.id, use_existing=True, size=None)
    assert adopted.zone == ZONE[cloud.name]
    assert await driver.provider.find_volume(adopted) == theirs.found
    with pytest.raises(Rejected, match=r"no (EBS volume|disk)"):
        await placed(driver, "absent", use_existing=True)
    await driver.provider.delete_volume(theirs.volume)


async def test_a_missing_right_is_named_and_is_not_taken_for_a_missing_volume(cloud, driver):
    mount = await made(driver)
    denied = {"aws": "ec2:DescribeVolumes", "gcp": "compute.disks.get"}[cloud.name]
    cloud.double.allowed.remove(denied)
    with pytest.raises(Rejected, match=denied):
        await driver.provider.find_volume(mount.volume)
    cloud.double.allowed.add(denied)
    await driver.provider.delete_volume(mount.volume)


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
async def test_a_clone_of_a_machine_leaves_its_volumes_out(cloud, driver):
    cloud.allow("`--clone-disk-from`")
    mount = await made(driver)
    [node] = await driver.launch(volumes=[mount])
    await finished(lambda: driver.provider.stop(node))
    await driver.launch(clone_of=node)
    [(_, _, asked)] = driver.calls("CreateImage")
    assert asked["BlockDeviceMappings"] == [{"DeviceName": "/dev/xvdba", "NoDevice": ""}]
    await driver.remove_all()
    await driver.provider.delete_volume(mount.volume)
