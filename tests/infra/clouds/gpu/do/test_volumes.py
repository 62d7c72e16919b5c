"""Block storage. One test has a real host, and a loop device for the volume."""

import pytest

from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.protocol import ProviderError, Rejected, Unfinished
from skybus_provisioner.providers.volumes import NodeVolume
from skybus_shared.contracts.base import new_id
from tests.infra.clouds.calling import made_volume, placed_volume
from tests.infra.clouds.gpu.double import LOST, Answer


@pytest.fixture
def doubles(request):
    return request.getfixturevalue("hosted" if "its_data" in request.node.name else "hostless")


async def placed(provider, name="My.Data", region="tor1", zone=None, **terms):
    return await placed_volume(provider, name, region, zone, **{"size": 10} | terms)


async def made(provider):
    return await made_volume(provider, await placed(provider))


def test_a_volume_keeps_its_data_from_one_droplet_to_the_next(cloud, tmp_path):
    cloud.slowness = 0
    bench = Bench(cloud.builder(tmp_path), cloud.machine)
    mount = bench.call(made)
    [device] = bench.build().attachment(mount, 0).devices
    for word, seen in ("one", b"one\n"), ("two", b"one\ntwo\n"):
        request = bench.request().model_copy(update={"volumes": [mount]})
        bench.call(lambda provider, request=request: provider.launch(request))
        bench.wait_for_boot(request)
        line = f"mount {device} /mnt && echo {word} >>/mnt/f && cat /mnt/f && umount /mnt"
        assert bench.shell(request, f"sudo sh -c '{line}'") == seen
        bench.remove_all()
    bench.call(lambda provider: provider.delete_volume(mount.volume))


async def test_a_create_whose_answer_is_lost_makes_one_volume(cloud, driver):
    provider = driver.provider
    request = await placed(provider)
    cloud.fail("create_volume", LOST)
    with pytest.raises(ProviderError, match="did not answer"):
        await provider.create_volume(request)
    cloud.fail("list_volumes", Answer(200, {"volumes": [], "meta": {"total": 0}}))
    await provider.create_volume(request)
    assert (len(driver.calls("create_volume")), len(cloud.volumes)) == (2, 1)
    assert (await provider.find_volume(request)).size == 10
    cloud.other_account = True
    with pytest.raises(ProviderError, match="not of the team"):
        await provider.find_volume(request)
    cloud.other_account = False
    for _ in range(2):
        await provider.delete_volume(request)
    assert await provider.find_volume(request) is None


async def test_a_droplet_holds_its_volume_until_it_is_gone(cloud, driver):
    provider, cloud.slowness = driver.provider, 0
    mount = await made(provider)
    await driver.launch(volumes=[mount, mount.model_copy(update={"path": "/again"})])
    [second] = await driver.requests(volumes=[mount])
    for waits in provider.delete_volume(mount.volume), provider.launch(second):
        with pytest.raises(Unfinished, match="to let go of"):
            await waits
    await driver.remove_all()
    await provider.delete_volume(mount.volume)
    with pytest.raises(Rejected, match=r"My\.Data no longer exists"):
        await provider.launch(second)
    assert len(driver.calls(cloud.create)) == 1


async def test_one_is_adopted_by_its_name_in_its_region(cloud, driver):
    theirs = cloud.add_volume(name="corpus", region="nyc1", size_gigabytes=500)
    with pytest.raises(Rejected, match="tor1 has no volume of that name"):
        await placed(driver.provider, "corpus", use_existing=True)
    request = await placed(driver.provider, "corpus", "nyc1", use_existing=True, size=None)
    found = await driver.provider.find_volume(request)
    assert (found.id, found.size) == (theirs["id"], 500)
    attachment = driver.provider.attachment(NodeVolume(path="/c", volume=request, found=found), 0)
    assert attachment.devices == ["/dev/disk/by-id/scsi-0DO_Volume_corpus"]
    cloud.remove_volume(theirs["id"])


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"region": None}, "needs a region"), ({"zone": "a"}, "no zones"), ({"size": 16_385}, "most")],
)
async def test_what_cannot_be_made_is_refused_before_any_call(cloud, driver, asked, cause):
    with pytest.raises(Rejected, match=cause):
        await placed(driver.provider, **asked)
    assert not cloud.calls


async def test_a_sixteenth_volume_is_refused(cloud, driver):
    mount = await made(driver.provider)
    volumes = [mount.volume.model_copy(update={"key": new_id()}) for _ in range(16)]
    with pytest.raises(Rejected, match="takes 15 volumes, not 16"):
        await driver.launch(volumes=[mount.model_copy(update={"volume": v}) for v in volumes])
    await driver.provider.delete_volume(mount.volume)
