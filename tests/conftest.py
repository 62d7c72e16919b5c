import gc
import os
import shutil
import signal
import tempfile
from contextlib import nullcontext
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from skybus_shared.environment import CREDENTIAL_VARIABLES, select
from tests import scratch
from tests.ports import held_port

pytest.register_assert_rewrite(
    *("tests.infra.beds", "tests.infra.scenarios"),
    *("tests.system.deployment", "tests.system.problems", "tests.system.serving"),
)
# The slowest, so that no worker is left to finish one alone. Those in `infra` mostly wait.
_FIRST = (
    *("system/", "client/"),
    *("infra/k8s/", "infra/slurm/", "infra/ssh/", "infra/clouds/"),
    *("long/test_manual", "long/buckets/", "long/test_replicas", "long/test_serving"),
)


@pytest.fixture(scope="session", autouse=True)
def _no_real_infrastructure(tmp_path_factory):
    """The developer's own hosts, contexts and accounts would be enabled, and then contacted."""
    providers = (point.load() for point in entry_points(group="skybus.providers"))
    theirs = [name for provider in providers for name in getattr(provider, "variables", ())]
    with pytest.MonkeyPatch.context() as patch:
        for name in select(os.environ, (*CREDENTIAL_VARIABLES, *theirs, "SSH_AUTH_SOCK")):
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture(scope="session")
def server_folder(tmp_path_factory):
    """`server_folder(name)` makes one for a server's data. Its logs end up in pytest's folder."""
    disk = tmp_path_factory.mktemp("servers")
    with scratch.in_memory(keep_logs_in=disk) if scratch.has_room() else nullcontext(disk) as root:
        yield lambda name: Path(tempfile.mkdtemp(prefix=f"{name}-", dir=root))


@pytest.fixture
def port():
    with held_port() as port:
        yield port


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(50_000)  # At the usual 700, each import has all earlier ones walked again.


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("git") and not shutil.which("git"):
        pytest.skip("git is not installed")


def pytest_itemcollected(item):
    """The tests of a package share servers, as those of a file do, so they go to one worker."""
    if not item.get_closest_marker("xdist_group"):
        sharing = item.getparent(pytest.Package) or item.getparent(pytest.Module)
        item.add_marker(pytest.mark.xdist_group(sharing.path.stem))


def pytest_collection_modifyitems(items):
    def rank(item):
        matching = (n for n, start in enumerate(_FIRST) if item.nodeid.startswith(f"tests/{start}"))
        return next(matching, len(_FIRST))

    items.sort(key=rank)
