"""What is special to Vast.ai's calls, against its fake. No machine is real."""

import asyncio
import json
import math
import time

import pytest

from skybus_provisioner.providers.protocol import (
    NoCapacity,
    ProviderError,
    QuotaExceeded,
    Rejected,
    Throttled,
)
from skybus_shared.link.images import Login
from tests.infra.clouds.calling import INSTALLATION
from tests.infra.clouds.gpu.double import THROTTLED, Answer
from tests.infra.clouds.gpu.vast import market
from tests.infra.clouds.gpu.vast.double import KEY, refusal
from tests.waiting import eventually

SPOT = {"use_spot": True, "hourly_price": 0.2}


async def running(cloud, driver, **options):
    cloud.lag = 0
    [request] = await driver.launch(**options)
    return request, list(cloud.rentals.values())[-1]


async def offers_of(driver):
    await driver.provider.survey([None], is_named=True, afresh=False)
    return (await driver.provider.check()).offers


WORSE = [
    {"dph_base": 0.4001},
    {"storage_cost": 0.21},
    {"gpu_name": "RTX 3090"},
    {"num_gpus": 2},
    {"gpu_ram": 16_376},
    {"cpu_cores_effective": 7.9},
    {"cpu_ram": 32_767},
    {"disk_space": 255.9},
    {"geolocation": "Texas, US"},
    {"rented": True},
    {"cpu_ram": None},
]


async def test_nothing_dearer_or_smaller_is_rented_whatever_the_search_answers(cloud, driver):
    agreed = {"disk_hourly_price": round(0.2 * 256 / 720, 6)}
    cloud.ignored_filters = set(market.FILTERS)
    cloud.stock(*WORSE)
    with pytest.raises(NoCapacity, match=r"at \$0\.40 or less"):
        await driver.launch(machine=agreed)
    assert not driver.calls(cloud.create)
    *_, good = cloud.stock(*WORSE, {})
    _, rental = await running(cloud, driver, machine=agreed)
    assert (rental.offer, rental.body["price"], rental.body["disk"]) == (good, None, 256)


async def test_the_next_cheapest_is_rented_when_someone_else_was_quicker(cloud, driver):
    _, second, first = cloud.stock({}, {"dph_base": 0.35}, {"dph_base": 0.3})
    cloud.after_search = lambda: first.update(rentable=False)
    _, rental = await running(cloud, driver)
    assert (rental.offer, len(driver.calls(cloud.create))) == (second, 2)


async def test_a_discount_does_not_lower_what_may_be_rented(cloud, driver):
    _, rental = await running(cloud, driver, machine={"hourly_price": 0.3, "list_price": 0.4})
    assert rental.offer["dph_base"] == 0.4


async def test_a_price_that_rose_after_the_search_ends_the_try_before_it_is_billed(cloud, driver):
    [offer] = cloud.stock({})
    cloud.after_search, cloud.lag = lambda: offer.update(dph_base=0.9), math.inf
    [request] = await driver.launch()
    cloud.lag = 0
    fault = (await driver.provider.find(request)).fault
    assert (fault.kind, "from $0.4 to $0.9" in fault.reason) == ("capacity", True)


@pytest.mark.parametrize("where", ["section", "task"])
async def test_datacenter_only_passes_over_a_cheaper_host(cloud, driver, where):
    _, center = cloud.stock({"dph_base": 0.3}, {"hosting_type": 1})
    driver.rebuild(datacenter_only=where == "section")
    config = {"vast": {"datacenter_only": where == "task"}}
    assert (await running(cloud, driver, config=config))[1].offer == center


async def test_a_bid_is_the_least_that_wins_and_never_over_the_agreed_price(cloud, driver):
    cloud.ignored_filters = {"min_bid"}
    cloud.stock({"min_bid": 0.21}, {"min_bid": 0.123451})
    assert (await running(cloud, driver, machine=SPOT))[1].body["price"] == 0.1235
    with pytest.raises(NoCapacity):
        await driver.launch(machine=SPOT)


async def test_an_outbid_instance_is_to_be_discarded_and_looking_does_not_do_that(cloud, driver):
    request, rental = await running(cloud, driver, machine=SPOT)
    cloud.outbid(rental)
    [listed] = await driver.provider.list_owned(INSTALLATION)
    assert (listed.instance.fault.kind, rental.is_destroyed) == ("capacity", False)
    fault = (await driver.provider.find(request)).fault
    assert ("outbid" in fault.reason, fault.discard, rental.is_destroyed) == (True, True, False)
    cloud.fail(cloud.delete, refusal(400, "invalid_args", "not now"))
    with pytest.raises(ProviderError, match="not now"):
        await driver.provider.terminate(request)
    await driver.provider.terminate(request)
    assert await driver.provider.find(request) is None


async def test_a_bucket_mount_is_refused_before_anything_is_rented(driver):
    [request] = await driver.requests()
    with pytest.raises(Rejected, match="FUSE"):
        await driver.provider.choose_sites(
            [request.model_copy(update={"mounts_buckets": True})], []
        )


async def test_a_create_that_fails_and_yet_makes_an_instance_is_no_refusal(cloud, driver):
    [offer] = cloud.stock({"never_cancels": True})
    cloud.after_search = lambda: offer.update(min_bid=0.3)
    [request] = await driver.requests(machine=SPOT)
    made = await driver.provider.launch(request)
    assert (made.fault.kind, cloud.machines()) == ("capacity", {made.id: "stopped"})


async def test_one_that_its_host_stops_is_kept(cloud, driver):
    request, rental = await running(cloud, driver)
    cloud.outbid(rental)
    found = await driver.provider.find(request)
    assert (found.running, found.fault, rental.is_destroyed) == (False, None, False)


async def test_one_that_its_host_never_started_is_given_up(cloud, driver):
    cloud.lag = math.inf
    [request] = await driver.launch()
    [rental], cloud.lag = cloud.rentals.values(), 0
    assert "pulling" in (await driver.provider.find(request)).waiting
    rental.intended = "stopped"
    assert not (await driver.provider.find(request)).running
    with pytest.raises(NoCapacity, match="before it had started"):
        await driver.provider.start(request)


async def test_a_start_that_must_queue_is_called_off(cloud, driver):
    request, rental = await running(cloud, driver)
    await driver.provider.stop(request)
    rental.offer["rented"] = True
    with pytest.raises(NoCapacity, match="someone else"):
        await driver.provider.start(request)
    assert (rental.intended, rental.actual) == ("stopped", "exited")

    cloud.fail("manage_instance", None)
    cloud.fail("manage_instance", THROTTLED, 1000)
    with pytest.raises(ProviderError, match="not called off") as error:
        await driver.provider.start(request)
    assert not isinstance(error.value, Rejected | Throttled), "they say that nothing was done"
    assert (await driver.provider.find(request)).running, "so that it is stopped later"


async def test_a_relabelled_instance_is_still_ours_and_a_later_copy_is_not(cloud, driver):
    request, rental = await running(cloud, driver)
    copy = cloud.rentals[int(cloud.copy(rental.id, marked=True))]
    copy.offer, copy.start_date = dict(rental.offer), time.time() + 3600
    rental.label = "my training run"
    assert (await driver.provider.find(request)).id == str(rental.id)
    await driver.remove([request])
    assert cloud.machines() == {str(copy.id): "running"}


@pytest.mark.parametrize(
    "body",
    [
        {"success": False, "error": "deprecated_endpoint"},
        {"success": True},
        {"success": True, "instances": [], "next_token": "again"},
        {"success": True, "instances": [{"id": 1, "label": "OURS", "extra_env": None}]},
    ],
)
async def test_an_odd_listing_is_no_proof_that_an_instance_is_gone(cloud, driver, body):
    request, rental = await running(cloud, driver)
    body = json.loads(json.dumps(body).replace("OURS", rental.label))
    cloud.fail(cloud.listing, Answer(200, body), 1000)
    with pytest.raises(ProviderError):
        await driver.provider.find(request)


async def test_ports_are_published_at_the_launch_and_no_later(cloud, driver):
    cloud.stock({"direct_port_count": 2, "dph_base": 0.3}, {})
    request, rental = await running(cloud, driver, ports=["8000-8001"])
    await driver.provider.open_ports(request)
    address, published = rental.vm.public_address, rental.vm.published
    assert [(each.port, each.address) for each in await driver.provider.endpoints(request)] == [
        (str(port), f"{address}:{published[port]}") for port in (8000, 8001)
    ]
    assert rental.offer["direct_port_count"] > 2
    [more] = await driver.requests(ports=[8000, 9000])
    with pytest.raises(Rejected, match="9000 is not one"):
        await driver.provider.open_ports(request.model_copy(update={"resources": more.resources}))
    with pytest.raises(Rejected, match="63 ports"):
        await driver.requests(ports=["8000-8063"])


@pytest.mark.parametrize(
    ("server", "image", "sent"),
    [
        ("ghcr.io/team", "app:1", ("ghcr.io/team/app:1", "-u me -p t0ken ghcr.io")),
        ("docker.io", "me/app", ("docker.io/me/app", "-u me -p t0ken docker.io")),
        ("ghcr.io", "quay.io/open/app", ("quay.io/open/app", None)),
        ("ghcr.io", "cdn.ghcr.io/app", ("cdn.ghcr.io/app", None)),
        ("docker.io", None, ("vastai/base-image:@vastai-automatic-tag", None)),
    ],
)
async def test_a_login_goes_only_with_an_image_of_its_registry(cloud, driver, server, image, sent):
    login = Login(server, "me", "t0ken")
    _, rental = await running(cloud, driver, machine={"image": image}, login=login)
    assert (rental.body["image"], rental.body["image_login"]) == sent
    assert KEY not in json.dumps(rental.body)


async def test_a_password_is_in_no_error_and_cannot_add_options(cloud, driver):
    cloud.fail(cloud.create, refusal(400, "invalid_args", "bad login: -u me -p t0ken"))
    for password, cause in ("t0ken", "bad login"), ("t0ken --config x", "spaces"):
        with pytest.raises(Rejected, match=cause) as error:
            await driver.launch(machine={"image": "app"}, login=Login("ghcr.io", "me", password))
        assert "t0ken" not in str(error.value)
    assert len(driver.calls(cloud.create)) == 1


async def test_the_market_is_surveyed_once_however_often_it_is_asked_for(cloud, driver):
    for _ in range(3):
        driver.rebuild()
        assert len((await driver.provider.audit([None])).offers) == 1
    assert cloud.rows_left == 20_000 - 6


async def test_old_offers_stand_once_the_searches_are_used_up(cloud, driver, monkeypatch):
    before = await offers_of(driver)
    cloud.rows_left, cloud.calls, clock = 0, [], time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 3600)
    status = await driver.provider.audit([None])
    assert (status.enabled, status.offers, len(driver.calls("search_offers"))) == (True, before, 1)
    with pytest.raises(QuotaExceeded, match="00:00 UTC"):
        await driver.launch()


async def test_a_survey_that_fails_midway_does_not_pay_for_its_rows_again(cloud, driver):
    cloud.stock({"gpu_ram": 81_559}, {})
    cloud.fail("search_offers", None)
    cloud.fail("search_offers", refusal(400, "invalid_request", "Invalid json body"))
    assert not (await driver.provider.audit([None])).enabled
    assert len((await driver.provider.audit([None])).offers) == 2
    assert cloud.rows_left == 20_000 - 2


async def test_a_launch_that_finds_its_offer_gone_corrects_the_next_plan(cloud, driver):
    driver.rebuild(daily_search_rows=1000)
    other = {"gpu_name": "H100 SXM", "gpu_ram": 81_559, "dph_base": 2}
    cloud.stock(other, *[{}] * 5)
    assert [offer.hourly_price for offer in await offers_of(driver)] == [2, 0.4]
    cloud.stock({"dph_base": 0.5})
    with pytest.raises(NoCapacity):
        await driver.launch()

    async def is_corrected():
        return [offer.hourly_price for offer in await offers_of(driver)] == [2, 0.5]

    await eventually(is_corrected)


async def test_hosts_that_the_settings_rule_out_are_not_offered(cloud, driver):
    ruled_out = [
        {"reliability": 0.94},
        {"cuda_max_good": 12.2},
        {"duration": 86_400.0},
        {"storage_cost": 0.6},
        {"inet_down_cost": 0.03},
        {"inet_up_cost": 0.03},
        {"verification": "unverified"},
        {"disk_space": 100},
        {"geolocation": "Sweden, SE"},
        {"geolocation": None},
    ]
    cloud.stock(*({"dph_base": 0.1, **each} for each in ruled_out), {})
    driver.rebuild(regions=["*, NA"])
    status = await driver.provider.audit([None])
    assert [(each.regions, each.hourly_price) for each in status.offers] == [
        (["Oregon, US, NA"], 0.4)
    ]
    assert status.disk_price == status.offers[0].disk_price == 0.000278


async def test_launches_at_one_moment_each_get_their_own_offer(cloud, driver):
    await asyncio.gather(*(driver.launch() for _ in range(3)))
    assert len(driver.calls("show_user")) == 1, "it may be asked only once in two seconds"
    assert len({rental.offer["id"] for rental in cloud.rentals.values()}) == 3


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (".config/vastai/vast_api_key", f"\ufeff{KEY}\r\n".encode()),
        (".vast_api_key", f'"{KEY}"\r\n'.encode("utf-16")),
        ("xdg/vastai/vast_api_key", KEY.encode()),
    ],
)
async def test_the_key_is_read_from_each_usual_file(cloud, driver, tmp_path, file, content):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(content)
    driver.rebuild({"XDG_CONFIG_HOME": str(tmp_path / "xdg")})
    assert "signed in as me@example.com" in (await driver.provider.audit([None])).detail
    (tmp_path / file).write_text(f"api_key = {KEY}")
    status = await driver.provider.audit([None])
    assert (status.lacks, file in status.detail, KEY in status.detail) == (
        "credentials",
        True,
        False,
    )
