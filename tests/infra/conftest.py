"""Each testbed's package gives `bed` and `_deployment`, which last until its tests are over."""

import pytest

from tests.infra import beds
from tests.system.deployment import ALL_BUT_PROVISIONER, Deployment


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(300, func_only=True))  # A first start installs a lot.


def started(kind):
    if reason := beds.why_impossible():
        pytest.skip(reason)
    with kind() as bed:
        yield bed


def deployed(bed, server_folder):
    with Deployment(server_folder("infra"), **bed.environ) as deployment:
        deployment.spawn("gateway", ALL_BUT_PROVISIONER)
        yield deployment


@pytest.fixture
def bus(bed, _deployment, tmp_path, monkeypatch):
    """After each test, `down` must leave no process, pod, allocation or file of ours."""
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    _deployment.configure(**bed.settings())
    _deployment.start("gateway", "provisioner")
    yield _deployment
    _deployment.start("gateway", "provisioner")
    _deployment.down_all()
    bed.assert_clean()
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    _deployment.assert_never_told(bed.password)


@pytest.fixture
def skybus(bus, tmp_path):
    return bus.shell(tmp_path)
