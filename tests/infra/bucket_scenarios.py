"""Buckets on hosts where we are an ordinary user, against SeaweedFS and with real FUSE."""

import pytest

from tests.infra.scenarios import output_of, task
from tests.seaweed import KEY, SECRET, seaweed


@pytest.fixture(scope="package", autouse=True)  # So it has warmed up by the time it is needed.
def weed(bed, server_folder):
    with seaweed(server_folder("seaweed"), bed.our_address, sts=True) as server:
        yield server


def add_store(bus, bed, weed, **sections):
    """The server fetches rclone from conda-forge, and sends it to the nodes."""
    keys = f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    (bus.home.root / "keys").write_text(keys)
    lab = {"endpoint": weed.url, "credentials_file": "keys", "buckets": "b*"}
    storage = {"stores": {"s3/lab": lab}, "default_store": "s3/lab"}
    bus.configure(**bed.settings() | sections, storage=storage)


class WithBuckets:
    def test_each_node_mounts_a_bucket_and_leaves_nothing(self, bus, bed, weed):
        add_store(bus, bed, weed)
        bucket = weed.new_bucket({"in": b"read"})
        mount = {"source": f"s3://{bucket}", "type": "MODEL_CHECKPOINT_RW"}
        script = "cp /data/in /data/$SKYBUS_NODE_RANK"
        job = bus.launch("a", task(bed, script, file_mounts={"/data": mount}, num_nodes=2))
        output_of(bus, job)
        assert weed.contents(bucket) == dict.fromkeys(("in", "0", "1"), b"read")

    def test_a_container_sees_a_mount(self, bus, bed, weed):
        add_store(bus, bed, weed)
        bucket = weed.new_bucket({"in": b"read"})
        text = task(
            bed,
            "cp /data/in ~/more/out; cat /copied/in",
            resources={"image_id": "docker:busybox:1"},
            envs=bed.login(),
            file_mounts={
                "/data": {"source": f"s3://{bucket}"},
                "~/more": {"source": f"s3://{bucket}/more"},
                "/copied": f"s3://{bucket}",
            },
        )
        assert output_of(bus, bus.launch("boxed", text)).endswith("\nread")
        assert weed.contents(bucket)["more/out"] == b"read"
