"""A module may override `doubles` with `hosted`, for real hosts, and `cloud_name` with one name."""

import json
from contextlib import ExitStack
from functools import cache
from importlib import import_module

import pytest

from tests.infra import beds
from tests.infra.clouds.accounts import NO_WAY_OUT
from tests.infra.clouds.calling import Driver
from tests.infra.clouds.gpu.double import CLOUDS
from tests.infra.clouds.vms import NoVms, Vms
from tests.system.deployment import SERVICES, Deployment


def started_on_demand(vms):
    with ExitStack() as stack:

        @cache
        def double_of(name):
            module = import_module(f"tests.infra.clouds.gpu.{name}.double")
            return stack.enter_context(module.Double(vms))

        yield double_of


@pytest.fixture(scope="package")
def hosted():
    if reason := beds.why_impossible():
        pytest.skip(reason)
    with Vms(offset=50) as vms:  # AWS's and GCP's may be up on another worker.
        yield from started_on_demand(vms)


@pytest.fixture(scope="package")
def hostless():
    with NoVms() as vms:
        yield from started_on_demand(vms)


@pytest.fixture
def doubles(hostless):
    return hostless


@pytest.fixture(params=CLOUDS)
def cloud_name(request):
    return request.param


@pytest.fixture
def cloud(doubles, cloud_name):
    """Each test starts with an empty account, and must leave it so."""
    double = doubles(cloud_name)
    double.reset()
    yield double
    left = double.leftovers()
    double.reset()
    assert not left


@pytest.fixture
async def driver(cloud, tmp_path):
    driver = Driver(cloud, tmp_path)
    yield driver
    cloud.heal()
    cloud.revoked = cloud.other_account = False
    driver.rebuild()
    try:
        await driver.remove_all()
    finally:
        await driver.close()


@pytest.fixture(scope="module")
def _deployment(hosted, server_folder):
    with Deployment(server_folder("gpu-clouds"), **NO_WAY_OUT) as deployment:
        deployment.spawn("gateway", SERVICES)
        deployment.start("gateway")
        yield deployment


@pytest.fixture
def bus(cloud, _deployment):
    _deployment.home.environment_file.write_text(json.dumps(cloud.environ | NO_WAY_OUT))
    _deployment.configure(**{cloud.name: cloud.section()})
    yield _deployment
    _deployment.down_all()
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    _deployment.assert_never_told("Traceback", "PRIVATE KEY", cloud.secret)
