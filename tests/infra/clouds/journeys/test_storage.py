"""Disks, clones and buckets."""

import os
from unittest import mock

import pytest

from tests.infra.beds import ENVIRON
from tests.infra.clouds.journeys.steps import configure, task
from tests.infra.scenarios import output_of, refusal
from tests.seaweed import program


def test_a_disk_is_formatted_once_and_keeps_its_data_over_a_stop_and_a_down(cloud, bus, skybus):
    cloud.allow("Volumes")
    place = {"aws": "aws/us-east-1/us-east-1b", "gcp": "gcp/us-central1"}[cloud.name]
    apply = "volumes", "apply", "-n", "data", "--infra", place, "--size", "10"
    assert "a month" in skybus(*apply, code=1).err
    skybus(*apply, "-y")
    mounts = "volumes: {/data: data, ~/same: {name: data, mode: ro}, /scratch: {size: 10}}"
    script = "echo kept >/data/f; touch /scratch/f; ! touch ~/same/f; stat -fc %T /scratch"
    said = output_of(bus, bus.launch("a", task(None, script, more=mounts)))
    assert said.endswith("Read-only file system\next2/ext3\n")
    bus.client.stop("a")
    assert "cluster a has it" in refusal(bus, task(None, "true", more=mounts))
    bus.client.start("a")
    assert output_of(bus, bus.submit("a", "cat ~/same/f /scratch/f")) == "kept\n"
    bus.client.down("a")
    again = task(None, "cat /other/f", more="volumes: {/other: data}")
    assert output_of(bus, bus.launch("b", again)) == "kept\n"
    bus.client.down("b")
    bus.client.volumes.delete("data")


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_a_disk_that_is_adopted_or_has_unknown_data_is_never_formatted(cloud, bus):
    cloud.allow("Volumes")
    client, volumes = cloud.double.client(), bus.client.volumes
    theirs = client.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    volumes.apply(name=theirs, infra="aws/us-east-1", use_existing=True)
    volumes.apply(name="ours", infra="aws/us-east-1/us-east-1a", size=1)
    disks = cloud.double.region("us-east-1").volumes
    disks[volumes.get("ours").resource]["disk"].file.write(b"a database's own format")
    for name, cause in (theirs, "adopted is not formatted"), ("ours", "it is left as it is"):
        job, _ = bus.finish(bus.launch("a", task(None, "true", more=f"volumes: {{/v: {name}}}")))
        assert cause in job.reason
        bus.client.down("a")
        volumes.delete(name)
    assert list(disks) == [theirs]
    assert not any(disks[theirs]["disk"].file.read(2**16))
    client.delete_volume(VolumeId=theirs)


def test_a_stopped_cluster_keeps_its_disk_and_can_be_cloned(cloud, bus, skybus):
    cloud.allow("`--clone-disk-from`", *["Your own images"] * (cloud.name == "gcp"))
    output_of(bus, bus.launch("old", task(cloud, "echo kept | sudo tee /opt/mark")))
    cloning = "launch", "-y", "-c", "new", "--cpus", 2, "--clone-disk-from", "old"
    assert "Run `skybus stop old` first" in skybus(*cloning, "true", code=1).err
    bus.client.stop("old")
    assert list(cloud.machines().values()) == ["stopped"]
    assert "cannot leave that cloud" in skybus(*cloning, "--infra", "local", "true", code=1).err
    assert skybus(*cloning, "cat /opt/mark").out == "kept\n"
    assert "only for a new one" in skybus(*cloning, "true", code=1).err
    other = "launch", "-y", "-c", "old", "--disk-size", 500
    assert "not launched with image gpu" in skybus(*other, "--image-id", "gpu", "true", code=1).err
    assert "keeps the disk_size" in skybus(*other, "true").err
    assert output_of(bus, bus.submit("old", "cat /opt/mark")) == "kept\n"


def test_a_bucket_is_mounted_through_sudo_and_is_back_after_a_stop(bus, aws, accounts, tmp_path):
    from tests.buckets import bucket_server  # It is slow to import.

    with mock.patch.dict(os.environ, ENVIRON, clear=True):  # With a way out, to fetch it.
        rclone = str(program("rclone"))
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = a\naws_secret_access_key = b\n")
    with bucket_server(host=aws.double.vms.gateway) as s3:
        lab = {"endpoint": s3.url, "credentials_file": str(tmp_path / "keys")}
        lab |= {"temporary_credentials": False, "lend_keys": True}
        storage = {"stores": {"s3/lab": lab}, "rclone": rclone}
        configure(bus, accounts, {"storage": storage})
        mounts = "file_mounts: {/data: {name: on-a-vm, mode: MOUNT_CACHED}}"
        output_of(bus, bus.launch("a", task(aws, "id -u >/data/uid", more=mounts)))
        bus.client.stop("a")
        bus.client.start("a")
        script = "sudo find /data -type f; cat /data/uid"
        *_, found, uid = output_of(bus, bus.submit("a", script)).splitlines()
        assert (found, int(uid) > 0) == ("/data/uid", True)
        bus.client.down("a")
