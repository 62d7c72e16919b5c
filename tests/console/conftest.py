import pytest

from tests.console.browsing import CHROMIUM, Visitor, chromium
from tests.system.deployment import SERVICES, TOKEN, Deployment
from tests.system.managing import Managing
from tests.system.serving import Serving

EVERY_SERVICE = (*SERVICES, "billing", "alerts")


@pytest.fixture(scope="session")
def browser():
    if not CHROMIUM:
        pytest.fail("The console's tests need `chromium` on PATH.", pytrace=False)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def _services(server_folder):
    with Deployment(server_folder("console")) as deployment:
        deployment.start(*EVERY_SERVICE)
        yield deployment


@pytest.fixture
def bus(_services, tmp_path, monkeypatch):
    """Every service in a process of its own, with the simulated cloud. Ended jobs stay."""
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    _services.configure(sim={"enabled": True})
    yield _services
    _services.configure(sim={"enabled": True})
    _services.start(*EVERY_SERVICE)
    _services.down_all()
    assert not _services.machines()


@pytest.fixture
def jobs(bus):
    yield Managing(bus)
    for cluster in bus.client.status(all_users=True, skip_managed=True):
        bus.client.down(cluster.name)
    Managing(bus).cancel(all_users=True)
    Managing(bus).clear()


@pytest.fixture
def serve(bus):
    with Serving(bus) as serving:
        yield serving


@pytest.fixture
def visit(browser, bus):
    """Opens a page in a browser of its own: for the admin, another token's user, or nobody."""
    visitors = []

    def open_page(path="/", token=TOKEN, **options):
        visitors.append(visitor := Visitor(browser, bus.url("gateway"), token, **options))
        visitor.page.goto(path)
        return visitor.page

    yield open_page
    for visitor in visitors:
        visitor.context.close()
    assert not [fault for visitor in visitors for fault in visitor.faults]
