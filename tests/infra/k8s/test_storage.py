"""Volumes and buckets in pods."""

import json
from uuid import uuid4

import httpx
import pytest
import yaml

from skybus import SkybusError
from tests.infra.k8s.objects import existing, pods
from tests.infra.scenarios import output_of, refusal, task
from tests.seaweed import program
from tests.waiting import until

FUSE = "example.com/fuse"


def claims(bed):
    return bed.kubectl("get", "persistentvolumeclaims", "-A", "-o", "name").split()


def on_node1(folder):
    """A persistent volume made by hand, as the testbed has nothing that provisions them."""
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node1"]}
    spec = {
        "storageClassName": folder,
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": f"/run/{folder}", "type": "DirectoryOrCreate"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": folder},
        "spec": spec,
    }


def test_a_volume_keeps_its_data_between_clusters(bus, bed, skybus, team, contexts, tmp_path):
    contexts(ours={"user": {"token": team}, "namespace": "team"})
    kept, own = (f"{stem}-{uuid4().hex[:8]}" for stem in ("kept", "own"))
    (tmp_path / "volume.yaml").write_text(
        f"name: My_Data\ntype: k8s-pvc\nsize: 1Gi\nconfig: {{storage_class_name: {kept}}}"
    )
    with existing(bed, on_node1(kept), on_node1(own)):
        assert "is ready, on kubernetes/ours" in skybus("volumes", "apply", "volume.yaml").out
        mounts = {"/data": "My_Data", "~/own": {"size": 1, "config": {"storage_class_name": own}}}
        first = {"volumes": mounts, "run": "mkdir /data/a; echo kept >/data/a/f; touch ~/own/g"}
        output_of(bus, bus.launch("a", yaml.safe_dump(first)))
        assert (len(claims(bed)), bed.on("node1", f"ls /run/{own}")) == (2, "g\n")
        assert "in use by cluster a" in skybus("volumes", "delete", "My_Data", "-y", code=1).err
        bus.client.down("a")
        assert len(claims(bed)) == 1
        mounts = {"/in": {"name": "My_Data", "sub_path": "a", "mode": "ro"}}
        second = {"volumes": mounts, "run": "! touch /in/f 2>/dev/null && cat /in/f"}
        assert output_of(bus, bus.launch("b", yaml.safe_dump(second))) == "kept\n"
        bus.client.down("b")
        bus.client.volumes.delete("My_Data")
        assert not claims(bed)


def test_a_claim_that_was_adopted_stays_and_a_host_path_is_emptied_if_asked(bus, bed):
    volumes, folder = bus.client.volumes, f"/run/cache-{uuid4().hex[:8]}"
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "3Gi"}}}
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "theirs"}}
    with pytest.raises(SkybusError, match="has none by that name"):
        volumes.apply(name="theirs", type="k8s-pvc", use_existing=True)
    with existing(bed, head | {"spec": spec}):
        volumes.apply(name="theirs", type="k8s-pvc", use_existing=True)
        assert (volumes.get("theirs").size, volumes.get("theirs").access_mode) == (
            3,
            "ReadWriteMany",
        )
        impatient = {"kubernetes": {"provision_timeout": 0}}
        assert "unbound" in refusal(bus, task(bed, volumes={"/v": "theirs"}, config=impatient))
        until(lambda: not volumes.get("theirs").used_by)
        volumes.delete("theirs")
        assert claims(bed) == ["persistentvolumeclaim/theirs"]

    config = {"host_path": folder, "cleanup_on_deletion": True}
    volumes.apply(name="cache", type="k8s-hostpath", config=config)
    output_of(bus, bus.launch("a", task(bed, "touch /cache/.f", volumes={"/cache": "cache"})))
    host = pods(bed)[0]["spec"]["nodeName"]
    bus.client.down("a")
    assert bed.on(host, f"ls -A {folder}") == ".f\n"
    volumes.delete("cache")
    assert bed.on(host, f"ls -A {folder}") == ""
    until(lambda: not pods(bed))


def test_a_pod_mounts_a_bucket_only_if_the_settings_allow_fuse(bus, bed):
    from tests.buckets import bucket_server  # It is slow to import.

    # These two stand in for a device plugin, which the testbed lacks.
    offer = json.dumps({"status": {"capacity": {FUSE: "9"}, "allocatable": {FUSE: "9"}}})
    bed.kubectl("patch", "node", "node1", "--subresource", "status", "-p", offer)
    device = {
        "volumes": [{"name": "fuse", "hostPath": {"path": "/dev/fuse"}}],
        "containers": [{"volumeMounts": [{"name": "fuse", "mountPath": "/dev/fuse"}]}],
    }
    with bucket_server(host=f"10.215.{bed.id}.1") as s3:
        for path, body in ("sets", b""), ("sets/f", b"in a bucket\n"):
            headers = {"x-amz-acl": "public-read"}
            httpx.put(f"{s3.url}/{path}", content=body, headers=headers, trust_env=False)
        storage = {"stores": {"s3/lab": {"endpoint": s3.url}}, "default_store": "s3/lab"}
        storage["rclone"] = str(program("rclone"))
        text = task(bed, "cat /sets/f", file_mounts={"/sets": {"source": "s3://sets"}})

        bus.configure(**bed.settings(pod_config={"spec": device}), storage=storage)
        job, _ = bus.finish(bus.launch("a", text))
        assert "lacks SYS_ADMIN" in job.reason
        assert "`kubernetes.fuse`" in job.reason

        bus.configure(**bed.settings(pod_config={"spec": device}, fuse=FUSE), storage=storage)
        assert output_of(bus, bus.launch("b", text)).endswith("in a bucket\n")
        bus.client.down("b")
