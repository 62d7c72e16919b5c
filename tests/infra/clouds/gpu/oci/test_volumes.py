"""OCI's block volumes, and a real host that has one."""

import asyncio
import shlex
from contextlib import suppress

import pytest

from skybus_provisioner.providers.protocol import (
    ProviderError,
    Rejected,
    Unfinished,
)
from tests.infra.clouds.calling import finished, made_volume, placed_volume
from tests.infra.clouds.gpu.double import BROKEN, LOST
from tests.infra.clouds.gpu.oci.resources import COMPARTMENT
from tests.waiting import eventually

REGION, ZONE = "us-ashburn-1", "US-ASHBURN-AD-2"


async def placed(driver, name="My.Data", zone=None, **terms):
    return await placed_volume(driver.provider, name, REGION, zone, **{"size": 10} | terms)


async def made(driver, **options):
    return await made_volume(driver.provider, await placed(driver, **options))


async def remove(driver, request):
    await finished(lambda: driver.provider.delete_volume(request))
    assert await driver.provider.find_volume(request) is None


async def test_a_lost_answer_makes_one_volume_and_its_restored_copy_is_left(cloud, driver):
    request = await placed(driver)
    cloud.fail("create_volume", LOST)
    for _ in range(2):
        await driver.provider.create_volume(request)
    [ours], found = cloud.live("volumes"), await driver.provider.find_volume(request)
    assert (found.id, found.size, found.is_ready) == (ours["id"], 50, True)
    kept = {name: ours[name] for name in ("availabilityDomain", "freeformTags", "sizeInGBs")}
    source = {"type": "volumeBackup", "id": "ocid1.volumebackup.oc1.iad.a"}
    copy = cloud.add_volume(REGION, is_theirs=True, sourceDetails=source, **kept)
    for _ in range(2):
        await remove(driver, request)
    assert cloud.live("volumes") == [copy]


async def test_one_that_is_moved_to_another_compartment_is_followed(cloud, driver):
    mount = await made(driver)
    adopted = await placed(driver, use_existing=True, size=None)
    [volume] = cloud.live("volumes")
    volume["compartmentId"] = COMPARTMENT
    for request in mount.volume, adopted:
        assert (await driver.provider.find_volume(request)).id == volume["id"]
    cloud.fail("search_resources", BROKEN, 3)
    with pytest.raises(ProviderError):
        await driver.provider.find_volume(mount.volume)
    await remove(driver, mount.volume)
    assert not cloud.live("volumes")


async def test_a_machine_goes_to_its_volumes_zone_and_holds_it_until_it_is_gone(cloud, driver):
    mount = await made(driver, zone=ZONE)
    await driver.launch(volumes=[mount], machine={"zone": None})
    assert cloud.live("instances")[0]["availabilityDomain"] == f"Uocm:{ZONE}"
    [second] = await driver.requests(volumes=[mount])
    for call in driver.provider.launch(second), driver.provider.delete_volume(mount.volume):
        with pytest.raises(Unfinished, match="to let go of"):
            await call
    with pytest.raises(Rejected, match="bare metal"):
        await driver.launch(volumes=[mount], machine={"instance_type": "BM.GPU.H100.8"})
    await driver.remove_all()
    assert await driver.provider.find_volume(mount.volume)
    await remove(driver, mount.volume)


async def test_one_is_adopted_by_its_name_in_whichever_zone_it_is(cloud, driver):
    fields = {"displayName": "sets", "availabilityDomain": f"Uocm:{ZONE}", "sizeInGBs": 70}
    theirs = cloud.add_volume(REGION, is_theirs=True, **fields)
    adopted = await placed(driver, "sets", use_existing=True, size=None)
    found = await driver.provider.find_volume(adopted)
    assert (adopted.zone, found.id, found.size) == (ZONE, theirs["id"], 70)
    cloud.add_volume(REGION, is_theirs=True, **fields)
    for name, words in ("sets", "has 2 block volumes"), ("absent", "has no block volumes"):
        with pytest.raises(Rejected, match=words):
            await placed(driver, name, use_existing=True)
    cloud.denied.add("volumes")
    with pytest.raises(Rejected, match="policy"):
        await driver.provider.find_volume(adopted)


class TestOnAHost:
    @pytest.fixture
    def doubles(self, hosted):
        return hosted

    async def test_it_has_its_volume_and_deletes_itself_once_a_policy_allows(self, cloud, driver):
        mount = await made(driver)
        [node] = await driver.launch(volumes=[mount])
        [instance], found = cloud.live("instances"), await driver.provider.find(node)
        [device] = driver.provider.attachment(mount, 0).devices
        delete = shlex.join(found.delete_command)

        def run(line):
            return asyncio.to_thread(instance.vm.run, line)

        assert await run(f"stat -c %F {device}") == "block special file\n"
        cloud.principals_allowed = False
        assert await run(f"{delete} 2>/dev/null; echo $?; ls /dev/shm") == "22\n"
        cloud.principals_allowed = True
        with suppress(AssertionError):  # Its shell ends with it.
            await run(delete)
        await eventually(lambda: instance.state == "TERMINATING")
        await driver.remove([node])
        await remove(driver, mount.volume)
