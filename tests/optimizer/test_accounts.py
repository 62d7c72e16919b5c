"""Plans for an account: its zones, its reservations, and TPU slices."""

import pytest

from skybus_gateway.translation.submissions import demand_of
from skybus_optimizer import searching
from skybus_optimizer.market import Market
from skybus_provisioner.providers.gcp import GcpProvider
from skybus_shared import accelerators, spec
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.placement import STOP, ProviderStatus
from skybus_shared.runtime.price_config import Prices
from tests.optimizer.markets import HEADER, listed, market_of, place

AWS = """
m6i.large,,,2,8,0.10,,us-east-1,use1-az1
m6i.large,,,2,8,0.11,,us-east-1,use1-az2
m6i.large,,,2,8,0.01,,us-east-1,use1-az3
m6i.large,,,2,8,0.02,,me-south-1,mes1-az1
m6i.large,,,2,8,0.12,,eu-west-1,
"""
OTHERS_NAMES = b"AvailabilityZoneName,AvailabilityZone\nus-east-1a,use1-az1\nus-east-1b,use1-az2\n"
OUR_ZONES = {
    "us-east-1": {"use1-az2": "us-east-1a", "use1-az1": "us-east-1b"},
    "eu-west-1": {"euw1-az3": "eu-west-1a", "euw1-az1": "eu-west-1b"},
}
GCP = """
n1-standard-4,,,4,15,0.2,0.1,us-central1,us-central1-a
n1-standard-8,,,8,30,0.4,0.2,us-central1,us-central1-a
,T4,1,,,0.35,0.1,us-central1,us-central1-a
,T4,2,,,0.7,0.2,us-central1,us-central1-a
,tpu-v6e-4,1,,,10,4,us-central1,us-central1-a
,tpu-v6e-16,1,,,40,16,us-central1,us-central1-a
"""


def gcp_market(**status):
    provider = ProviderStatus(
        **{"name": "gcp", "enabled": True, "detail": "", "abilities": GcpProvider.abilities}
        | status
    )
    return market_of([provider], gcp=GCP)


def demand(text):
    return demand_of(spec.load(text).workload.tasks[0], None)


@pytest.mark.parametrize("names", [OTHERS_NAMES, None])
@pytest.mark.parametrize(
    ("infra", "chosen"),
    [
        ("aws", ("us-east-1b", "use1-az1")),
        ("aws/us-east-1/us-east-1a", ("us-east-1a", "use1-az2")),
        ("aws/*/use1-az2", ("us-east-1a", "use1-az2")),
        ("aws/*/eu-west-1b", ("eu-west-1b", "euw1-az1")),
        ("aws/me-south-1", None),
    ],
)
def test_places_are_those_of_the_account_under_its_own_names(names, infra, chosen):
    provider = ProviderStatus(name="aws", enabled=True, detail="", zones=OUR_ZONES)
    market = Market([provider], {"aws": listed("aws", (HEADER + AWS).encode(), names)}, Prices())
    choice = place(market, f"{{infra: '{infra}', cpus: 2}}").choice
    assert (choice and (choice.zone, choice.zone_id)) == chosen


@pytest.mark.parametrize(
    ("resources", "is_reserved"),
    [
        ("{gpus: T4}", True),
        ("{gpus: T4, use_spot: true}", False),
        ("{gpus: 'T4:2'}", False),
        ("{gpus: T4, cpus: 4}", False),
        ("{gpus: T4}\nnum_nodes: 3", False),
        ("{cpus: 8}", False),
    ],
)
def test_a_reservation_is_chosen_if_it_fits_and_has_room(resources, is_reserved):
    held = {"zone": "us-central1-a", "instance_type": "n1-standard-8", "accelerators": {"T4": 1}}
    planned = place(gcp_market(reservations=[{"name": "ours", "free": 2, **held}]), resources)
    assert any("Reservation ours" in note for note in planned.choice.notes) == is_reserved
    if is_reserved:
        assert (planned.choice.hourly_price, planned.alternatives[0].why) == (
            0.75,
            "is not reserved",
        )


@pytest.mark.parametrize(
    ("name", "hosts"),
    [("H100", 1), ("tpu-v2-8", 1), ("tpu-v3-32", 4), ("tpu-v4-16", 2), ("tpu-v5p-128", 16),
     ("tpu-v5litepod-8", 1), ("tpu-v5e-16", 4), ("TPU-v6e-256", 64), ("tpu-v6e-slice", 1)],
)  # fmt: skip
def test_the_hosts_of_a_slice(name, hosts):
    assert accelerators.slice_hosts(name) == hosts


def test_each_host_of_a_slice_is_a_node_but_on_kubernetes():
    two = demand("num_nodes: 2\nresources: {accelerators: tpu-v6e-16}")
    assert (two.num_nodes, two.as_sold().num_nodes) == (8, 2)
    assert demand("resources: {accelerators: tpu-v6e-16, infra: k8s}").num_nodes == 1
    with pytest.raises(Refusal, match="differ in their number of hosts"):
        demand("resources: {accelerators: [tpu-v6e-4, tpu-v6e-16]}")
    with pytest.raises(Refusal, match="at most 10000"):
        demand("num_nodes: 9000\nresources: {accelerators: tpu-v6e-16}")


@pytest.mark.parametrize(
    ("resources", "can_stop"),
    [
        ("gpus: T4, use_spot: true", True),
        ("gpus: tpu-v6e-4", True),
        ("gpus: tpu-v6e-4, use_spot: true", False),
        ("gpus: tpu-v6e-4, accelerator_args: {gcp_queued_resource: true}", False),
        ("gpus: tpu-v6e-16", False),
    ],
)
def test_what_can_be_stopped(resources, can_stop):
    assert (STOP in place(gcp_market(), f"{{{resources}}}").choice.features) == can_stop
    stopping = demand(f"resources: {{{resources}}}").model_copy(update={"must_stop": True})
    assert bool(searching.find(stopping, gcp_market(), searching.Reach()).options) == can_stop


@pytest.mark.parametrize(("zones", "waits"), [(None, False), ({"us-central1": {}}, True)])
def test_work_waits_only_for_a_sign_in_that_has_worked_before(zones, waits):
    market = gcp_market(enabled=False, detail="signed out", zones=zones)
    found = searching.find(demand("resources: {infra: gcp}"), market, searching.Reach())
    assert (found.options, found.may_free_up) == ([], waits)
