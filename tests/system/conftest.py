import pytest

from tests.system.deployment import CONFIG, SERVICES, Deployment
from tests.system.managing import Managing
from tests.system.receiver import trace_receiver
from tests.system.serving import Serving


@pytest.fixture(scope="session")
def traces():
    with trace_receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def _separate_services(server_folder, traces):
    seldom = traces.settings | {"OTEL_BSP_SCHEDULE_DELAY": "2000"}  # Few tests wait for a span.
    with Deployment(server_folder("system"), **seldom) as deployment:
        deployment.start(*SERVICES)
        yield deployment


@pytest.fixture
def bus(_separate_services, tmp_path, monkeypatch):
    """Each service in a process of its own. A test may kill any; the next gets them back."""
    deployment = _separate_services
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    yield deployment
    deployment.home.config_file.write_text(CONFIG)
    for name in set(deployment.processes) - set(SERVICES):
        deployment.kill(name)
    deployment.start(*SERVICES)
    deployment.down_all()
    assert not list(deployment.home.providers.glob("local/*"))
    assert not deployment.node_homes()
    assert not deployment.stream("SKYBUS_DEAD_LETTERS")
    assert not deployment.backends.denials()


@pytest.fixture
def skybus(bus, tmp_path):
    return bus.shell(tmp_path)


@pytest.fixture
def jobs(bus):
    bus.configure(sim={"enabled": True})
    yield Managing(bus)
    bus.start(*SERVICES)
    Managing(bus).clear()
    assert not bus.machines()


@pytest.fixture
def serve(bus):
    bus.configure(sim={"enabled": True})
    with Serving(bus) as serving:
        yield serving
        bus.start(*SERVICES)
    assert not bus.machines()
