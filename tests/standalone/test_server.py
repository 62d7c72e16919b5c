"""The whole standalone server, started as commands start it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from skybus import Client, NotFoundError
from skybus._standalone import StartError, ensure_running, running, stop
from skybus_shared.home import Home
from skybus_shared.runtime.nats_accounts import USERS
from skybus_standalone import listeners
from skybus_standalone.services import ROLES
from skybus_standalone.supervisor import back_off
from tests.backends import Backends
from tests.standalone.probes import script, status_of
from tests.waiting import LIMIT_SECONDS, alive, until

CALLER = """
from skybus import _standalone
from skybus_shared.home import Home
home = Home.current()
"""
RACER = """
server = _standalone.ensure_running(home, on_start=lambda: print("starting"))
print(server.endpoint, server.pids["supervisor"])
"""


def call(home, code, **options):
    environ = {**os.environ, "SKYBUS_HOME": str(home.root)}
    command = [sys.executable, "-P", "-c", CALLER + code]
    return subprocess.Popen(command, env=environ, text=True, **options)


def ready(server):
    return status_of(server.endpoint, "/readyz") == 200


@pytest.fixture(scope="module")
def raced(server_folder):
    """A server that ten callers raced to start, from a folder and a shell full of traps."""
    folder = server_folder("raced")
    home = Home(folder / ("a long, spaced hôme " * 6))
    (folder / "psutil.py").write_text("raise SystemExit('imported from the working folder')")
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith(("SKYBUS_", "OTEL_")):
                patch.delenv(name)
        patch.setenv("BANK_PIN", "1234")
        patch.setenv("AWS_PROFILE", "work")
        patch.setenv("DIGITALOCEAN_CONTEXT", "default")  # Not a key, so nothing is contacted.
        patch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a")
        racers = [call(home, RACER, cwd=folder, stdout=subprocess.PIPE) for _ in range(10)]
        try:
            yield home, [line for racer in racers for line in racer.communicate()[0].splitlines()]
        finally:
            stop(home)


def test_ten_racing_callers_start_one_server(raced):
    home, said = raced
    server = running(home)
    assert sorted(said) == [f"{server.endpoint} {server.pids['supervisor']}"] * 10 + ["starting"]
    assert server.pids.keys() == {"supervisor", "services", "postgres", "nats"}
    assert not server.outdated
    assert status_of(server.endpoint, "/healthz") == 200


def test_the_first_command_hands_over_what_only_a_provider_asks_for(raced):
    saved = json.loads(raced[0].environment_file.read_text())
    assert (saved["DIGITALOCEAN_CONTEXT"], "BANK_PIN" in saved) == ("default", False)


def test_dashboard_signs_the_owner_in(raced):
    home, _ = raced
    command = [sys.executable, "-m", "skybus", "dashboard", "--no-browser"]
    link = subprocess.check_output(command, env={"SKYBUS_HOME": str(home.root)}, text=True)
    url, _, code = link.strip().partition("/#code=")
    assert url == running(home).endpoint
    with httpx.Client(base_url=url, headers={"Origin": url}, trust_env=False) as browser:
        assert "<title>Skybus" in browser.get("/").text
        key = browser.post("/auth/console", json={"code": code}).json()["key"]
        assert browser.get("/v1/info").status_code == 401
        info = browser.get("/v1/info", headers={"Skybus-Session-Key": key}).json()
    assert (info["role"], info["shared"], info["workspaces"]) == ("admin", False, ["default"])


def test_the_users_shell_and_the_servers_secrets_stay_apart(raced):
    home, _ = raced
    server = running(home)
    environ = psutil.Process(server.pids["services"]).environ()
    assert environ["OTEL_RESOURCE_ATTRIBUTES"] == "team=a"
    assert not {"BANK_PIN", "AWS_PROFILE"} & environ.keys()
    passwords = [urlsplit(url).password for name, url in environ.items() if name.endswith("_URL")]
    assert len(set(passwords)) == len(ROLES) + 1 + len(USERS)  # With Postgres's administrator.
    commands = [word for pid in server.pids.values() for word in psutil.Process(pid).cmdline()]
    public = " ".join([*commands, home.server_log.read_text()])
    assert not [secret for secret in (*passwords, server.token) if secret in public]
    assert not [path for path in (home.root, *home.root.iterdir()) if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("option", [{"separate": True}, {"host": "localhost"}, {"port": 1}])
def test_an_option_that_differs_from_the_running_servers_is_an_error(raced, option):
    with pytest.raises(StartError, match=f"already running with {next(iter(option))}="):
        ensure_running(raced[0], **option)


@pytest.mark.parametrize("name", ["postgres", "nats", "services"])
def test_a_killed_process_is_replaced(raced, name):
    home, _ = raced
    before = running(home)
    os.kill(before.pids[name], signal.SIGKILL)
    until(lambda: running(home).pids[name] != before.pids[name])
    # Not refused while the services start: the supervisor holds the socket.
    assert status_of(before.endpoint, "/healthz") == 200
    until(lambda: ready(before))
    assert running(home).pids["supervisor"] == before.pids["supervisor"]


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")
def test_nats_is_replaced_once_a_write_has_failed(raced):
    """It would refuse every later message, however much room there was by then."""
    before = running(raced[0])
    psutil.Process(before.pids["nats"]).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    with Client(before.endpoint, before.token) as client, pytest.raises(NotFoundError):
        client.wait(client.jobs.cancel(7, wait=False), timeout=LIMIT_SECONDS)
    assert running(raced[0]).pids["nats"] != before.pids["nats"]


def test_life_through_a_killed_supervisor_and_a_reboot(home, port):
    first = ensure_running(home, port=port)
    os.kill(first.pids["supervisor"], signal.SIGKILL)
    until(lambda: running(home) is None)

    second = ensure_running(home)
    assert (second.endpoint, second.token) == (f"http://127.0.0.1:{port}", first.token)
    assert not any(map(alive, first.pids.values()))

    for process in (
        supervisor := psutil.Process(second.pids["supervisor"]),
        *supervisor.children(True),
    ):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(map(alive, second.pids.values())))
    if (scratch := home.postgres / "scratch").exists():
        shutil.rmtree(scratch.readlink())
    (home.run / "supervisor.lock").write_text(str(os.getpid()))
    third = ensure_running(home)
    until(lambda: ready(third))

    os.kill(third.pids["supervisor"], signal.SIGKILL)
    assert stop(home) is True
    assert not any(map(alive, third.pids.values()))
    assert stop(home) is False


def test_separate_services_on_external_servers_in_the_foreground(home, tmp_path, monkeypatch):
    with Backends(tmp_path / "external") as backends:
        for name, url in backends.environment().items():
            monkeypatch.setenv(name, url)
        code = "_standalone.run_in_foreground(home, separate=True)"
        with (tmp_path / "stderr").open("w") as log, call(home, code, stderr=log) as foreground:
            try:
                server = until(lambda: running(home) or foreground.poll())
                assert server.pids.keys() == {"supervisor", *ROLES}
                assert server.pids["supervisor"] == foreground.pid
                until(lambda: ready(server))
            finally:
                foreground.send_signal(signal.SIGINT)
    assert foreground.returncode == 0
    assert not any(map(alive, server.pids.values()))
    assert not home.postgres.exists()
    said = [json.loads(line) for line in (tmp_path / "stderr").read_text().splitlines()]
    assert f"serving at {server.endpoint}" in [line["message"] for line in said]


def test_a_deleted_home_starts_afresh_and_its_old_server_ends(home):
    old = ensure_running(home)
    home.root.rename(home.root.with_name("trash"))
    new = ensure_running(home)
    until(lambda: not any(map(alive, old.pids.values())))
    assert new.token != old.token
    assert running(home) == new
    assert stop(home) is True
    assert not any(map(alive, new.pids.values()))


def test_a_program_that_cannot_start_is_named_with_its_last_words(home, tmp_path, monkeypatch):
    body = '[ "$1" = --version ] && echo v2.11.0 && exit; echo "disk on fire"; exit 3'
    monkeypatch.setenv("SKYBUS_NATS_BIN", str(script(tmp_path / "nats", body)))
    with pytest.raises(StartError, match=r"nats cannot start.*status 3.*\n.*disk on fire") as error:
        ensure_running(home)
    assert str(home.server_log) in str(error.value)
    assert stop(home) is False


def test_a_port_in_use_is_named(home):
    with listeners.listen() as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StartError, match=f"port {port}.*in use"):
            ensure_running(home, port=port)


def test_a_home_that_is_a_file_is_named(home):
    home.root.touch()
    with pytest.raises(StartError, match=r"Cannot use .* as SKYBUS_HOME"):
        ensure_running(home)


def test_the_usual_port_then_the_homes_last_one(home, monkeypatch):
    def chosen():
        with listeners.listen_for_gateway(home, "127.0.0.1", None) as listener:
            return listener.getsockname()[1]

    home.create()
    with socket.create_server(("127.0.0.1", 0)) as other_home:
        usual = other_home.getsockname()[1]
        monkeypatch.setattr(listeners, "USUAL_PORT", usual)
        assert chosen() == chosen() != usual
    assert chosen() == usual


@pytest.mark.parametrize(("ends", "seconds"), [(1, 0), (2, 0.1), (4, 0.4), (9, 5), (10**6, 5)])
def test_back_off(ends, seconds):
    assert back_off(ends) == seconds
