"""Lambda's filesystems as volumes."""

import pytest

from skybus_provisioner.providers.protocol import (
    ProviderError,
    Rejected,
    Unfinished,
)
from skybus_provisioner.providers.remote.shell import ScriptFailed, Unreachable
from tests.infra.clouds.calling import made_volume, placed_volume
from tests.infra.clouds.gpu.double import LOST
from tests.waiting import eventually

from .wire import AddFilesystem


@pytest.fixture
def doubles(request):
    return request.getfixturevalue("hosted" if "no_link" in request.node.name else "hostless")


async def placed(driver, name="1_My.Data-" * 9, region="us-east-1", zone=None, **terms):
    return await placed_volume(driver.provider, name, region, zone, **terms)


async def made(driver):
    return await made_volume(driver.provider, await placed(driver))


async def test_a_create_whose_answer_is_lost_makes_one(cloud, driver):
    request = await placed(driver)
    cloud.fail("add_filesystem", LOST)
    with pytest.raises(ProviderError):
        await driver.provider.create_volume(request)
    await driver.provider.create_volume(request)
    assert list(cloud.ours.filesystems) == [(await driver.provider.find_volume(request)).id]
    cloud.fail("delete_filesystem", LOST)
    for _ in range(2):
        await driver.provider.delete_volume(request)
    assert await driver.provider.find_volume(request) is None


async def test_one_is_mounted_once_and_held_until_its_machine_is_gone(cloud, driver):
    mount = await made(driver)
    await driver.launch(volumes=[mount, mount.model_copy(update={"path": "/again"})])
    [(_, body)], folder = driver.calls(cloud.create), driver.provider.attachment(mount, 0).folder
    assert body["file_system_mounts"] == [{"file_system_id": mount.found.id, "mount_point": folder}]
    with pytest.raises(Unfinished, match="let go"):
        await driver.provider.delete_volume(mount.volume)
    await driver.remove_all()
    assert await driver.provider.find_volume(mount.volume)
    await driver.provider.delete_volume(mount.volume)


async def test_there_is_no_link_until_lambda_has_mounted_it(cloud, driver):
    async def has_booted():
        try:
            async with driver.provider.open_stream(node, lambda _: ["true"]):
                return True
        except Unreachable:
            return False

    cloud.mounts_filesystems, mount = False, await made(driver)
    [node] = await driver.launch(volumes=[mount])
    with pytest.raises(ScriptFailed, match="Lambda has not mounted /lambda/nfs/"):
        await eventually(has_booted)
    await driver.remove_all()
    await driver.provider.delete_volume(mount.volume)


async def test_one_is_adopted_by_its_name_and_no_namesake_takes_its_place(cloud, driver):
    theirs = cloud.ours.filesystems
    theirs["west"] = AddFilesystem(name="sets", region="us-west-1")
    adopted = await placed(driver, "sets", None, use_existing=True)
    found = await driver.provider.find_volume(adopted)
    assert (adopted.region, found.id) == ("us-west-1", "west")
    with pytest.raises(Rejected, match="no filesystem by that name in us-east-1"):
        await placed(driver, "sets", use_existing=True)
    theirs["east"] = AddFilesystem(name="sets", region="us-east-1")
    with pytest.raises(Rejected, match="several"):
        await placed(driver, "sets", None, use_existing=True)
    theirs["later"] = theirs.pop("west")
    assert await driver.provider.find_volume(adopted) is None
    theirs.clear()


@pytest.mark.parametrize(
    ("place", "cause"),
    [({"region": None}, "needs a region"), ({"region": "mars-1"}, "mars"), ({"zone": "a"}, "zone")],
)
async def test_a_place_that_cannot_be_is_refused(driver, place, cause):
    with pytest.raises(Rejected, match=cause):
        await placed(driver, **place)


async def test_another_key_can_delete_one_but_proves_none_gone(cloud, driver):
    mount, cloud.other_account = await made(driver), True
    driver.rebuild()
    with pytest.raises(ProviderError, match="another account's"):
        await driver.provider.find_volume(mount.volume)
    driver.rebuild({"LAMBDA_API_KEY": cloud.second_key})
    assert not (await driver.provider.find_volume(mount.volume)).is_listed
    await driver.provider.delete_volume(mount.volume)
    assert not cloud.leftovers()
