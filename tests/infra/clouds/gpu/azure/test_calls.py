"""Azure's traps in launching, stopping and clearing up. No machine is real."""

import asyncio

import pytest

from skybus_provisioner.providers.protocol import (
    NoCapacity,
    QuotaExceeded,
    Rejected,
    Throttled,
    Unfinished,
)
from tests.infra.clouds.calling import INSTALLATION, finished
from tests.infra.clouds.gpu.azure import shapes
from tests.infra.clouds.gpu.azure.arm import SUB
from tests.infra.clouds.gpu.azure.subscription import PLAIN_FAMILY, T4_FAMILY
from tests.infra.clouds.gpu.double import Answer
from tests.infra.clouds.vms import Rule

PLAIN = {"instance_type": "Standard_A1_v2", "accelerators": None}
H100 = {"instance_type": "Standard_ND96isr_H100_v5", "accelerators": {"H100": 8}}
A10 = {"instance_type": "Standard_NV36ads_A10_v5", "accelerators": {"A10": 1}}


async def up(driver, count=1, **options):
    requests = await driver.launch(count, **options)
    driver.cloud.settle()
    return requests


def sent(driver):
    return driver.calls("create_machine")[-1][1]["properties"]


@pytest.mark.parametrize(
    ("disk", "cause"),
    [
        ({"createOption": "FromImage", "diskSizeGb": 1}, "Could not find member"),
        ({"createOption": "FromImage", "deleteOption": "Remove"}, "cannot be"),
        ({"createOption": "FromImage", "diskSizeGB": "1"}, "wrong type"),
        ({}, "createOption is required"),
    ],
)
def test_the_fake_refuses_what_the_sdks_models_lack(disk, cause):
    body = {"location": "eastus", "properties": {"storageProfile": {"osDisk": disk}}}
    with pytest.raises(Answer) as refusal:
        shapes.accepted(body, shapes.types.VirtualMachine)
    assert cause in refusal.value.body["error"]["message"]


async def test_a_node_waits_unbilled_until_it_has_its_address(cloud, driver):
    [node] = await driver.launch()
    cloud.is_frozen = True
    found = await driver.provider.find(node)
    assert (found.address, found.waiting) == (None, "Azure is finding it hardware")
    cloud.settle()
    found = await driver.provider.find(node)
    assert (found.address, found.waiting) == (cloud.by_name[found.id].host.private_address, None)


async def test_one_delete_takes_the_disk_the_interface_and_the_address(cloud, driver):
    [node] = await up(driver)
    await driver.provider.terminate(node)
    assert (await driver.provider.find(node)).ending
    cloud.settle()
    kinds = [path.split("/")[-2] for path in cloud.leftovers()]
    assert kinds == ["networksecuritygroups", "virtualnetworks"]


async def test_a_machine_that_shut_itself_down_counts_as_running_until_deallocated(cloud, driver):
    [node] = await up(driver)
    [name] = cloud.machines()
    cloud.by_name[name].host.halt()
    assert cloud.machines() == {name: "shut down"}
    assert (await driver.provider.find(node)).running
    cloud.settle()
    assert cloud.machines() == {name: "stopped"}
    found = await driver.provider.find(node)
    assert (found.running, found.fault) == (False, None)


async def test_a_spot_machine_that_shut_itself_down_is_to_be_discarded(cloud, driver):
    [node] = await up(driver, machine={"use_spot": True})
    next(iter(cloud.by_name.values())).host.halt()
    assert (await driver.provider.find(node)).fault.discard
    cloud.settle()
    assert list(cloud.machines().values()) == ["shut down"], "a lookup deletes nothing"


async def test_without_an_identity_a_node_is_not_told_to_shut_down(cloud, driver):
    driver.rebuild(managed_identity=None)
    [node] = await up(driver)
    found = await driver.provider.find(node)
    assert (found.halt_command, found.delete_command, found.has_identity) == (None, None, False)
    assert not (await driver.provider.check()).abilities.ends_own_bill
    assert "shutdown" not in cloud.by_name[found.id].host.script


async def test_an_identity_that_has_only_a_name_is_in_the_resource_group(cloud, driver):
    driver.rebuild(managed_identity="nodes", resource_group="Team(é)")
    await driver.launch()
    [identity] = cloud.all("virtualMachines")[0]["identity"]["userAssignedIdentities"]
    kind = "Microsoft.ManagedIdentity/userAssignedIdentities"
    assert identity == f"{SUB}/resourceGroups/Team(é)/providers/{kind}/nodes"
    assert len(await driver.provider.list_owned(INSTALLATION)) == 1


async def test_a_start_that_finds_no_capacity_keeps_the_machine(cloud, driver):
    [node] = await up(driver)
    await driver.provider.stop(node)
    with pytest.raises(Unfinished, match="finish stopping"):
        await driver.provider.start(node)
    cloud.settle()
    cloud.sold_out = True
    with pytest.raises(NoCapacity):
        await driver.provider.start(node)
    cloud.settle()
    found = await driver.provider.find(node)
    assert (found.running, found.fault) == (False, None)
    cloud.sold_out = False
    assert (await driver.provider.start(node)).address == found.address
    assert cloud.machines() == {found.id: "running"}


async def test_a_deallocation_that_failed_is_asked_for_again(cloud, driver):
    [node] = await up(driver)
    [machine] = cloud.by_name.values()
    machine.enter("Failed", "deallocating", ("InternalOperationError", "An error occurred."))
    await driver.provider.stop(node)
    cloud.settle()
    assert machine.power == "deallocated"


async def test_what_an_eviction_leaves_is_found_with_no_tags(cloud, driver):
    cloud.marks_parts_by, cloud.cascades = "names", False
    [node] = await up(driver, machine={"use_spot": True})
    cloud.evict(*cloud.machines())
    assert len(cloud.leftovers()) == 5
    await driver.remove([node])
    assert not cloud.leftovers()


async def test_an_address_that_a_user_has_moved_stays_and_holds_up_nothing(cloud, driver):
    [node] = await up(driver)
    [address], [machine] = cloud.all("publicIPAddresses"), cloud.by_name.values()
    theirs = f"{SUB}/resourceGroups/web/providers/Microsoft.Network/networkInterfaces/web"
    address["properties"]["ipConfiguration"] = {"id": f"{theirs}/ipConfigurations/first"}
    machine.doomed.remove(address["id"])
    cloud.strangers.add(address["id"].lower())
    await driver.remove([node])
    assert list(cloud.resources.values()) == [address]


async def test_what_an_eviction_leaves_goes_with_its_node_and_a_copy_stays(cloud, driver):
    lost, spared = await up(driver, 2, machine={"use_spot": True})
    name = (await driver.provider.find(lost)).id
    [disk] = [each for each in cloud.all("disks") if each["name"] == f"{name}-os"]
    copy = cloud.add_disk(f"{disk['id']}-backup", 256, tags=disk["tags"])
    cloud.strangers.add(copy["id"].lower())
    before, cloud.cascades, cloud.network_lag = len(cloud.leftovers()), False, 1
    cloud.evict(name)
    assert await driver.provider.find(lost) is None
    await finished(lambda: driver.provider.terminate(lost))
    assert len(cloud.leftovers()) == before - 4
    await driver.remove([spared])  # Its own parts are left to the cluster's clean-up.
    assert list(cloud.resources.values()) == [copy]


async def test_a_network_goes_with_its_last_cluster_and_the_group_stays(cloud, driver):
    cloud.network_lag = 2
    first = await up(driver, 2)
    [second] = await driver.launch()
    assert len(cloud.all("proximityPlacementGroups")) == 1
    await driver.provider.clear_groundwork(driver.provider.groundwork_of(first[0]), is_final=False)
    assert len(cloud.all("networkSecurityGroups")) == 2
    assert len(driver.calls("create_machine")) == 3, "none was tried before its network was ready"
    await driver.remove(first)
    assert [len(cloud.all(kind)) for kind in ("virtualNetworks", "Groups")] == [1, 1]
    await driver.remove([second])
    assert (cloud.leftovers(), len(cloud.groups)) == ([], 1)


async def test_ports_open_on_the_head_alone_and_to_the_allowed_ranges(cloud, driver):
    driver.rebuild(allowed_cidrs=["192.0.2.0/24", "192.0.2.7/32"])
    nodes = await up(driver, 2, ports=[8080, "9000-9010"])
    await driver.provider.open_ports(nodes[0])
    head, worker = [cloud.by_name[(await driver.provider.find(n)).id].host for n in nodes]
    usual = {Rule(f"{host.private_address}/32") for host in (head, worker)}
    usual.add(Rule("192.0.2.0/24", "tcp", 22, 22))
    ports = {Rule("192.0.2.0/24", "tcp", *span) for span in ((8080, 8080), (9000, 9010))}
    assert (set(head.rules), set(worker.rules)) == (usual | ports, usual)
    [first, _] = await driver.provider.endpoints(nodes[0])
    assert first.address == f"{head.public_address}:8080"

    driver.rebuild(allowed_cidrs="198.51.100.0/24")
    await driver.provider.launch(nodes[1])
    moved = {Rule("198.51.100.0/24", "tcp", rule.low, rule.high) for rule in ports}
    moved.add(Rule("198.51.100.0/24", "tcp", 22, 22))
    assert {rule for rule in head.rules if rule.protocol == "tcp"} == moved


async def test_a_private_node_goes_into_the_users_network_which_stays(cloud, driver):
    cloud.add_group("net")
    subnets = [{"name": name, "properties": {}} for name in ("GatewaySubnet", "work")]
    path = f"{SUB}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hub"
    theirs = cloud.add_network(path, {"location": "eastus", "properties": {"subnets": subnets}})
    cloud.strangers.add(path.lower())
    driver.rebuild(use_internal_ips=True)
    with pytest.raises(Rejected, match="needs a network of your own"):
        await driver.launch()
    config = {"azure": {"vpc_name": "net/hub"}}
    with pytest.raises(Rejected, match="is in eastus") as refusal:
        await driver.launch(config=config, machine={"region": "westus2"})
    assert refusal.value.scope == "region"

    [node] = await up(driver, config=config, ports=80)
    [interface], [endpoint] = cloud.all("networkInterfaces"), await driver.provider.endpoints(node)
    inner = interface["properties"]["ipConfigurations"][0]["properties"]
    assert inner["subnet"] == {"id": subnets[1]["id"]}
    assert (endpoint.address, cloud.all("Addresses")) == (f"{inner['privateIPAddress']}:80", [])
    await driver.remove_all()
    assert list(cloud.resources.values()) == [theirs]


async def test_a_new_subscription_is_registered_by_its_first_launch(cloud, driver):
    cloud.registered = set()
    cloud.allowed.remove("Microsoft.Network/register/action")
    with pytest.raises(Rejected, match=r"az provider register --namespace Microsoft\.Network"):
        await driver.launch()
    cloud.allowed.add("Microsoft.Network/register/action")
    await up(driver)
    assert list(cloud.machines().values()) == ["running"]


@pytest.mark.parametrize(
    ("options", "image", "disk"),
    [
        ({"disk_tier": "best"}, "2404", "Premium_LRS"),
        ({"machine": H100}, "ubuntu-hpc", "StandardSSD_LRS"),
        ({"machine": PLAIN, "disk_tier": "best"}, "server-gen1", "StandardSSD_LRS"),
        (
            {"machine": PLAIN | {"instance_type": "Standard_D4ps_v5"}},
            "server-arm64",
            "StandardSSD_LRS",
        ),
        (
            {"machine": A10, "image_id": "/CommunityGalleries/g/Images/i", "disk_tier": "low"},
            "/CommunityGalleries/g/Images/i",
            "Standard_LRS",
        ),
    ],
)
async def test_the_image_and_the_disk_suit_the_size(driver, options, image, disk):
    await driver.launch(**options)
    storage = sent(driver)["storageProfile"]
    assert image in storage["imageReference"].values()
    assert storage["osDisk"]["managedDisk"]["storageAccountType"] == disk


@pytest.mark.parametrize(
    ("options", "cause", "scope"),
    [
        ({"machine": A10}, "no public image has the driver for A10", "machine_type"),
        ({"machine": PLAIN, "disk_tier": "high"}, "no disk_tier high", "machine_type"),
        ({"machine": PLAIN | {"use_spot": True}}, "not sold as spot", "region"),
        ({"machine": {"instance_type": "Standard_X"}}, "has no size", "region"),
        ({"machine": {"instance_type": "Standard_NC24rs_v3"}}, "has retired", "machine_type"),
        ({"image_id": "ami-1"}, "is not like PUBLISHER", "cloud"),
        ({"labels": {"app/name": "a"}}, "not a name for Azure", "cloud"),
        ({"labels": {"Team": "a", "team": "b"}}, "differ only in case", "cloud"),
        ({"labels": {f"k{n}": "" for n in range(49)}}, "allows 50 labels", "cloud"),
        ({"config": {"azure": {"vpc_name": "../x?y"}}}, "is not like NAME", "cloud"),
    ],
)
async def test_what_cannot_be_had_is_refused_before_anything_is_made(driver, options, cause, scope):
    with pytest.raises(Rejected, match=cause) as refusal:
        await driver.launch(**options)
    assert (refusal.value.scope, driver.cloud.groups) == (scope, {})


@pytest.mark.parametrize(
    ("quota", "machine", "kind", "cause"),
    [
        (T4_FAMILY, {}, QuotaExceeded, f"has 4 vCPUs, and the quota for {T4_FAMILY} is 3"),
        ("cores", {}, QuotaExceeded, "the region is 3"),
        ("lowPriorityCores", {"use_spot": True}, QuotaExceeded, "spot machines is 3"),
        (PLAIN_FAMILY.upper(), PLAIN, NoCapacity, f"{PLAIN_FAMILY} is 3"),
    ],
)
async def test_a_size_beyond_its_quota_makes_nothing(cloud, driver, quota, machine, kind, cause):
    cloud.quotas[quota] = 3
    with pytest.raises(kind, match=cause):
        await driver.launch(machine=machine)
    assert not cloud.groups


async def test_spot_needs_no_quota_but_its_own_and_azure_says_when_that_is_used_up(cloud, driver):
    cloud.quotas |= {T4_FAMILY: 0, "cores": 0, "lowPriorityCores": 4}
    await driver.launch(machine={"use_spot": True})
    with pytest.raises(QuotaExceeded, match="exceeding approved"):
        await driver.launch(machine={"use_spot": True})


async def test_a_size_that_is_not_offered_rules_out_no_other(cloud, driver):
    cloud.restricted.add(cloud.machine.instance_type)
    with pytest.raises(NoCapacity, match="not offered"):
        await driver.launch()


async def test_a_disk_that_is_too_small_is_not_tried_on_every_size(driver):
    with pytest.raises(Rejected, match="diskSizeGB") as refusal:
        await driver.launch(disk_size=40)
    assert refusal.value.scope == "cloud"


async def test_one_machine_is_read_no_more_often_than_azure_allows(cloud, driver):
    [node] = await up(driver)
    driver.rebuild(rate_factor=0.01)
    cloud.calls.clear()
    assert all(await asyncio.gather(*(driver.provider.find(node) for _ in range(50))))
    assert len(driver.calls("get_machine")) == 1

    async def must_wait():
        [answer] = await asyncio.gather(driver.provider.find(node), return_exceptions=True)
        return isinstance(answer, Unfinished) or len(driver.calls("get_machine")) > 36

    while not await must_wait():
        pass
    assert len(driver.calls("get_machine")) <= 36


async def test_a_pause_that_azure_asks_for_is_kept(cloud, driver):
    [node] = await driver.launch()
    cloud.calls.clear()
    cloud.fail("get_machine", Answer(429, cloud.throttled().body, {"Retry-After": 40}))
    with pytest.raises(Throttled, match="too many requests") as error:
        await driver.provider.find(node)
    assert (error.value.retry_after, len(cloud.calls)) == (40, 1)
