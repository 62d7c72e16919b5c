import os
from uuid import uuid4

import pytest

from tests.long.buckets.steps import points_of, rclones
from tests.long.valve import valve_to
from tests.seaweed import KEY, SECRET, program, seaweed
from tests.system.deployment import ALL_BUT_PROVISIONER, Deployment
from tests.system.managing import Managing
from tests.waiting import alive

NODES = {"may-read": ["Read", "List"], "may-not": ["Read:another"]}


@pytest.fixture(scope="package")
def weed(server_folder):
    with seaweed(server_folder("seaweed"), sts=True, users=NODES) as server:
        yield server


@pytest.fixture(scope="package")
def valve(weed):
    with valve_to(weed.url) as valve:
        yield valve


@pytest.fixture(scope="package")
def _deployment(weed, server_folder):
    keys = {
        "SKYBUS_STORE_S3_LAB_ACCESS_KEY_ID": KEY,
        "SKYBUS_STORE_S3_LAB_SECRET_ACCESS_KEY": SECRET,
    }
    with Deployment(server_folder("buckets"), **keys) as deployment:
        deployment.spawn("gateway", ALL_BUT_PROVISIONER)
        yield deployment


@pytest.fixture
def configure(_deployment, weed, valve):
    def configure(patience=60, rclone=None, **store):
        lab = {"endpoint": weed.url, "node_endpoint": valve.url, "buckets": "b*", **store}
        storage = {"stores": {"s3/lab": lab}, "default_store": "s3/lab"}
        storage |= {"rclone": str(rclone or program("rclone")), "patience_seconds": patience}
        _deployment.configure(storage=storage, sim={"enabled": True})

    return configure


@pytest.fixture
def bus(_deployment, configure, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    monkeypatch.chdir(tmp_path)
    configure()
    _deployment.start("gateway", "provisioner")
    yield _deployment
    configure()
    _deployment.start("gateway", "provisioner")
    points = [point for home in _deployment.node_homes() for point in points_of(home)]
    running = rclones(_deployment)
    Managing(_deployment).cancel(all=True)
    _deployment.down_all()
    Managing(_deployment).clear()
    assert not [point for point in points if os.path.lexists(point)]
    assert not [process for process in running if alive(process.pid)]
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    _deployment.assert_never_told(SECRET)


@pytest.fixture
def name():
    return f"made-{uuid4().hex[:8]}"
