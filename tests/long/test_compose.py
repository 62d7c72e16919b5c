"""Runs what docker-compose.yml says as plain processes, since tests have no Docker engine."""

import os
import re
import secrets
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from skybus_standalone import builds, listeners
from skybus_standalone.services import ROLES
from tests.backends import Backends
from tests.waiting import until

TEXT = (Path(__file__).parents[2] / "docker-compose.yml").read_text()
SECRETS = {name: secrets.token_hex(32) for name in re.findall(r"\$\{(\w+):\?\}", TEXT)}
COMPOSE = yaml.safe_load(
    re.sub(r"\$\{(\w+):[?-](.*?)\}", lambda match: SECRETS.get(match[1], match[2]), TEXT)
)
SERVICES = COMPOSE["services"]
PROCESSES = [*ROLES, "load-balancer"]
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])


def environment_of(name, backends, folder):
    """The container's variables, with only the hosts and folders moved to this machine's."""
    volumes = dict(reversed(entry.split(":")[:2]) for entry in SERVICES[name].get("volumes", []))
    socket = urlsplit(backends.admin_database_url).query
    environ = {"PATH": PATH, "HOME": str(folder)}
    for key, value in SERVICES[name]["environment"].items():
        if value and value.startswith("/"):
            environ[key] = str(folder / volumes.get(value, f"{name}-container{value}"))
        elif value:
            environ[key] = value.replace("@postgres/postgres", f"@/postgres?{socket}")
    for key in environ.keys() & {"SKYBUS_NATS_URL", "SKYBUS_ADMIN_DATABASE_URL"}:
        environ[key] = backends.environment()[key]
    return environ


def test_every_service_gets_ready(tmp_path):
    with Backends(tmp_path) as backends, ExitStack() as stack:
        environ = environment_of("init", backends, tmp_path)
        subprocess.run(SERVICES["init"]["command"], env=environ, check=True, timeout=60)
        checks = []
        for name in PROCESSES:
            with listeners.listen() as free:
                port = str(free.getsockname()[1])
            environ = environment_of(name, backends, tmp_path)
            inside = environ["SKYBUS_LISTEN"].rpartition(":")[2]
            environ["SKYBUS_LISTEN"] = f"127.0.0.1:{port}"
            process = stack.enter_context(subprocess.Popen(SERVICES[name]["command"], env=environ))
            stack.callback(process.kill)
            check = [word.replace(inside, port) for word in SERVICES[name]["healthcheck"]["test"]]
            checks.append((process, check[1:]))

        def healthy(process, check):
            assert process.poll() is None, f"{process.args} exited"
            return subprocess.run(check, env={"PATH": PATH}, capture_output=True).returncode == 0

        until(lambda: all(healthy(*pair) for pair in checks))
        for process, _ in checks:
            process.terminate()
        assert [process.wait(30) for process, _ in checks] == [0] * len(PROCESSES)


def test_only_the_gateway_and_the_endpoints_are_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {
        "gateway": ["127.0.0.1:46590:46590"],
        "load-balancer": ["127.0.0.1:30001-30020:30001-30020"],
    }


def test_only_init_has_the_password_that_postgres_is_given():
    postgres = SERVICES["postgres"]["environment"]
    admin = urlsplit(SERVICES["init"]["environment"]["SKYBUS_ADMIN_DATABASE_URL"])
    assert admin.username == postgres["POSTGRES_USER"]
    assert admin.password == postgres["POSTGRES_PASSWORD"]
    assert not [name for name in PROCESSES if admin.password in str(SERVICES[name])]


def test_nats_accepts_its_configuration_and_syncs_every_write(tmp_path):
    content = COMPOSE["configs"]["nats"]["content"]
    url = urlsplit(SERVICES["gateway"]["environment"]["SKYBUS_NATS_URL"])
    assert f'user: {url.username}, password: "{url.password}"' in content
    assert "sync_interval: always" in content
    (tmp_path / "nats.conf").write_text(content)
    subprocess.run([builds.find_nats(os.environ), "-t", "-c", tmp_path / "nats.conf"], check=True)
