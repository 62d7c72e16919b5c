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

from skybus_standalone import builds
from skybus_standalone.services import ROLES
from tests.backends import Backends
from tests.ports import held_port
from tests.waiting import until

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docker-compose.yml").read_text()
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
            port = str(stack.enter_context(held_port()))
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


def test_only_what_users_reach_is_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {
        "gateway": ["127.0.0.1:46590:46590"],
        "load-balancer": ["127.0.0.1:30001-30020:30001-30020"],
        "nats": ["127.0.0.1:4222:4222"],
        "prometheus": ["127.0.0.1:9090:9090"],
        "grafana": ["127.0.0.1:3000:3000"],
    }


def mounted(name, inside):
    """The file of this repository that a container has at this path."""
    for source, target, *_ in (volume.split(":") for volume in SERVICES[name]["volumes"]):
        if source.startswith("./") and Path(inside).is_relative_to(target):
            return ROOT / source / Path(inside).relative_to(target)
    raise AssertionError(f"{name} has nothing at {inside}")


def test_prometheus_scrapes_every_process_and_grafana_finds_it_and_the_dashboards():
    def read(name, inside):
        return yaml.safe_load(mounted(name, inside).read_text())

    config = read("prometheus", SERVICES["prometheus"]["command"][0].removeprefix("--config.file="))
    groups = (group for job in config["scrape_configs"] for group in job["static_configs"])
    assert {target for group in groups for target in group["targets"]} == {
        SERVICES[name]["environment"]["SKYBUS_LISTEN"].replace("0.0.0.0", name)
        for name in PROCESSES
    }
    [source] = read("grafana", "/etc/grafana/provisioning/datasources/prometheus.yml")[
        "datasources"
    ]
    assert source["url"] == f"http://prometheus:{SERVICES['prometheus']['ports'][0].split(':')[-1]}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    [boards] = read("grafana", "/etc/grafana/provisioning/dashboards/skybus.yml")["providers"]
    assert len(list(mounted("grafana", boards["options"]["path"]).glob("*.json"))) == 5
    settings = SERVICES["grafana"]["environment"]
    assert mounted("grafana", settings["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    assert settings["GF_SECURITY_ADMIN_PASSWORD"] == SECRETS["SKYBUS_GRAFANA_PASSWORD"]


def test_the_manual_makes_every_secret():
    [words] = re.findall(r"for name in (.*)", (ROOT / "docs/server.md").read_text())
    names = subprocess.check_output(["bash", "-c", f"echo {words}"], text=True).split()
    assert {f"SKYBUS_{name}" for name in names} == SECRETS.keys()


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
    (tmp_path / "nats.conf").write_text(content.replace("$$", "$"))
    subprocess.run([builds.find_nats(os.environ), "-t", "-c", tmp_path / "nats.conf"], check=True)
