import os
from unittest import mock

import pytest

from skybus import Client, Task, _standalone
from skybus_shared.home import Home
from tests.client.relay import relay_to
from tests.client.shell import Shell, clean_environment


@pytest.fixture(scope="module")
def home(server_folder):
    return server_folder("client") / "home"


@pytest.fixture(scope="module")
def client(home):
    """A real standalone server, with a cluster `one` of one node and a cluster `two` of two."""
    with mock.patch.dict(os.environ, clean_environment(home), clear=True):
        client = Client()
    try:
        client.launch(Task.from_command(""), "one")
        client.launch(Task.from_command("", num_nodes=2), "two")
        yield client
    finally:
        try:
            for cluster in client.status():
                client.down(cluster.name)
        finally:
            client.close()
            _standalone.stop(Home(home))


@pytest.fixture(scope="module")
def bare_client(home):
    """A real standalone server, with `sim` and no clusters."""
    home.mkdir()
    (home / "config.yaml").write_text("sim: {enabled: true}")
    with mock.patch.dict(os.environ, clean_environment(home), clear=True):
        client = Client()
    with client:
        yield client
    _standalone.stop(Home(home))


@pytest.fixture
def skybus(client, home, tmp_path):
    yield Shell(home, tmp_path)
    for name in ("one", "two"):
        if client.queue(name, skip_finished=True):
            client.cancel(name, all_jobs=True)


@pytest.fixture
def offline(tmp_path):
    """The command, where it must not start a server."""
    yield Shell(tmp_path / "unused", tmp_path)
    assert not _standalone.stop(Home(tmp_path / "unused"))


@pytest.fixture
def relay(client):
    with relay_to(client.info().endpoint) as relay:
        yield relay


@pytest.fixture
def relayed(client, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    with Client(relay.endpoint, client.token(), workspace="default") as relayed:
        yield relayed
