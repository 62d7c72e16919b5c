"""What is special to Nebius's machines, firewalls and GPU clusters. No machine is real."""

import pytest
from grpc import StatusCode as Code
from nebius.aio.request_status import request_status_from_rpc_status
from nebius.api.nebius.compute.v1 import CreateInstanceRequest
from nebius.api.nebius.vpc.v1 import CreateSecurityRuleRequest
from nebius.base.protos.json_format import parse_dict

from skybus_provisioner.providers.nebius import bodies, errors, fabrics
from skybus_provisioner.providers.nebius.market import Stock
from skybus_provisioner.providers.nebius.settings import NebiusSite
from skybus_provisioner.providers.protocol import (
    NoCapacity,
    NodeRequest,
    ProviderError,
    QuotaExceeded,
    Rejected,
    Throttled,
    Unfinished,
)
from skybus_provisioner.providers.vm.provider import Forbidden
from skybus_shared.spec import Resources
from tests.infra.clouds.calling import INSTALLATION, finished
from tests.infra.clouds.gpu.double import LOST
from tests.infra.clouds.gpu.nebius import rules
from tests.infra.clouds.gpu.nebius.double import Double
from tests.infra.clouds.gpu.nebius.front import Failure, invalid, over_quota
from tests.infra.clouds.gpu.nebius.machines import GPU_CLUSTER, INSTANCE
from tests.infra.clouds.gpu.nebius.storage import DISK
from tests.infra.clouds.gpu.nebius.tenant import NORTH, TENANT
from tests.infra.clouds.gpu.nebius.vpc import GROUP, RULE
from tests.infra.clouds.vms import Rule

EIGHT = {"instance_type": "gpu-h100-sxm_8gpu-128vcpu-1600gb", "accelerators": {"H100": 8}}
CPU = {"instance_type": "cpu-e2_2vcpu-8gb", "accelerators": None}


async def settled(driver, request):
    driver.cloud.settle()
    return await driver.provider.find(request)


async def stopped(driver):
    [request] = await driver.launch()
    driver.cloud.settle()
    await driver.provider.stop(request)
    assert not (await settled(driver, request)).running
    return request


def open_to_the_world(host):
    return {rule.low for rule in host.rules if rule.source_cidr == "0.0.0.0/0"}


ERRORS = {
    "hardware": (Failure(Code.RESOURCE_EXHAUSTED, "late", not_enough_resources={}), NoCapacity),
    "quota": (over_quota("gpus", 0, 8), QuotaExceeded),
    "quota, in words": (Failure(Code.RESOURCE_EXHAUSTED, "Quota limit exceeded"), QuotaExceeded),
    "rate": (Failure(Code.RESOURCE_EXHAUSTED, "calls quota", too_many_requests={}), Throttled),
    "conflict": (Failure(Code.FAILED_PRECONDITION, "busy", operation_conflict={}), errors.Busy),
    "denied": (Failure(Code.PERMISSION_DENIED, "no"), Forbidden),
    "bad": (invalid("user_data", "in -----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"), Rejected),
    "internal": (Failure(Code.INTERNAL, "oops", internal_error={}), ProviderError),
    "slow": (Failure(Code.DEADLINE_EXCEEDED, ""), ProviderError),
}


@pytest.mark.parametrize(("failure", "kind"), ERRORS.values(), ids=list(ERRORS))
def test_errors_are_typed_by_their_detail(failure, kind):
    error = errors.of(request_status_from_rpc_status(failure.status()), "Instance.Create")
    assert type(error) is kind
    assert "hunter2" not in str(error)


def test_the_fake_enforces_the_sdks_rules():
    def broken(kind, **fields):
        return {field for field, _ in rules.violations(parse_dict(fields, kind()))}

    spec = {"network_interfaces": [{"name": "Eth0"}], "cloud_init_user_data": "x" * 32769}
    assert broken(CreateInstanceRequest, spec=spec) == {
        *("spec.resources", "spec.boot_disk", "spec.cloud_init_user_data"),
        *("spec.network_interfaces.name", "spec.network_interfaces.ip_address"),
    }
    ingress = {"source_cidrs": ["10.0.0.1/8"], "destination_ports": [*range(1, 10)]}
    assert broken(CreateSecurityRuleRequest, metadata={"name": "-"}, spec={"ingress": ingress}) == {
        *("metadata", "metadata.parent_id", "spec.access", "spec.protocol"),
        *("spec.ingress.source_cidrs", "spec.ingress.destination_ports"),
    }


@pytest.mark.parametrize("keeps_requests", [True, False])
async def test_a_new_machine_is_waiting_though_it_shows_as_stopped(cloud, driver, keeps_requests):
    cloud.keeps_requests = cloud.describes = keeps_requests
    [first] = await driver.launch()
    cloud.settle()
    [request] = await driver.requests()
    request = request.model_copy(update={"index": 1})  # Its firewall is there already.
    cloud.paused = True
    await driver.provider.launch(request)
    found = await driver.provider.find(request)
    assert cloud.machines()[found.id] == "stopped"
    assert (found.running, bool(found.waiting), found.fault) == (True, True, None)
    with pytest.raises(Unfinished, match="another operation"):
        await driver.provider.terminate(request)
    cloud.paused = False
    found = await settled(driver, first)
    assert (found.waiting, found.address) == (None, cloud.hosts[found.id].private_address)


async def test_one_lost_answer_is_mended_within_the_launch(cloud, driver):
    cloud.fail(cloud.create, LOST)
    await driver.launch()
    assert (len(driver.calls(cloud.create)), len(cloud.machines())) == (2, 1)
    assert [name for name, _ in cloud.calls][-1] == cloud.create, "the key, and not the name"


@pytest.mark.parametrize("takes_back", [False, True])
async def test_a_late_refusal_names_its_quota(cloud, driver, takes_back):
    cloud.gpu_quota, cloud.takes_back = 0, takes_back
    [request] = await driver.launch()
    fault = (await settled(driver, request)).fault
    assert (fault.kind, fault.scope, bool(cloud.machines())) == ("quota", "region", not takes_back)
    assert "compute.instance.gpu.l40s allows 0, not 1" in fault.reason


async def test_the_quota_of_addresses_is_named_and_private_nodes_need_none(cloud, driver):
    cloud.public_addresses = 0
    with pytest.raises(QuotaExceeded, match=r"vpc\.ipv4-address\.public\.count allows 0"):
        await driver.launch()
    driver.rebuild(use_internal_ips=True)
    [request] = await driver.launch(ports=80)
    found = await settled(driver, request)
    [endpoint] = await driver.provider.endpoints(request)
    assert endpoint.address == f"{found.address}:80"


async def test_a_start_that_finds_no_hardware_is_refused_and_keeps_the_disk(cloud, driver):
    request = await stopped(driver)
    cloud.sold_out = True
    assert (await driver.provider.start(request)).waiting
    found = await settled(driver, request)
    assert (found.running, found.fault) == (False, None)
    with pytest.raises(NoCapacity, match="insufficient hardware"):
        await driver.provider.start(request)
    cloud.sold_out = False
    await driver.provider.start(request)
    found = await settled(driver, request)
    assert (found.running, found.waiting) == (True, None)
    assert found.since == list(cloud.operations.values())[-1].finished_at


async def test_a_change_that_is_under_way_is_not_asked_for_again(cloud, driver):
    [request] = await driver.launch()
    for method, call in ("Stop", driver.provider.stop), ("Delete", driver.provider.terminate):
        cloud.settle()
        cloud.paused = True
        await call(request)
        await call(request)
        found = await driver.provider.find(request)
        assert (found.running, found.ending) == (True, method == "Delete")
        assert len(driver.calls(f"Instance.{method}")) == 1
    with pytest.raises(Unfinished, match="last machines"):
        await driver.provider.clear_groundwork(
            driver.provider.groundwork_of(request), is_final=True
        )
    cloud.paused = False


async def test_a_delete_that_fails_later_says_why(cloud, driver):
    cloud.keeps_requests = False
    [request] = await driver.launch()
    [disk] = cloud.disks_of((await settled(driver, request)).id)
    disk.spec.forbid_deletion = True
    await driver.provider.terminate(request)
    cloud.settle()
    with pytest.raises(ProviderError, match="protected from deletion"):
        await driver.provider.terminate(request)
    disk.spec.forbid_deletion = False


async def test_a_preempted_machine_has_ended_and_is_deleted_with_its_disk(cloud, driver):
    [request] = await driver.launch(machine={"use_spot": True})
    found = await settled(driver, request)
    assert found.fault is None
    cloud.preempt(found.id)
    await driver.provider.list_owned(INSTALLATION)
    fault = (await driver.provider.find(request)).fault
    assert ("preempted" in fault.reason, fault.discard) == (True, True)
    assert not driver.calls(cloud.delete), "a sweep and a lookup only read"
    cloud.fail(cloud.delete, Failure(Code.PERMISSION_DENIED, "no"))
    with pytest.raises(Forbidden):  # So it is looked at again.
        await driver.provider.terminate(request)
    await driver.provider.terminate(request)
    cloud.settle()
    assert (cloud.machines(), cloud.every(DISK)) == ({}, [])


async def test_the_boot_disk_has_the_image_and_the_labels(cloud, driver):
    usual = {"ubuntu24.04-cuda13.0": {}, "ubuntu24.04-driverless": {"machine": CPU}}
    for family, asked in (
        usual | {"ubuntu24.04-cuda12": {"image_id": "ubuntu24.04-cuda12"}}
    ).items():
        await driver.launch(labels={"Team": "a b"}, disk_tier="low", **asked)
        machine = cloud.every(INSTANCE)[-1].metadata
        [disk] = cloud.disks_of(machine.id)
        assert (disk.spec.source_image_family.image_family, disk.spec.size_gibibytes) == (
            family,
            279,
        )
        assert disk.metadata.labels["Team"] == machine.labels["Team"] == "a b"


@pytest.mark.parametrize(
    ("size", "tier", "kind", "billed"),
    [
        (20, "medium", "NETWORK_SSD", 20),
        (94, "low", "NETWORK_SSD_NON_REPLICATED", 186),
        (9300, "high", "NETWORK_SSD_IO_M3", 9300),
        (1, "ultra", "NETWORK_SSD_IO_M3", 93),
    ],
)
def test_some_disks_come_in_steps(size, tier, kind, billed):
    assert bodies.disk(size, tier) == {"type": kind, "size_gibibytes": billed}


async def test_an_image_of_the_users_sets_the_least_size(cloud, driver):
    image = cloud.add_image(cloud.projects[NORTH], "mine", 300)
    for name in image, "mine":
        [request] = await driver.launch(image_id=name)
        [disk] = cloud.disks_of((await driver.provider.find(request)).id)
        assert (disk.spec.source_image_id, disk.spec.size_gibibytes) == (image, 300)


async def test_what_cannot_be_made_is_refused_by_name(cloud, driver):
    refused = {
        "no image computeimage-e00none": {"image_id": "computeimage-e00none"},
        "ubuntu9 not found": {"image_id": "ubuntu9"},
        "up to 8192 GB, not 9000": {"disk_size": 9000},
        "eu-north1 has no gpu-z": {"machine": {"instance_type": "gpu-z"}},
        "no project in mars": {"machine": {"region": "mars"}},
        "480 ports, and these are 1001": {"ports": "9000-10000"},
    }
    for cause, asked in refused.items():
        with pytest.raises(Rejected, match=cause):
            await driver.launch(**asked)
    assert not cloud.machines()


async def test_ports_open_on_the_head_alone_up_to_the_limit(cloud, driver):
    head, worker = await driver.launch(2, ports="8000-8009")
    hosts = [cloud.hosts[(await settled(driver, each)).id] for each in (head, worker)]
    await driver.provider.open_ports(head)
    assert list(map(open_to_the_world, hosts)) == [{22, *range(8000, 8010)}, {22}]
    assert Rule(f"{hosts[1].private_address}/32") in hosts[0].rules
    await driver.provider.open_ports(
        head.model_copy(update={"resources": Resources(ports="7999-8478")})
    )
    assert open_to_the_world(hosts[0]) == {22, *range(7999, 8479)}


async def test_narrower_addresses_replace_the_old_and_a_users_own_rule_stays(cloud, driver):
    [request] = await driver.launch()
    host = cloud.hosts[(await settled(driver, request)).id]
    [way_out] = [rule for rule in cloud.every(RULE) if rule.spec.egress is not None]
    way_out.metadata.name = "mine"
    cidrs = [f"192.0.2.{n}/32" for n in range(9)]
    driver.rebuild(allowed_cidrs=cidrs)
    await driver.launch()
    assert sorted(rule.source_cidr for rule in host.rules if rule.low == 22) == cidrs
    assert way_out.metadata.id in cloud.resources


async def test_rules_that_were_taken_out_are_put_back_for_a_link(cloud, driver):
    [request] = await driver.launch()
    host = cloud.hosts[(await settled(driver, request)).id]
    for rule in cloud.every(RULE):
        del cloud.resources[rule.metadata.id]
    cloud.apply_firewalls()
    await driver.provider._door(request, mend=True)
    assert open_to_the_world(host) == {22}


async def test_the_workspaces_firewall_goes_with_its_last_machine_whoever_made_that(cloud, driver):
    first, second = await driver.launch(), await driver.launch()
    assert len(cloud.every(GROUP)) == 3
    await driver.remove(first)
    assert (len(cloud.every(GROUP)), len(cloud.every(RULE))) == (2, 3)
    twin = cloud.copy(*cloud.machines(), marked=True, in_its_groups=True)
    await driver.remove(second)
    assert open_to_the_world(cloud.hosts[twin]) == {22}
    cloud.resources[twin].spec.network_interfaces[0].security_groups.clear()


async def test_a_named_network_is_used_or_refused(cloud, driver):
    subnet = cloud.add_network(cloud.projects[NORTH], "research", "a-subnet")
    sections = {}, {"vpc_name": "research"}, {"subnet_names": ["none", "a-subnet"]}
    for section in sections:
        driver.rebuild(**section)
        await driver.launch()
    used = [each.spec.network_interfaces[0].subnet_id for each in cloud.every(INSTANCE)]
    assert [each == subnet for each in used] == [False, True, True]
    driver.rebuild(vpc_name="default-network", subnet_names="a-subnet")
    with pytest.raises(Rejected, match="default-network has no subnet named a-subnet"):
        await driver.requests()


STOCK = [Stock("fabric-2", 2, 4), Stock("fabric-3", 4, 2)]
FABRICS = {
    "the emptiest": (2, False, STOCK, [], "fabric-3"),
    "the emptiest for spot": (2, True, STOCK, [], "fabric-2"),
    "a preferred one": (2, False, STOCK, ["fabric-7", "fabric-2"], "fabric-2"),
    "unless it lacks room": (3, False, STOCK, ["fabric-2"], "fabric-3"),
    "one that may have room": (5, False, [*STOCK, Stock("fabric-9", None, None)], [], "fabric-9"),
    "no stock is known": (2, False, [], ["fabric-6"], "fabric-6"),
}


@pytest.mark.parametrize(
    ("count", "is_spot", "stock", "preferred", "fabric"), FABRICS.values(), ids=list(FABRICS)
)
def test_the_choice_of_a_fabric(count, is_spot, stock, preferred, fabric):
    machine = Double.machine.model_copy(update=EIGHT | {"use_spot": is_spot})
    request = NodeRequest(key="k", region=NORTH, index=0, machine=machine, tags={}, num_nodes=count)
    assert fabrics.choose(request, stock, preferred) == fabric


async def test_a_gpu_cluster_is_for_several_nodes_or_one_that_asks(cloud, driver):
    cloud.denied = {TENANT}  # So that no stock is known.
    cases = (1, {"machine": EIGHT}), (2, {}), (1, {"machine": EIGHT, "network_tier": "best"})
    sites = [NebiusSite.of((await driver.requests(count, **asked))[0]) for count, asked in cases]
    assert [site.fabric for site in sites] == ["", "", "fabric-2"]


async def test_all_nodes_are_in_one_gpu_cluster_even_one_that_joins_later(cloud, driver):
    cloud.left = {"fabric-2": (2, 2)}
    head, _ = await driver.launch(2, machine=EIGHT)
    assert "--device=/dev/infiniband" in (await settled(driver, head)).engine_options
    cloud.left = {"fabric-3": (1, 1)}
    late = head.model_copy(update={"key": "f" * 32, "index": 2, "num_nodes": 3})
    [site] = await driver.provider.choose_sites([late], [head.site])
    late = late.model_copy(update={"site": site})
    await finished(lambda: driver.provider.launch(late))
    assert list(map(cloud.fabric_of, cloud.every(INSTANCE))) == ["fabric-3"] * 3
    await driver.remove([late])
    assert len(cloud.every(GPU_CLUSTER)) == 1
