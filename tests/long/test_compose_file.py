"""docker-compose.yml as the real Compose reads it, and the secrets that it needs."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from skybus_standalone.services import ROLES
from tests.long.composing import (
    DOCKERFILE,
    PROCESSES,
    checkout,
    compose,
    secrets_in,
    services_of,
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def services(project):
    return services_of(project)


def test_each_secret_goes_only_to_those_that_need_it(project, services):
    objects = {"objects", "admin", "gateway", "optimizer", "provisioner", "log-aggregator"}
    expected = {
        "SKYBUS_ADMIN_TOKEN": {"gateway"},
        "SKYBUS_SECRET_KEY": {"gateway"},
        "SKYBUS_PROVIDER_SSH_SEED": {"provisioner"},
        "SKYBUS_OBJECTS_PASSWORD": objects,
        "SKYBUS_GRAFANA_PASSWORD": {"grafana"},
        "SKYBUS_POSTGRES_ADMIN_PASSWORD": {"postgres", "init", "admin"},
        "SKYBUS_NATS_ADMIN_PASSWORD": {"nats", "init", "admin"},
        "SKYBUS_NATS_SUBSCRIBER_PASSWORD": {"nats", "gateway"},
    }
    for name in PROCESSES:
        upper = name.upper().replace("-", "_")
        expected[f"SKYBUS_NATS_{upper}_PASSWORD"] = {"nats", name}
        if name in ROLES:
            expected[f"SKYBUS_POSTGRES_{upper}_PASSWORD"] = {"init", "admin", name}
    assert expected == {
        secret: {name for name in services if value in str(services[name])}
        for secret, value in secrets_in(project).items()
    }


def test_only_what_users_reach_is_published_and_only_on_loopback(services):
    ports = [(name, port) for name in services for port in services[name].get("ports", ())]
    assert {port["host_ip"] for _, port in ports} == {"127.0.0.1"}
    assert {(name, port["target"]) for name, port in ports} == {
        *[("gateway", 46590), ("nats", 4222), ("prometheus", 9090), ("grafana", 3000)],
        *(("load-balancer", port) for port in range(30001, 30021)),
    }


def test_all_that_lasts_is_checked_and_nothing_of_ours_is_root_or_runs_jobs(services):
    unchecked = {name for name, service in services.items() if "healthcheck" not in service}
    assert unchecked == {"init", "bucket", "admin"}
    assert re.findall(r"\nUSER (.*)", DOCKERFILE) == ["10001"]
    for name in PROCESSES:
        assert (services[name].get("user"), services[name]["cap_drop"]) == (None, ["ALL"])
        assert "SKYBUS_SHARED" not in services[name]["environment"]
    assert services["provisioner"]["environment"]["SKYBUS_UNSAFE_HOST_JOBS"] == "false"


def test_what_an_error_tells_the_operator_to_set_reaches_its_service(services):
    assert services["provisioner"]["environment"]["SKYBUS_DOWNGRADE_AGENTS"] == "true"
    assert "SKYBUS_LOST_SECRET_KEY" in services["gateway"]["environment"]


def mounted(service, inside):
    """The file of the checkout that a container has at this path."""
    for volume in service["volumes"]:
        if volume["type"] == "bind" and Path(inside).is_relative_to(volume["target"]):
            return Path(volume["source"]) / Path(inside).relative_to(volume["target"])
    raise AssertionError(f"there is nothing at {inside}")


def read(service, inside):
    return yaml.safe_load(mounted(service, inside).read_text())


def test_the_collector_and_grafana_agree_with_the_rest(services):
    """Neither is run, so their addresses are compared."""
    grafana, collector = services["grafana"], services["collector"]
    jaeger = read(collector, collector["command"][1])
    extensions = jaeger["extensions"]

    def url(section):
        return "http://" + section["http"]["endpoint"].replace("0.0.0.0", "collector")

    sent_to = {services[name]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] for name in PROCESSES}
    assert sent_to == {url(jaeger["receivers"]["otlp"]["protocols"])}
    assert collector["healthcheck"]["test"][-1] == f"{url(extensions['healthcheckv2'])}/status"
    [traces] = read(grafana, "/etc/grafana/provisioning/datasources/traces.yml")["datasources"]
    assert traces["url"] == url(extensions["jaeger_query"])

    [metrics] = read(grafana, "/etc/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert metrics["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    scraping = read(services["prometheus"], "/etc/skybus/prometheus/compose.yml")
    assert metrics["jsonData"]["timeInterval"] == scraping["global"]["scrape_interval"]
    [boards] = read(grafana, "/etc/grafana/provisioning/dashboards/skybus.yml")["providers"]
    assert len(list(mounted(grafana, boards["options"]["path"]).glob("*.json"))) == 5
    assert mounted(
        grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    ).is_file()


def test_nats_syncs_every_write(services):
    nats = services["nats"]
    assert "sync_interval: always" in mounted(nats, nats["command"][2]).read_text()


def test_secrets_are_random_and_private_and_have_no_default(project, tmp_path):
    other = checkout(tmp_path)
    values = [*secrets_in(project).values(), *secrets_in(other).values()]
    assert len(set(values)) == len(values)
    assert all(re.fullmatch("s[0-9a-f]{64}", value) for value in values)
    assert (other / ".env").stat().st_mode & 0o777 == 0o600
    (other / ".env").unlink()
    assert "deploy/make-secrets" in compose(other, "config").stderr


SAVED = {
    "as it was made": b"SKYBUS_SECRET_KEY=mine\n",
    "with no last newline": b"SKYBUS_SECRET_KEY=mine",
    "by Notepad": b"\xef\xbb\xbfSKYBUS_SECRET_KEY=mine\r\nSKYBUS_ADMIN_TOKEN=\r\n",
    "for a shell": b"  export SKYBUS_SECRET_KEY='mine'\nSKYBUS_ADMIN_TOKEN=\"\"\n",
    "with spaces and comments": b"# SKYBUS_ADMIN_TOKEN=old\nSKYBUS_SECRET_KEY = mine # Keep!\n",
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_an_upgrade_adds_the_missing_secrets_and_keeps_the_rest(saved, project, tmp_path):
    file = shutil.copytree(project, tmp_path, dirs_exist_ok=True) / ".env"
    file.write_bytes(saved)
    contents = []
    for _ in range(2):
        subprocess.run([tmp_path / "deploy/make-secrets"], cwd="/", check=True)
        contents.append(file.read_bytes())
    assert contents[0] == contents[1]
    assert contents[0].startswith(saved)
    gateway = services_of(tmp_path)["gateway"]["environment"]
    assert (gateway["SKYBUS_SECRET_KEY"], len(gateway["SKYBUS_ADMIN_TOKEN"])) == ("mine", 65)
