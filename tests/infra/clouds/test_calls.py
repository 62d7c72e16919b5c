"""What holds of both providers' calls, with faults put into the doubles. No machine is real."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from skybus_provisioner.providers.protocol import ProviderError, Rejected, Throttled, Unfinished
from tests.infra.clouds.calling import INSTALLATION, finished
from tests.waiting import eventually

CREATE = {"aws": "RunInstances", "gcp": "instances.insert"}
LIST = {"aws": "DescribeInstances", "gcp": "instances.list"}
THROTTLE = {"aws": ("RequestLimitExceeded",), "gcp": (403, "rateLimitExceeded")}
DROP = {"aws": (None,), "gcp": (None, None)}


@pytest.fixture(scope="module")
def accounts(without_hosts):
    return without_hosts


async def test_a_create_whose_answer_is_lost_makes_one_machine(cloud, driver):
    cloud.double.fail(CREATE[cloud.name], *DROP[cloud.name], after=True)
    [request] = await driver.launch()
    assert len(cloud.created()) == 2
    driver.rebuild()
    again = await driver.provider.launch(request)
    assert list(cloud.machines()) == [again.id]


async def test_a_throttle_after_a_lost_answer_does_not_claim_that_nothing_was_made(cloud, driver):
    cloud.double.fail(CREATE[cloud.name], *DROP[cloud.name], after=True)
    cloud.double.fail(CREATE[cloud.name], *THROTTLE[cloud.name], times=2)
    [request] = await driver.requests()
    with pytest.raises(ProviderError) as error:
        await driver.provider.launch(request)
    assert not isinstance(error.value, Throttled | Rejected)
    assert await driver.provider.find(request)


async def test_a_listing_that_fails_after_a_create_is_no_refusal(cloud, driver):
    [request] = await driver.requests()
    denied = {"aws": "ec2:DescribeInstances", "gcp": "compute.instances.list"}[cloud.name]
    cloud.double.allowed.remove(denied)
    [outcome] = await asyncio.gather(driver.provider.launch(request), return_exceptions=True)
    assert not isinstance(outcome, Throttled | Rejected)
    assert len(cloud.machines()) == 1
    with pytest.raises(ProviderError):
        await driver.provider.find(request)
    cloud.double.allowed.add(denied)


async def test_a_throttle_is_typed_and_makes_nothing(cloud, driver):
    cloud.double.fail(CREATE[cloud.name], *THROTTLE[cloud.name], times=3)
    [request] = await driver.requests()
    with pytest.raises(Throttled):
        await driver.provider.launch(request)
    assert not cloud.machines()


async def test_a_thousand_lookups_take_a_few_calls(cloud, driver):
    cloud.double.rate_limited = True
    [real] = await driver.launch()
    others = await driver.requests(999)
    cloud.double.calls.clear()
    found = await asyncio.gather(*map(driver.provider.find, [*others, real]))
    assert [bool(each) for each in found] == [False] * 999 + [True]
    assert len(driver.calls(LIST[cloud.name])) <= {"aws": 6, "gcp": 21}[cloud.name]
    driver.forget(others)


async def test_listings_are_read_to_their_last_page(cloud, driver):
    requests = await driver.launch(3, machine={"zone": None})
    cloud.double.page_size = 1
    listed = await driver.provider.list_owned(INSTALLATION)
    assert {each.node.key for each in listed} == {request.key for request in requests}
    assert len({each.node.zone for each in listed}) == 1
    assert all(await asyncio.gather(*map(driver.provider.find, requests)))


async def test_the_event_loop_runs_while_the_cloud_is_silent(cloud, driver):
    [request] = await driver.launch()
    is_held, may_answer = threading.Event(), threading.Event()

    def hold():
        with cloud.double.lock:
            is_held.set()
            may_answer.wait(60)

    holding = asyncio.create_task(asyncio.to_thread(hold))
    await eventually(is_held.is_set)
    finding = asyncio.create_task(driver.provider.find(request))
    assert not (await asyncio.wait([finding], timeout=0.3))[0]
    may_answer.set()
    assert (await finding).running
    await holding


async def test_what_is_shared_goes_with_the_last_cluster(cloud, driver):
    if cloud.name == "aws":
        cloud.double.remove_default_vpc("us-east-1")
        cloud.allow("A region with no default VPC")
    else:
        cloud.double.remove_default_network()
        cloud.allow("A project with no `default` network")
    first, second = await asyncio.gather(driver.launch(), driver.launch(2))
    await driver.provider.stop(second[0])
    await driver.remove([*first, second[1]])
    assert list(cloud.machines().values()) == ["stopped"]
    assert (await driver.provider.start(second[0])).running
    await driver.remove(second)
    assert not cloud.double.leftovers()


async def test_a_clone_waits_for_its_image_and_may_go_to_another_region(cloud, driver):
    cloud.allow("`--clone-disk-from`", *["Your own images"] * (cloud.name == "gcp"))
    [source] = await driver.launch(disk_size=300)
    [early] = await driver.requests(clone_of=source)
    with pytest.raises(Rejected, match="no longer stopped"):
        await driver.provider.launch(early)
    await driver.provider.stop(source)
    far = {"aws": ("us-west-2", "us-west-2a"), "gcp": ("europe-west4", "europe-west4-a")}
    machine = dict(zip(("region", "zone"), far[cloud.name], strict=True))
    [small] = await driver.requests(clone_of=source, disk_size=100)
    with pytest.raises(Rejected, match="disk_size is 100 GB, and the image needs 300"):
        await finished(lambda: driver.provider.launch(small))
    await driver.launch(machine=machine, clone_of=source)
    assert sorted(cloud.machines().values()) == ["running", "stopped"]


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"labels": {"skybus-key": "x"}}, "as only our own may"),
        ({"labels": {"aws:team": "x"}}, "label 'aws:team'"),
        ({"image_id": "skypilot:k80-ubuntu-2004"}, "is not known: map it under"),
        ({"image_id": "No Such; Image"}, "image 'No Such; Image'"),
        ({"disk_size": 5}, "disk_size is 5 GB"),
    ],
)
async def test_a_bad_setting_is_refused_before_anything_is_made(cloud, driver, resources, words):
    with pytest.raises(Rejected, match=words):
        await driver.launch(**resources)
    assert not cloud.double.leftovers()


async def test_with_no_credentials_nothing_is_contacted(cloud, driver):
    driver.rebuild({})
    await driver.provider.survey([None], is_named=True, afresh=True)
    status = await driver.provider.audit([None])
    assert (status.enabled, status.lacks, cloud.double.calls) == (False, "credentials", [])


async def test_check_names_what_is_lacking(cloud, driver):
    region = cloud.machine.region
    if cloud.name == "gcp":
        cloud.double.quotas[region, "NVIDIA_L4_GPUS"] = 4
    status = await driver.provider.audit([region])
    assert (status.enabled, status.lacks) == (True, None)
    assert f"GPU quota in {region}" in status.detail
    assert [(part.region, part.works) for part in status.parts] == [(region, True)]

    codes = "L-DB2E81BA", "L-3819A6DF", "L-417A185B", "L-7212CCBC"
    metrics = codes if cloud.name == "aws" else ["NVIDIA_L4_GPUS"]
    cloud.double.quotas |= {(region, metric): 0 for metric in metrics}
    status = await driver.provider.audit([region])
    assert (status.enabled, status.lacks) == (True, "quota")

    denied = {"aws": "ec2:CreateSecurityGroup", "gcp": "compute.instances.delete"}[cloud.name]
    cloud.double.allowed.remove(denied)
    status = await driver.provider.audit([None])
    assert (status.enabled, status.lacks) == (False, "permissions")
    assert denied in status.detail

    if cloud.name == "aws":
        cloud.double.keys.clear()
    else:
        cloud.double.revoked = True
    status = await driver.provider.audit([None])
    assert (status.enabled, status.lacks) == (False, "credentials")
    assert status.zones, "so that a managed job waits for a new sign-in"


async def test_a_cloud_that_does_not_answer_stays_enabled_and_is_tried_again(cloud, driver):
    first = {"aws": "GetCallerIdentity", "gcp": "regions.list"}[cloud.name]
    cloud.double.fail(first, *DROP[cloud.name], times=6)
    await driver.provider.survey([None], is_named=True, afresh=False)
    status = await driver.provider.check()
    assert (status.enabled, "did not answer" in status.detail) == (True, True)
    with pytest.raises(Throttled) as error:
        await driver.requests()
    assert not isinstance(error.value, Unfinished)
    await driver.launch()


@pytest.mark.parametrize("is_preempted", [False, True])
async def test_a_machine_that_is_gone_tells_when_it_ended(cloud, driver, is_preempted):
    [request] = await driver.launch(machine={"use_spot": True})
    [machine] = cloud.machines()
    assert await driver.provider.ending(request) is None
    before = datetime.now(UTC).replace(microsecond=0)
    if is_preempted:
        cloud.double.preempt(machine)
    else:
        await driver.provider.terminate(request)

    async def is_gone():
        return await driver.provider.find(request) is None

    await eventually(is_gone)
    after = datetime.now(UTC)
    ending = await driver.provider.ending(request)
    assert (ending.id, before <= ending.ended_at <= after) == (machine, True)
