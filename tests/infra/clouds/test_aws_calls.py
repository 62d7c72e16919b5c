"""What the `aws` provider asks of EC2, and makes of its answers. No machine is real."""

import asyncio
import hashlib
import json
import os
from datetime import timedelta

import pytest

from skybus_provisioner.providers.aws import account
from skybus_provisioner.providers.aws.api import tagging
from skybus_provisioner.providers.protocol import (
    NoCapacity,
    PartlyListed,
    ProviderError,
    Rejected,
)
from tests.infra.clouds.calling import INSTALLATION
from tests.waiting import eventually

GPU = {"instance_type": "g6.xlarge", "accelerators": {"L4": 1}}


@pytest.fixture(scope="module")
def accounts(without_hosts):
    return without_hosts


@pytest.fixture
def cloud(aws):
    return aws


def image_name(aws):
    [image] = aws.double.client().describe_images(ImageIds=[aws.created()[-1]["ImageId"]])["Images"]
    return image["Name"]


async def test_nodes_launched_together_share_a_zone_and_a_placement_group(aws, driver):
    await driver.launch(2, labels={"team": "Vision & Co"}, disk_tier="best", disk_size=100)
    first, second = aws.created()
    assert first["Placement"] == second["Placement"] != {}
    assert first["NetworkInterfaces"] == second["NetworkInterfaces"]
    assert first["ClientToken"] != second["ClientToken"]
    ebs = {"VolumeSize": 100, "VolumeType": "gp3", "Iops": 16_000, "Throughput": 1000}
    assert first["BlockDeviceMappings"][0]["Ebs"] == {**ebs, "DeleteOnTermination": True}
    for tagged in first["TagSpecifications"]:
        assert {"Key": "team", "Value": "Vision & Co"} in tagged["Tags"]
    await driver.launch(2, machine={"instance_type": "t3.large"})
    assert "Placement" not in aws.created()[-1]


async def test_all_that_is_made_has_the_tag_that_the_policy_names(aws, driver):
    [head, _] = await driver.launch(2, ports=[80])
    await driver.provider.open_ports(head)
    made = [
        params for action, _, params in aws.double.calls if action.startswith(("Create", "Run"))
    ]
    assert len(made) == 5
    for tagged in (each for params in made for each in params["TagSpecifications"]):
        assert {"Key": "skybus-managed", "Value": "true"} in tagged["Tags"]


@pytest.mark.parametrize(
    ("machine", "image_id", "words"),
    [
        ({}, None, "canonical/ubuntu/server/24.04/stable/current/amd64"),
        ({"instance_type": "m7g.large"}, None, "current/arm64"),
        (GPU, None, "x86_64/base-oss-nvidia-driver"),
        ({"image": "python:3"}, "docker:python:3", "base-oss-nvidia-driver"),
        (
            {
                "instance_type": "trn1.2xlarge",
                "accelerators": {"Trainium": 1},
                "zone": "us-east-1f",
            },
            None,
            "neuron",
        ),
        ({}, "skypilot:gpu-ubuntu-2004", "base-oss-nvidia-driver"),
        (GPU, "resolve:ssm:/aws/service/mine", "/aws/service/mine"),
        (GPU, {"us-east-1": "skypilot:cpu-ubuntu-2204", "docker": "x"}, "canonical"),
    ],
)
async def test_each_form_of_image_id(aws, driver, machine, image_id, words):
    await driver.launch(machine=machine, image_id=image_id)
    assert words in image_name(aws)


async def test_an_ami_is_used_where_it_exists(aws, driver):
    mine = aws.double.image("us-east-1", "mine")
    await driver.launch(image_id=mine)
    assert image_name(aws) == "mine"
    with pytest.raises(Rejected, match=f"no image {mine} in us-west-2") as error:
        await driver.launch(machine={"region": "us-west-2", "zone": None}, image_id=mine)
    assert error.value.scope == "region"


async def test_a_zone_is_found_by_its_id_whatever_the_price_list_calls_it(aws, driver):
    await driver.provider.survey([None], is_named=True, afresh=False)
    zones = (await driver.provider.check()).zones
    assert (zones.keys(), zones["us-east-1"]["use1-az1"]) == (
        {"us-east-1", "us-west-2"},
        "us-east-1b",
    )
    await driver.launch(machine={"zone": "us-east-1d", "zone_id": "use1-az1"})
    [listed] = await driver.provider.list_owned(INSTALLATION)
    assert listed.node.zone == "us-east-1b"


async def test_a_new_instance_that_is_not_listed_yet_is_not_gone(aws, driver):
    driver.rebuild(listing_lag_seconds=30)
    aws.double.lag = 3
    [request] = await driver.launch()
    assert len(driver.calls("DescribeInstances")) == 4
    aws.double.instances[(await driver.provider.find(request)).id].times_to_hide = 2
    assert await driver.provider.find(request)


@pytest.mark.parametrize(
    ("reason", "kind", "scope"),
    [
        ("Server.InsufficientInstanceCapacity", "capacity", "zone"),
        ("Client.VolumeLimitExceeded", "rejection", "region"),
    ],
)
async def test_an_instance_that_is_accepted_and_then_ended_is_a_refusal(
    aws, driver, reason, kind, scope
):
    aws.double.doom = reason
    with pytest.raises(Rejected, match=reason.partition(".")[2]) as error:
        await driver.launch()
    assert (error.value.kind, error.value.scope) == (kind, scope)


async def test_an_elastic_address_is_taken_only_for_a_machine_that_exists(aws, driver):
    aws.allow("`network_tier: best`")
    fast = {"machine": {"instance_type": "p4d.24xlarge"}, "network_tier": "best"}
    aws.double.fail("RunInstances", "InsufficientInstanceCapacity", status=500)
    with pytest.raises(NoCapacity):
        await driver.launch(**fast)
    assert not driver.calls("AllocateAddress")
    aws.double.fail("AllocateAddress", "AddressLimitExceeded")
    [request] = await driver.requests(**fast)
    assert (await driver.provider.launch(request)).fault.kind == "quota"


async def test_a_vpc_whose_answer_is_lost_does_not_split_the_nodes(aws, driver):
    aws.allow("A region with no default VPC")
    aws.double.remove_default_vpc("us-east-1")
    aws.double.fail("CreateVpc", None, after=True, times=2)
    for _ in range(2):
        await driver.launch()
    assert len({params["NetworkInterfaces"][0]["SubnetId"] for params in aws.created()}) == 1


async def test_a_gpu_with_no_driver_rules_out_only_its_own_type(aws, driver):
    with pytest.raises(Rejected, match="no driver for V100:1") as error:
        await driver.launch(machine={**GPU, "accelerators": {"V100": 1}})
    assert (error.value.kind, error.value.scope) == ("rejection", "machine_type")


async def test_copies_and_backups_that_have_a_nodes_tags_are_left_alone(aws, driver):
    aws.allow("`--clone-disk-from`")
    [source] = await driver.launch()
    await driver.provider.stop(source)
    [clone] = await driver.launch(clone_of=source)
    ec2, ours = aws.double.client(), (await driver.provider.find(clone)).id
    tags = {
        pair["Key"]: pair["Value"] for pair in aws.created()[-1]["TagSpecifications"][0]["Tags"]
    }
    [copy] = aws.double.seed("us-east-1", 1, lambda _: tags, ClientToken="the-consoles-own")
    backup = ec2.create_image(
        InstanceId=ours, Name="backup", TagSpecifications=tagging(tags, "image", "snapshot")
    )
    assert (await driver.provider.find(clone)).id == ours
    assert copy not in {each.instance.id for each in await driver.provider.list_owned(INSTALLATION)}
    await driver.remove_all()
    assert aws.machines() == {copy: "running"}
    [image] = ec2.describe_images(Owners=["self"])["Images"]
    assert image["ImageId"] == backup["ImageId"]
    snapshot = image["BlockDeviceMappings"][0]["Ebs"]["SnapshotId"]
    assert [each for _, each in aws.double.leftovers() if each.startswith("snap-")] == [snapshot]
    aws.reset()


async def test_check_does_not_judge_all_regions_by_one_that_is_barred(aws, driver, monkeypatch):
    monkeypatch.setattr(account, "_TRIED_IN_EACH", 1)  # The double has only two.
    aws.double.fail("RunInstances", "PendingVerification", region="us-east-1")
    status = await driver.provider.audit([None])
    assert status.enabled
    assert [(part.region, part.works) for part in status.parts] == [("us-east-1", False)]


async def test_check_names_a_missing_right_though_a_region_is_silent(aws, driver):
    aws.double.allowed.remove("ec2:RunInstances")
    aws.double.fail("GetParameter", None, times=3, region="us-west-2")
    status = await driver.provider.audit([None])
    assert (status.lacks, "ec2:RunInstances" in status.detail) == ("permissions", True)


async def test_check_tells_of_an_account_that_aws_has_barred(aws, driver):
    aws.double.fail("RunInstances", "Blocked", "This account is currently blocked")
    status = await driver.provider.audit(["us-east-1"])
    assert (status.enabled, "currently blocked" in status.detail) == (False, True)


async def test_a_start_that_falls_back_to_stopped_is_a_refusal(aws, driver):
    driver.rebuild(listing_lag_seconds=30)
    [request] = await driver.launch()
    await driver.provider.stop(request)
    [instance] = aws.double.instances.values()
    instance.launched_at -= timedelta(minutes=1)  # EC2 gives it to the second.
    aws.double.slow = 10**6
    starting = asyncio.create_task(driver.provider.start(request))
    await eventually(lambda: instance.state == "pending")
    with aws.double.lock:
        instance.advance()
        instance.stop("Client.InvalidKMSKey.InvalidState")
        aws.double.slow = 0
    with pytest.raises(Rejected, match="InvalidKMSKey"):
        await starting


async def test_a_refusal_for_capacity_is_not_repeated(aws, driver):
    aws.double.sold_out.add("us-east-1a")
    with pytest.raises(NoCapacity):
        await driver.launch()
    assert len(aws.created()) == 1


async def test_launches_keep_to_the_rate_that_ec2_allows(aws, driver):
    aws.double.rate_limited = True
    await driver.launch(9)
    assert (len(aws.machines()), aws.double.throttled) == (9, 0)


async def test_another_accounts_view_proves_nothing(aws, driver):
    [request] = await driver.launch()
    driver.rebuild(aws.double.other_account_environ)

    def grow(node):  # A cluster in two accounts could not be taken down from either.
        return driver.provider.choose_sites([node], [node.site])

    for call in driver.provider.find, driver.provider.terminate, grow:
        with pytest.raises(ProviderError, match=f"it is in account {aws.double.account}"):
            await call(request)
    driver.rebuild()


async def test_a_region_that_does_not_answer_hides_no_other(aws, driver):
    [request] = await driver.launch()
    aws.double.fail("DescribeInstances", "InternalError", status=500, times=3, region="us-west-2")
    with pytest.raises(PartlyListed, match="us-west-2") as error:
        await driver.provider.list_owned(INSTALLATION)
    assert [each.node.key for each in error.value.listed] == [request.key]


async def test_credentials_are_read_from_a_profile_and_again_when_it_changes(aws, driver, tmp_path):
    given, file = aws.double.environ, tmp_path / "credentials"
    profile = "[work]\r\naws_access_key_id = {}\r\naws_secret_access_key = {}\r\n"
    file.write_text(profile.format("AKIAOLD", "old"))
    environ = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_ENDPOINT_URL": aws.double.url}
    for name, words in (
        (None, "no credentials in profile default"),
        ("play", "play"),
        ("work", "InvalidClientTokenId"),
    ):
        driver.rebuild(environ | ({"AWS_PROFILE": name} if name else {}))
        await driver.provider.survey([None], is_named=True, afresh=False)
        status = await driver.provider.check()
        assert (status.lacks, words in status.detail) == ("credentials", True)
    file.write_text(profile.format(given["AWS_ACCESS_KEY_ID"], given["AWS_SECRET_ACCESS_KEY"]))
    await asyncio.to_thread(os.utime, file, (1, 1))
    await driver.provider.survey([None], is_named=True, afresh=False)
    assert (await driver.provider.check()).enabled


async def test_what_aws_login_has_saved_signs_us_in(aws, driver, tmp_path):
    keys = {name[0].lower() + name[1:]: str(v) for name, v in aws.double.start_session().items()}
    keys |= {"accountId": aws.double.account, "expiresAt": keys.pop("expiration")}
    saved = {"accessToken": keys, "refreshToken": "-", "dpopKey": "-", "clientId": "-"}
    (tmp_path / f"{hashlib.sha256(b'mine').hexdigest()}.json").write_text(json.dumps(saved))
    (tmp_path / "config").write_text("[default]\nlogin_session = mine\n")
    environ = {"AWS_CONFIG_FILE": f"{tmp_path}/config", "AWS_LOGIN_CACHE_DIRECTORY": str(tmp_path)}
    driver.rebuild(environ, endpoint=aws.double.url)
    await driver.launch()
    assert len(aws.machines()) == 1


async def test_a_web_identity_in_the_users_variables_signs_us_in(aws, driver, tmp_path):
    role, file = f"arn:aws:iam::{aws.double.account}:role/ci", tmp_path / "token"
    file.write_text("a-web-token")
    environ = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(file), "AWS_ROLE_ARN": role}
    driver.rebuild(environ, endpoint=aws.double.url)
    await driver.launch()
    [(_, _, params)] = driver.calls("AssumeRoleWithWebIdentity")
    assert (params["RoleArn"], params["WebIdentityToken"]) == (role, "a-web-token")


async def test_a_capacity_block_is_asked_for_by_id_and_with_no_placement_group(aws, driver):
    aws.allow("Reservations")
    block = aws.double.reserve("us-east-1", "us-east-1a", "m6i.large", 2, block=True)
    aws.double.reserve("us-east-1", "us-east-1a", "m6i.large", 9)  # Someone else's to use.
    driver.rebuild(specific_reservations=[block], prioritize_reservations=True)
    await driver.launch(2)
    for params in aws.created():
        target = params["CapacityReservationSpecification"]["CapacityReservationTarget"]
        assert target == {"CapacityReservationId": block}
        assert (params["InstanceMarketOptions"], "Placement" in params) == (
            {"MarketType": "capacity-block"},
            False,
        )


async def test_the_users_own_network_is_used_and_left_as_it_was(aws, driver):
    ec2 = aws.double.client()

    def named(kind, name):
        return {
            "TagSpecifications": [{"ResourceType": kind, "Tags": [{"Key": "Name", "Value": name}]}]
        }

    vpc = ec2.create_vpc(CidrBlock="10.1.0.0/16", **named("vpc", "lab"))["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.1.1.0/24", AvailabilityZone="us-east-1a")
    group = ec2.create_security_group(GroupName="theirs", Description="-", VpcId=vpc)["GroupId"]
    before = aws.double.leftovers()
    driver.rebuild(vpc_name="lab")
    with pytest.raises(Rejected, match="with a route to the internet"):
        await driver.launch()
    driver.rebuild(vpc_name="lab", use_internal_ips=True, security_group_name="theirs")
    await driver.launch()
    [interface] = aws.created()[0]["NetworkInterfaces"]
    assert (interface["SubnetId"], interface["Groups"]) == (subnet["Subnet"]["SubnetId"], [group])
    await driver.remove_all()
    assert aws.double.leftovers() == before
    assert not driver.calls("AuthorizeSecurityGroupIngress")
    aws.reset()


async def test_narrowing_allowed_cidrs_shuts_what_was_open(aws, driver):
    await driver.launch()
    driver.rebuild(allowed_cidrs="192.0.2.0/24")
    await driver.launch()
    for machine in aws.machines():
        from_outside = [rule for rule in aws.double.vm(machine).rules if rule.protocol == "tcp"]
        assert from_outside == [("192.0.2.0/24", "tcp", 22, 22)]
