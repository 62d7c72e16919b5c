"""What is special to RunPod's calls, against its fake. No pod is real."""

import asyncio

import pytest
from pydantic import ValidationError

from skybus_provisioner.providers.protocol import NoCapacity, ProviderError, Rejected, Unfinished
from skybus_provisioner.providers.runpod import credentials, offers
from skybus_provisioner.providers.runpod.settings import RunPodSettings
from skybus_provisioner.providers.vm.provider import NotSignedIn
from skybus_shared.link.images import Login
from tests.infra.clouds.calling import INSTALLATION
from tests.infra.clouds.gpu.double import BROKEN, LOST
from tests.infra.clouds.gpu.runpod.double import LOGIN, REGISTRY, SOLD_OUT
from tests.infra.clouds.gpu.runpod.pod import Pod
from tests.infra.clouds.gpu.runpod.shapes import problem
from tests.waiting import eventually

A4000, H200 = "NVIDIA RTX A4000", "NVIDIA H200"
PRIVATE = {"machine": {"image": "team/model:1"}, "login": Login(REGISTRY, *LOGIN)}
SAVED = b'[default]\napi_key = "saved"\n[lab]\napi_key = "of-lab"\n'
GIVEN = {"RUNPOD_API_KEY": ' "given"\n'}


def key_in(home, content, variables=(), profile=None):
    (home / ".runpod").mkdir()
    (home / credentials.FILE).write_bytes(content)
    return credentials.find({"HOME": str(home), **dict(variables)}, profile)


KEYS = {
    "as the SDK saves it": (SAVED, {}, None, "saved"),
    "as runpodctl saves it": (b"apikey = 'ctl'\napiurl = 'x'\n", {}, None, "ctl"),
    "runpodctl's first run": (b"apiKey = ''\n", {}, None, None),
    "from Notepad": (b"\xef\xbb\xbf" + SAVED.replace(b"\n", b"\r\n"), {}, None, "saved"),
    "from PowerShell": (SAVED.decode().encode("utf-16"), {}, None, "saved"),
    "the variable comes first": (b"not toml", GIVEN, None, "given"),
    "an empty variable": (SAVED, {"RUNPOD_API_KEY": ""}, None, "saved"),
    "inside a pod": (SAVED, GIVEN | {"RUNPOD_POD_ID": "p"}, None, "saved"),
    "inside a pod, with no file": (b"", GIVEN | {"RUNPOD_POD_ID": "p"}, None, "given"),
    "a profile": (SAVED, GIVEN, "lab", "of-lab"),
}


@pytest.mark.parametrize(("content", "variables", "profile", "key"), KEYS.values(), ids=list(KEYS))
def test_the_key_is_found(tmp_path, content, variables, profile, key):
    assert key_in(tmp_path, content, variables, profile) == key


@pytest.mark.parametrize(
    ("content", "profile", "cause"),
    [
        (b"[default]\napi_key = hush\n", None, "is not valid TOML"),
        (b"[default]\napi_key = 'hush hush'\n", None, "is not one word"),
        (b"[default]\napi_key = ['hush']\n", None, "is not one word"),
        (b"apiKey = 'hush'\n", "lab", r"no api_key under \[lab\]"),
    ],
)
def test_a_broken_file_is_named_and_not_quoted(tmp_path, content, profile, cause):
    with pytest.raises(NotSignedIn, match=cause) as error:
        key_in(tmp_path, content, profile=profile)
    assert str(tmp_path / credentials.FILE) in str(error.value)
    assert "hush" not in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "setting", [{"allowed_cidrs": "10.0.0.0/8"}, {"ssh_user": "me"}, {"min_cuda_version": "12"}]
)
def test_a_setting_that_cannot_be_kept_is_refused(setting):
    with pytest.raises(ValidationError, match=next(iter(setting))):
        RunPodSettings(**setting)


async def test_check_tells_a_narrow_key_from_a_wrong_one(cloud, driver):
    cloud.denied = {"get_account"}
    assert (await driver.provider.audit([None])).detail == "signed in"
    await driver.launch()
    cloud.denied = {"list_pods"}
    status = await driver.provider.audit([None])
    cloud.denied = set()
    assert (status.enabled, status.lacks) == (False, "permissions")


NAMES = {
    "AMD Instinct MI300X OAM": "MI300X",
    "NVIDIA A100 80GB PCIe": "A100-80GB",
    "NVIDIA A100-SXM4-80GB": "A100-80GB-SXM",
    "NVIDIA GeForce RTX 3090": "RTX3090",
    "NVIDIA GeForce RTX 3090 Ti": "RTX3090-Ti",
    "NVIDIA H100 80GB HBM3": "H100-SXM",
    "NVIDIA H100 NVL": "H100-NVL",
    "NVIDIA H100 PCIe": "H100",
    "NVIDIA L40S": "L40S",
    "NVIDIA RTX 4000 Ada Generation": "RTX4000-Ada",
    "NVIDIA RTX A6000": "RTXA6000",
    "NVIDIA RTX PRO 4500 Blackwell": "RTXPRO4500",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTXPRO6000",
    "NVIDIA RTX PRO 6000 Blackwell Workstation Edition": "RTXPRO6000-Workstation",
}
COUNTRIES = {"US-KS-2": "US", "CA-MTL-1": "CA", "EU-RO-1": "RO", "EUR-IS-2": "IS", "AP-JP-1": "JP"}


def test_gpus_and_places_have_skypilots_names():
    assert {gpu_id: offers.accelerator_of(gpu_id) for gpu_id in NAMES} == NAMES
    assert {center: offers.country_of(center) for center in COUNTRIES} == COUNTRIES


async def test_offers_give_each_data_centres_stock_for_each_count(cloud, driver):
    cloud.stock = {(A4000, "US-KS-2"): 1, (A4000, "US-TX-3"): 0, (H200, "EU-RO-1"): 4}
    status = await driver.provider.audit([None])
    found = {(each.instance_type, each.sold_out): each for each in status.offers}
    assert found["1x_RTXA4000_SECURE", False].zones == {"RO": ["EU-RO-1"], "US": ["US-KS-2"]}
    assert found["2x_RTXA4000_SECURE", False].zones == {"RO": ["EU-RO-1"]}
    assert found["2x_RTXA4000_SECURE", True].zones == {"US": ["US-KS-2", "US-TX-3"]}
    assert not [name for name, _ in found if "3070" in name or name == "8x_RTXA4000_SECURE"]
    assert ("8x_H200-SXM_SECURE", False) not in found
    large = found["8x_H200-SXM_SECURE", True]
    assert (large.hourly_price, large.cpus, large.memory, large.gpu_memory) == (28, 192, 2008, 141)


async def test_settings_narrow_the_offers_and_the_launch(cloud, driver):
    driver.rebuild(regions="RO", min_cuda_version="13.0")
    status = await driver.provider.audit([None])
    assert list(status.zones) == ["RO"]
    assert {(*each.regions, each.sold_out) for each in status.offers} == {("RO", True)}
    with pytest.raises(NoCapacity):
        await driver.launch()


async def test_a_pod_is_asked_for_as_it_was_planned(cloud, driver):
    machine = {"instance_type": "2x_RTXA4000_SECURE", "accelerators": {"RTXA4000": 2}}
    machine |= {"zone": None, "cpus": 12, "memory": 61}
    driver.rebuild(images={"gpu": "docker:team/usual"})
    [request] = await driver.launch(machine=machine, disk_size=48, ports="80-81")
    [(_, body)] = driver.calls("create_pod")
    assert body["gpu"] == {"id": A4000, "count": 2, "minVcpuCountPerGpu": 6, "minRamPerGpu": 30}
    assert (body["image"], body["disk"]) == ("team/usual", 48)
    assert body["dataCenterIds"] == ["US-KS-2", "US-TX-3"]
    assert body["ports"] == ["10022/tcp", "80/tcp", "81/tcp"]
    assert cloud.secret not in str(body)
    found = await driver.provider.find(request)
    assert (found.gpus, found.engines, found.own_python) == (["0", "1"], [], False)
    assert found.address is None


REFUSALS = {
    "sold out": (problem(400, SOLD_OUT), "capacity", "zone"),
    "an unknown rule": (problem(400, "disk too large"), "rejection", "zone"),
    "no credit": (problem(402, "Your account balance is too low"), "rejection", "cloud"),
    "a closed pool": (problem(403, "access denied"), "rejection", "machine_type"),
    "invalid": (problem(422, "Failed.", errors=["gpu: is odd"]), "rejection", "cloud"),
}


@pytest.mark.parametrize(("answer", "kind", "scope"), REFUSALS.values(), ids=list(REFUSALS))
async def test_a_refused_pod_is_typed_and_leaves_no_login(cloud, driver, answer, kind, scope):
    cloud.fail("create_pod", answer)
    with pytest.raises(Rejected) as error:
        await driver.launch(**PRIVATE)
    assert (error.value.kind, error.value.scope) == (kind, scope)
    assert kind == "capacity" or answer.body["detail"] in str(error.value)
    assert (len(driver.calls("create_registry")), cloud.leftovers()) == (1, [])


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"count": 2}, "no more nodes than 1"),
        ({"ports": "1-200"}, "can open 99 ports"),
        ({"machine": {"instance_type": "1x_T4_SECURE"}}, "does not sell 1x_T4_SECURE"),
        ({"machine": {"zone": "US-XX-9"}}, "no data centre named US-XX-9"),
    ],
)
async def test_what_no_pod_can_be_is_refused_before_any_create(driver, asked, cause):
    with pytest.raises(Rejected, match=cause):
        await driver.launch(**asked)
    assert not driver.calls("create_pod")


async def test_a_task_that_mounts_a_bucket_is_refused(driver):
    [request] = await driver.requests()
    with pytest.raises(Rejected, match="mode: COPY"):
        await driver.provider.choose_sites(
            [request.model_copy(update={"mounts_buckets": True})], []
        )


async def settled(cloud, driver, request):
    async def look():
        found = await driver.provider.find(request)
        return cloud.pods[found.id].status not in ("PROVISIONING", "STARTING") and found

    return await eventually(look)


async def test_a_pod_that_has_failed_is_to_be_discarded(cloud, driver):
    [request] = await driver.launch(machine={"image": f"{REGISTRY}/team/model:1"})
    failed = await settled(cloud, driver, request)
    assert failed.fault.discard
    assert await driver.provider.find(request) == failed


async def test_a_login_lasts_as_long_as_its_pod(cloud, driver):
    [request] = await driver.launch(**PRIVATE)
    assert (await settled(cloud, driver, request)).fault is None
    [listed] = await driver.provider.list_owned(INSTALLATION)
    with pytest.raises(Unfinished, match="registry login"):
        await driver.provider.terminate(listed.node)
    await driver.remove([listed.node])
    assert not cloud.leftovers()


@pytest.mark.parametrize(
    ("image", "server", "is_sent"),
    [
        ("team/model", "docker.io", True),
        ("index.docker.io/team/model", "docker.io", True),
        ("ghcr.io/team/model", "ghcr.io/team", True),
        ("quay.io/team/model", "ghcr.io", False),
        (None, "docker.io", False),
    ],
)
async def test_a_password_goes_only_to_its_own_registry(cloud, driver, image, server, is_sent):
    await driver.launch(machine={"image": image}, login=Login(server, *LOGIN))
    assert len(cloud.registries) == is_sent


@pytest.mark.parametrize(
    "faults",
    [[("create_registry", LOST, 1)], [("create_pod", problem(400, SOLD_OUT), 1)]],
    ids=["its answer is lost", "its delete fails"],
)
async def test_a_login_that_may_be_left_is_no_refusal(cloud, driver, faults):
    for fault in *faults, ("delete_registry", problem(403, "access denied"), 1):
        cloud.fail(*fault)
    with pytest.raises(ProviderError) as error:
        await driver.launch(**PRIVATE)
    assert (type(error.value), len(cloud.registries)) == (ProviderError, 1)
    cloud.heal()
    await driver.remove_all()
    assert not cloud.leftovers()


async def test_a_complaint_does_not_quote_the_password(driver):
    with pytest.raises(Rejected, match="at most 16384") as error:
        await driver.launch(**PRIVATE | {"login": Login(REGISTRY, "me", "hush" * 5000)})
    assert "hush" not in str(error.value)


async def test_a_key_that_may_not_see_logins_can_take_a_public_image_down(cloud, driver):
    cloud.denied = {"list_registries"}
    await driver.remove(await driver.launch(machine={"image": "ubuntu"}))
    assert not cloud.leftovers()


async def test_a_pod_that_failed_or_was_stopped_has_a_fault_and_is_still_removed(cloud, driver):
    [failed] = await driver.launch(machine={"image": f"{REGISTRY}/model"})
    [stopped] = await driver.launch()
    fault = (await settled(cloud, driver, failed)).fault
    assert "image" in fault.reason
    assert fault.discard, "it may be billed, and nobody would look again"
    assert not driver.calls(cloud.delete), "a lookup only reads"
    cloud.pods[(await driver.provider.find(stopped)).id].stop()
    found = await driver.provider.find(stopped)
    assert (found.running, "wipes" in found.fault.reason) == (False, True)
    await driver.remove_all()
    assert not cloud.leftovers()


async def test_a_renamed_pod_is_still_ours_and_a_later_copy_is_not(cloud, driver):
    [request] = await driver.launch()
    [pod] = cloud.pods.values()
    copy = cloud.copy(pod.id, marked=True)
    pod.asked = pod.asked.model_copy(update={"name": "my training run"})
    assert [each.instance.id for each in await driver.provider.list_owned(INSTALLATION)] == [pod.id]
    await driver.remove([request])
    assert cloud.machines() == {copy: "running"}


async def test_pods_that_are_starting_cost_one_listing_between_them(cloud, driver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Pod, "step", lambda pod: None)
        requests = [each for _ in range(3) for each in await driver.launch(ports=80)]
        cloud.calls.clear()
        await asyncio.gather(*map(driver.provider.endpoints, requests))
    assert [operation for operation, _ in cloud.calls] == [cloud.listing]


async def test_a_listing_that_is_too_large_is_read_in_smaller_pages(cloud, driver):
    await driver.launch()
    [ours] = cloud.machines()
    for _ in range(4):
        cloud.copy(ours, marked=False)
    cloud.largest_reply = 3
    assert [each.instance.id for each in await driver.provider.list_owned(INSTALLATION)] == [ours]


async def test_a_deletion_between_two_pages_hides_no_pod(cloud, driver, monkeypatch):
    [request] = await driver.launch()
    [ours] = cloud.machines()
    newer, usual = cloud.copy(ours, marked=False), cloud.fault_for
    cloud.page_size = 1

    def deleting(operation, query):
        if "cursor" in query:
            cloud.pods.pop(newer, None)
        return usual(operation, query)

    with monkeypatch.context() as patch:
        patch.setattr(cloud, "fault_for", deleting)
        found = await driver.provider.find(request)
    assert (found.id, newer in cloud.pods) == (ours, False)


async def test_a_create_that_fails_on_the_way_is_not_sent_again(cloud, driver):
    cloud.fail("create_pod", BROKEN)
    with pytest.raises(ProviderError) as error:
        await driver.launch()
    assert (type(error.value), len(driver.calls("create_pod"))) == (ProviderError, 1)
