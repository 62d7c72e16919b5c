"""Runs what docker-compose.yml says as plain processes, since tests have no Docker engine.

It has the overlay for TLS, and allows `local` so that a job has somewhere to run.
"""

import os
import ssl

import httpx
import pytest
import trustme
from dotenv import dotenv_values
from obstore.store import S3Store

from skybus_shared.link.leftovers import end_processes
from skybus_standalone.services import ROLES
from tests.client.shell import Shell
from tests.long import prometheus
from tests.long.composing import (
    PROCESSES,
    Engine,
    checkout,
    secrets_in,
)
from tests.system.receiver import trace_receiver
from tests.waiting import until

NODE_HOMES = "volumes/provisioner/providers/local/*/home"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = checkout(tmp_path_factory.mktemp("checkout"))
    with (project / ".env").open("a") as settings:
        print("COMPOSE_FILE=docker-compose.yml:deploy/compose.tls.yml", file=settings)
        print("SKYBUS_UNSAFE_HOST_JOBS=true", file=settings)
    (project / "config/config.yaml").write_text("prices: {refresh_hours: 0}\n")
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    (project / "tls").mkdir()
    authority.cert_pem.write_to_path(project / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(project / "tls/tls.crt")
    certificate.private_key_pem.write_to_path(project / "tls/tls.key")
    return project


@pytest.fixture(scope="module")
def collector():
    with trace_receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def engine(project, collector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    with Engine(project, folder, prometheus.programs(folder)) as engine:
        engine.callback(lambda: [end_processes(home) for home in folder.glob(NODE_HOMES)])
        engine.ports["collector", 4318] = collector.server_port
        engine.up("objects", "postgres", "nats", "prometheus")  # Together, as Compose starts them.
        for first in range(0, len(PROCESSES), 3):  # All at once would starve a busy machine.
            engine.up(*PROCESSES[first : first + 3])
        yield engine


@pytest.fixture
def skybus(project, engine, tmp_path):
    shell = Shell(tmp_path / "home", tmp_path)
    shell.env |= {
        "SKYBUS_ENDPOINT": f"https://127.0.0.1:{engine.port('gateway', 46590)}",
        "SKYBUS_TOKEN": dotenv_values(project / ".env")["SKYBUS_ADMIN_TOKEN"],
        "SSL_CERT_FILE": str(project / "ca.crt"),
    }
    return shell


def objects_in(engine):
    given = engine.services["objects"]["environment"]
    return (
        S3Store(
            "skybus",
            endpoint=f"http://127.0.0.1:{engine.port('objects', 8333)}",
            access_key_id=given["AWS_ACCESS_KEY_ID"],
            secret_access_key=given["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
        )
        .list()
        .collect()
    )


def test_a_workdir_and_a_log_go_through_s3_and_the_launch_is_traced(
    engine, collector, skybus, tmp_path
):
    (tmp_path / "work").mkdir()
    text = os.urandom(9 * 2**19).hex("\n", 500) + "\n"  # Several parts, and a segment.
    (tmp_path / "work/long.txt").write_text(text)
    skybus("launch", "-d", "-c", "a", "--infra", "local", "--workdir", "work", "cat long.txt")
    until(
        lambda: {"uploads", "logs"} <= {each["path"].split("/")[0] for each in objects_in(engine)}
    )
    is_whole = skybus("logs", "a", 1).out == text
    assert is_whole
    skybus("down", "-y", "a")
    traced = {"gateway", "provisioner", "optimizer", "job-controller"}
    until(lambda: traced <= {span.resource["skybus.service"] for span in collector.spans})
    assert "Violation" not in engine.log("nats")


def test_a_mistake_in_the_mounted_config_is_seen_with_no_restart(project, skybus):
    file = project / "config/config.yaml"
    good = file.read_text()
    file.write_text("jobs_per_nod: 1\n")
    try:
        assert "jobs_per_nod" in skybus("launch", "-c", "b", "true", code=1).err
    finally:
        file.write_text(good)


def test_the_published_port_has_no_metrics(project, engine):
    trust = ssl.create_default_context(cafile=project / "ca.crt")
    url = f"https://127.0.0.1:{engine.port('gateway', 46590)}"
    with httpx.Client(base_url=url, verify=trust, trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 404]


def test_prometheus_scrapes_every_process(engine):
    url = f"http://127.0.0.1:{engine.port('prometheus', 9090)}"
    with httpx.Client(base_url=url, trust_env=False) as http:
        scraper = prometheus.Prometheus(http)
        until(lambda: len(scraper.query("up == 1")) == len(PROCESSES))
        healthy = {each["metric"]["service"] for each in scraper.query("skybus_service_healthy")}
    assert healthy >= set(ROLES)


def test_the_bucket_is_closed_to_strangers_and_is_made_once(engine):
    url = f"http://127.0.0.1:{engine.port('objects', 8333)}/skybus"
    assert httpx.get(url, trust_env=False).status_code == 403
    engine.stop("bucket")
    engine.up("bucket")
    assert engine.log("bucket").count("created bucket") == 1


def test_all_stop_cleanly_and_a_backup_is_restored(project, engine, skybus):
    skybus("users", "add", "before")
    backup = engine.run("admin", "backup", "-")
    assert backup.returncode == 0, backup.stderr
    skybus("users", "add", "after")

    assert engine.stop(*PROCESSES) == [0] * len(PROCESSES)
    assert not engine.passes_check("gateway")
    restored = engine.run("admin", "restore", "--replace", "-", input=backup.stdout)
    assert restored.returncode == 0, restored.stderr
    engine.up("gateway")
    assert {user["name"] for user in skybus.json("users", "ls")} == {"admin", "before"}

    said = "".join(file.read_text() for file in engine.folder.glob("*.log"))
    assert not [name for name, value in secrets_in(project).items() if value in said]
