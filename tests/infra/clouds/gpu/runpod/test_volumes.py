"""RunPod's network volumes, against its fake."""

import pytest

from skybus_provisioner.providers.protocol import ProviderError, Rejected, Unfinished
from skybus_provisioner.providers.volumes import FoundVolume, NodeVolume
from tests.infra.clouds.calling import placed_volume
from tests.infra.clouds.gpu.double import LOST


async def placed(driver, name="data", region=None, zone="us-ks-2", size=10, **terms):
    return await placed_volume(driver.provider, name, region, zone, size=size, **terms)


async def test_one_is_made_once_and_deleted_when_runpod_allows(cloud, driver):
    provider, request = driver.provider, await placed(driver, "a-volume-with-a-long-name")
    assert (request.region, request.zone) == ("US", "US-KS-2")
    cloud.fail("create_volume", LOST)
    with pytest.raises(ProviderError):
        await provider.create_volume(request)
    await provider.create_volume(request)
    [ours] = cloud.volumes
    theirs = cloud.add_volume(request.name, request.zone)["id"]
    cloud.page_size = 1
    assert await provider.find_volume(request) == FoundVolume(id=ours, size=10)
    cloud.young_volumes = {ours}
    with pytest.raises(Unfinished, match="five minutes"):
        await provider.delete_volume(request)
    cloud.young_volumes = set()
    await provider.delete_volume(request)
    assert await provider.find_volume(request) is None
    assert cloud.volumes.pop(theirs)


async def test_another_account_is_no_proof_that_one_is_gone(cloud, driver):
    request = await placed(driver)
    cloud.other_account = True
    with pytest.raises(ProviderError, match="account"):
        await driver.provider.find_volume(request)


async def test_one_is_adopted_by_its_name_or_its_id(cloud, driver):
    near, far = cloud.add_volume("sets", "US-KS-2"), cloud.add_volume("sets", "EU-RO-1", 50)
    with pytest.raises(Rejected, match=f"several.*{near['id']}"):
        await placed(driver, "sets", zone=None, use_existing=True)
    by_name = await placed(driver, "sets", region="RO", zone=None, use_existing=True)
    by_id = await placed(driver, far["id"], zone=None, use_existing=True)
    far["name"] = "renamed"
    for request in by_name, by_id:
        assert request.zone == "EU-RO-1"
        assert await driver.provider.find_volume(request) == FoundVolume(id=far["id"], size=50)
    cloud.volumes.clear()


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"region": "US", "zone": None}, "needs a data centre"),
        ({"zone": "US-TX-3"}, "no standard network volumes"),
        ({"size": 9}, "10 to 4,096 GB"),
        ({"use_existing": True}, "no network volume with that name"),
    ],
)
async def test_one_that_cannot_be_is_refused(driver, asked, cause):
    with pytest.raises(Rejected, match=cause):
        await placed(driver, **asked)


async def test_a_pod_mounts_each_once_where_the_agent_looks_for_it(cloud, driver):
    request = await placed(driver)
    await driver.provider.create_volume(request)
    known = {"volume": request, "found": await driver.provider.find_volume(request)}
    mounts = [NodeVolume(path="/data", **known), NodeVolume(path="~/a", sub_path="a", **known)]
    with pytest.raises(Rejected, match="cannot keep /ro read-only"):
        await driver.launch(volumes=[NodeVolume(path="/ro", read_only=True, **known)])
    await driver.launch(volumes=mounts)
    [(_, body)] = driver.calls("create_pod")
    [folder] = {driver.provider.attachment(mount, 0).folder for mount in mounts}
    assert body["mounts"] == {"network": [{"volumeId": known["found"].id, "path": folder}]}
    await driver.remove_all()
    await driver.provider.delete_volume(request)
