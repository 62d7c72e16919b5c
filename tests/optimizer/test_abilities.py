"""Plans keep to what a provider says that it can do, and has in stock."""

import pytest

from skybus_optimizer import gpus, options, searching
from skybus_optimizer.market import Market
from skybus_optimizer.searching import Reach
from skybus_provisioner.providers.azure import AzureProvider
from skybus_provisioner.providers.oci import OciProvider
from skybus_provisioner.providers.oci.launching import VPUS
from skybus_provisioner.providers.runpod import RunPodProvider
from skybus_provisioner.providers.vast import VastProvider
from skybus_shared.contracts.buckets import BucketUse
from skybus_shared.contracts.placement import STOP, Abilities, Demand, Offer, ProviderStatus
from skybus_shared.contracts.prices import ListGpus
from skybus_shared.contracts.volumes import VolumeKind, VolumeTerms
from skybus_shared.runtime.price_config import Prices
from skybus_shared.spec import Resources
from tests.optimizer.markets import market_of, place, plan


def offer(name, price, gpu="H100", regions=("north",), **more):
    card = {"accelerator": gpu, "accelerator_count": 1} if gpu else {}
    return Offer(
        instance_type=name, cpus=8, memory=32, regions=regions, hourly_price=price, **card, **more
    )


def cloud(name, *offers, **abilities):
    return ProviderStatus(
        name=name, enabled=True, detail="", abilities=Abilities(**abilities), offers=offers
    )


def market(*providers, **rules):
    return Market(providers, {}, Prices(), **rules)


def search(sellers, reach=None, must_stop=False, **resources):
    demand = Demand(resources=[Resources(**resources)], must_stop=must_stop)
    found = searching.find(demand, sellers, reach or Reach())
    return found, dict(found.causes(sellers, skip=()))


def test_a_spot_price_is_of_no_use_where_spot_cannot_be_launched():
    cheap = cloud("cheap", offer("a", 2, spot_hourly_price=0.5))
    dear = cloud("dear", offer("b", 3, spot_hourly_price=1), spot=True)
    task = place(market(cheap, dear), "{accelerators: H100, use_spot: true}", clouds=None)
    assert (task.choice.cloud, task.choice.hourly_price) == ("dear", 1)
    assert [(each.place, each.why) for each in task.passed_over] == [
        ("cheap", "it has no spot machines")
    ]


def test_a_lists_spot_price_that_cannot_be_had_is_only_a_last_answer_to_a_comparison():
    lists = {"runpod": "a,H100,1,8,32,2,0.5,US,\n", "aws": "b,H100,1,8,32,3,1,us-east-1,\n"}
    spot = "{accelerators: H100, use_spot: true}"
    assert place(market_of(**lists), spot).choice.cloud == "aws"
    assert place(market_of(**lists), spot, clouds=None).choice.cloud == "aws"
    choice = place(market_of(**lists), spot, clouds=["runpod"]).choice
    assert (choice.launchable, "has no spot machines" in choice.notes[0]) == (False, True)
    assert not place(market_of([cloud("runpod")], **lists), spot, clouds=["runpod"]).choice


def test_a_type_that_is_billed_while_stopped_is_not_given_to_a_task_that_must_stop():
    offers = offer("bm.one", 2), offer("vm.one", 3), offer("bm.two", 5, "B200")
    sellers = market(cloud("acme", *offers, stops=True, stops_except=["BM.*"]))
    [usual] = search(sellers, accelerators="H100")[0].options
    [stopping] = search(sellers, accelerators="H100", must_stop=True)[0].options
    assert [
        (each.shape.instance_type, STOP in each.machine().features) for each in (usual, stopping)
    ] == [
        ("bm.one", False),
        ("vm.one", True),
    ]
    assert (
        "autostop needs --down" in search(sellers, accelerators="B200", must_stop=True)[1]["acme"]
    )


def test_a_retired_type_is_priced_but_not_launched():
    rows = "Standard_NC6s_v3,V100,1,6,112,3,,eastus,\nStandard_NC4as_T4_v3,T4,1,4,28,0.5,,eastus,\n"
    assert place(market_of(azure=rows), "{accelerators: V100}").choice
    enabled = ProviderStatus(
        name="azure", enabled=True, detail="", abilities=AzureProvider.abilities
    )
    sellers = market_of([enabled], azure=rows)
    assert "retired" in search(sellers, accelerators="V100")[1]["azure"]
    assert search(sellers, accelerators="T4")[0].options


def test_a_gpu_that_no_usual_image_drives_is_planned_only_with_an_image():
    rows = "Standard_NV36ads_A10_v5,A10,1,36,440,3,,eastus,\n"
    rows += "Standard_ND96asr_v4,A100,8,96,900,27,,eastus,\nStandard_D8s_v5,,,8,32,0.4,,eastus,\n"
    sellers = market_of([cloud("azure", **dict(AzureProvider.abilities))], azure=rows)
    assert "needs an image_id" in search(sellers, accelerators="A10")[1]["azure"]
    assert search(sellers, accelerators="A10", cloud="azure", image_id="a:b:c:d")[0].options
    assert search(sellers, accelerators="A100:8")[0].options
    assert search(sellers)[0].options
    assert place(market_of(azure=rows), "{accelerators: A10}").choice, "it is still priced"


@pytest.mark.parametrize("provider", [RunPodProvider, VastProvider])
@pytest.mark.parametrize(("is_connected", "chosen"), [(True, "dear"), (False, "cheap")])
def test_a_group_that_uses_names_is_kept_off_rented_containers(provider, is_connected, chosen):
    cheap = cloud("cheap", offer("a", 2), **dict(provider.abilities))
    text = f"name: g\nexecution: parallel\ninter_connection: {is_connected}\n"
    text += "".join(f"---\nname: {name}\nresources: {{accelerators: H100}}\n" for name in "ab")
    tasks = plan(market(cheap, cloud("dear", offer("b", 3))), text, clouds=None).tasks
    assert [task.choice.cloud for task in tasks] == [chosen] * 2


@pytest.mark.parametrize("tier", OciProvider.abilities.disk_tiers)
def test_a_boot_volume_on_oci_is_costed_by_its_size_and_its_performance_units(tier):
    sellers = market_of(oci="VM.GPU.A10.1,A10,1,30,240,2,,us-ashburn-1,\n")
    choice = place(sellers, f"{{accelerators: A10, disk_size: 730, disk_tier: {tier}}}").choice
    assert choice.disk_hourly_price == pytest.approx(0.0255 + 0.0017 * VPUS[tier])


def test_a_place_whose_nodes_cannot_end_their_bill_is_told_of_or_ruled_out():
    both = cloud("cheap", offer("a", 2)), cloud("safe", offer("b", 3), ends_own_bill=True)
    choice = place(market(*both), "{accelerators: H100}", clouds=None).choice
    assert (choice.cloud, "cannot end its own bill" in choice.notes[0]) == ("cheap", True)
    task = place(market(*both, must_end_own_bill=True), "{accelerators: H100}", clouds=None)
    assert (task.choice.cloud, task.choice.notes) == ("safe", [])
    assert "must_end_own_bill" in task.passed_over[0].why


@pytest.mark.parametrize(("mode", "clouds"), [("COPY", ["cheap", "dear"]), ("MOUNT", ["dear"])])
def test_a_task_that_mounts_a_bucket_is_planned_only_where_it_can(mode, clouds):
    use = BucketUse(destination="/data", store="s3", bucket="b", is_named=False, mode=mode)
    sellers = market(
        cloud("cheap", offer("a", 2), mounts_buckets=False), cloud("dear", offer("b", 3))
    )
    demand = Demand(resources=[Resources(accelerators="H100")], buckets=[use])
    found = searching.find(demand, sellers, Reach())
    assert sorted(each.seller.name for each in found.options) == clouds


def test_a_zone_that_is_sold_out_is_waited_for_while_its_neighbour_sells():
    free = offer("h", 2, zones={"north": ["N-1", "N-3"]})
    sellers = market(cloud("acme", free, offer("h", 2, zones={"north": ["N-2"]}, sold_out=True)))
    found = search(sellers, accelerators="H100")[0]
    assert {each.place.zone for each in found.options} == {"N-1", "N-3"}
    found, causes = search(sellers, accelerators="H100", zone="N-2")
    assert (found.options, found.may_free_up) == ([], True)
    assert "sold out" in causes["acme"]


STOCKED = cloud(
    "acme",
    offer("h", 2, regions=["north", "south"], sold_out=True),
    offer("h", 2, regions=["west"]),
    offer("b", 5, "B200", sold_out=True),
    offer("c", 0.2, None, sold_out=True),
)


@pytest.mark.parametrize(
    ("resources", "regions", "cause", "may_free_up"),
    [
        ({"accelerators": "H100"}, ["west"], None, False),
        ({"accelerators": "H100", "region": "south"}, [], "sold out", True),
        ({"accelerators": "B200"}, [], "sold out", True),
        ({"accelerators": "B200:8"}, [], "it has B200 in counts of 1", False),
        ({"cpus": "4+"}, [], "sold out", True),
    ],
)
def test_what_is_sold_out_is_waited_for_and_not_tried(resources, regions, cause, may_free_up):
    found, causes = search(market(STOCKED), **resources)
    assert [option.place.region for option in found.options] == regions
    assert (cause in causes["acme"]) if cause else not causes
    assert found.may_free_up == may_free_up


def test_nothing_waits_for_a_machine_whose_price_was_not_agreed_to():
    found, causes = search(market(STOCKED), Reach(free_only=True), accelerators="B200")
    assert (found.may_free_up, "takes -y" in causes["acme"]) == (False, True)


def test_stock_that_has_changed_is_planned_with_at_once():
    for is_sold_out in False, True, False:
        sellers = market(cloud("acme", offer("h", 2, sold_out=is_sold_out)))
        assert bool(search(sellers, accelerators="H100")[0].options) != is_sold_out


def test_a_live_price_is_believed_however_low_and_gives_sizes():
    usual = offer("a", 2, "A100", [f"r{n}" for n in range(9)], gpu_memory=80, largest_disk=500)
    bargain = usual.model_copy(update={"regions": ["far"], "hourly_price": 0.3})
    sellers = market(cloud("acme", usual, bargain, ends_own_bill=True))
    choice = place(sellers, "{accelerators: A100-80GB}", clouds=None).choice
    assert (choice.region, choice.notes) == ("far", [])
    assert not search(sellers, accelerators="A100", disk_size=501)[0].options


def test_the_list_of_gpus_marks_what_is_sold_out():
    asked = dict.fromkeys(("name", "count", "cloud", "region"))
    query = ListGpus(owner="o", workspace="w", **asked, all_regions=False, providers=[])
    rows = gpus.list_gpus(query, market(STOCKED))
    assert [(row.name, row.region, row.sold_out) for row in rows] == [
        ("B200", "north", True),
        ("H100", "west", False),
    ]


def test_a_kind_of_volume_may_have_a_price_that_boot_disks_have_not():
    prices = {"usual": 0.001, "fast": 0.004, "unknown": None}
    kinds = [VolumeKind(type=kind, access_modes=[], price=prices[kind]) for kind in prices]
    acme = cloud("acme", offer("a", 2), volumes=kinds)
    asked = [VolumeTerms(type=kind, size=100) for kind in (None, *prices)]
    assert [options.volume_price(acme, terms) for terms in asked] == [0.1, 0.1, 0.4, None]
    [option] = search(market(acme), accelerators="H100")[0].options
    assert option.machine().disk_hourly_price is None


def test_a_disk_has_its_own_hosts_price_or_else_the_providers():
    offers = offer("own", 2, disk_price=0.001), offer("usual", 3, "B200")
    sellers = market(cloud("acme", *offers).model_copy(update={"disk_price": 0.002}))
    found = (search(sellers, accelerators=gpu, disk_size=100)[0] for gpu in ("H100", "B200"))
    assert [each.options[0].machine().disk_hourly_price for each in found] == [0.1, 0.2]


def test_a_provider_is_told_the_price_before_a_discount():
    deal = Prices(discounts=[{"infra": "*", "percent": 25}])
    sellers = Market([cloud("acme", offer("a", 2))], {}, deal)
    [option] = search(sellers, accelerators="H100")[0].options
    assert (option.machine().hourly_price, option.machine().list_price) == (1.5, 2)
