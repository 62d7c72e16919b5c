"""TLS on every connection, with certificates of a private authority."""

import os
import shutil
import socket
import ssl
import subprocess
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from skybus_shared.runtime.nats_accounts import url_variable
from skybus_standalone import postgres
from tests.backends import Backends
from tests.certificates import Authority
from tests.client.shell import SKYBUS, Shell
from tests.nats_servers import client_settings, secure_servers
from tests.ports import held_port
from tests.system.deployment import SERVICES, TOKEN, Deployment
from tests.system.forks import Fork
from tests.system.receiver import trace_receiver
from tests.waiting import LIMIT_SECONDS, until


class Secure(Deployment):
    """Postgres takes TCP only with TLS, and NATS only with a client's certificate."""

    def __init__(self, folder, authority, port, **environ):
        self.served = authority.issue("served")
        settings = client_settings(authority) | self.served.settings("SKYBUS_TLS")
        super().__init__(folder, **settings, **environ)
        self.authority, self.postgres_port = authority, port
        self.backends = Backends(folder / "backends", secure_servers(authority, 1))

    def __enter__(self):
        super().__enter__()
        url = self.backends.admin_database_url
        self.backends.admin_database_url = url.replace("port=5432", f"port={self.postgres_port}")
        data = self.folder / "backends/postgres/data"
        for source, name in zip(
            self.authority.issue("pg"), ("server.crt", "server.key"), strict=True
        ):
            os.chown(shutil.copy(source, data / name), data.stat().st_uid, -1)
        rules = "local all all scram-sha-256\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        (data / "pg_hba.conf").write_text(rules)
        self.sql("ALTER SYSTEM SET ssl = on")
        self.sql("SELECT pg_reload_conf()")
        until(lambda: self.sql("SHOW ssl")[0][0] == "on")
        return self

    def environment(self, name):
        address = f"127.0.0.1:{self.postgres_port}/postgres"
        options = f"sslmode=verify-full&sslrootcert={self.authority.file}"
        return {
            key: f"{value.partition('@')[0]}@{address}?{options}" if "DATABASE" in key else value
            for key, value in super().environment(name).items()
        }

    def get(self, name, path):
        """The status, and the certificate that came with it."""
        connection = HTTPSConnection(
            urlsplit(self.url(name)).netloc, context=self.authority.trust()
        )
        try:
            connection.connect()
            certificate = ssl.DER_cert_to_PEM_cert(connection.sock.getpeercert(binary_form=True))
            connection.request("GET", path)
            return connection.getresponse().status, certificate
        finally:
            connection.close()

    def is_ready(self, name):
        log = self.folder / f"{name}.log"
        assert self.processes[name].poll() is None, log.read_text()
        return (
            log.exists() and "Listening" in log.read_text() and self.get(name, "/readyz")[0] == 200
        )


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture(scope="module")
def collector(authority, stranger):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.file)
    context.load_cert_chain(*authority.issue("collector"))
    context.verify_mode = ssl.CERT_REQUIRED
    with trace_receiver(context) as receiver:
        ours = authority.issue("exporter")
        receiver.settings |= {
            "OTEL_EXPORTER_OTLP_CERTIFICATE": authority.file,
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": ours.certificate,
            "OTEL_EXPORTER_OTLP_CLIENT_KEY": ours.key,
            "REQUESTS_CA_BUNDLE": stranger.file,  # The collector's own setting comes first.
        }
        yield receiver


@pytest.fixture(scope="module")
def secure(server_folder, authority, collector):
    with held_port() as port, pytest.MonkeyPatch.context() as patch:
        listening = {"listen_addresses": "127.0.0.1", "port": str(port)}
        patch.setattr(postgres, "SETTINGS", postgres.SETTINGS | listening)
        with Secure(server_folder("tls"), authority, port, **collector.settings) as bus:
            bus.spawn("gateway", [*set(SERVICES) - {"optimizer"}, "billing"])
            bus.start("gateway", "optimizer")
            yield bus


@pytest.fixture
def skybus(secure, tmp_path):
    shell = Shell(tmp_path / "home", tmp_path)
    endpoint = secure.url("gateway").replace("http", "https")
    shell.env |= {"SKYBUS_ENDPOINT": endpoint, "SKYBUS_TOKEN": TOKEN}
    return shell


def test_a_job_runs_and_is_entered_with_tls_on_every_connection(
    secure, collector, skybus, tmp_path
):
    trusting = {"SKYBUS_CA_FILE": secure.authority.file}
    assert "in private" in skybus("launch", "-c", "safe", "echo in private", env=trusting).out
    (tmp_path / "home").mkdir(exist_ok=True)
    shutil.copy(secure.authority.file, tmp_path / "home/ca.pem")
    command = [*SKYBUS, "ssh-proxy", f"--home={tmp_path / 'home'}", "safe"]
    elsewhere = skybus.env | {"SKYBUS_HOME": str(tmp_path / "another")}
    with subprocess.Popen(
        command, env=elsewhere, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as proxy:
        try:
            assert proxy.stdout.readline().startswith(b"SSH-2.0-")
        finally:
            proxy.kill()
    skybus("down", "-y", "safe")

    assert [secure.get("optimizer", path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
    sessions = secure.sql("""
        SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name LIKE 'skybus-%'
    """)
    assert {row["ssl"] for row in sessions} == {True}
    until(lambda: {"gateway", "optimizer"} <= {span.service for span in collector.spans})


def test_a_renewed_certificate_is_served_with_no_restart_and_a_broken_one_is_not(secure):
    renewed = Path(secure.authority.issue("served").certificate).read_text()
    assert secure.get("optimizer", "/healthz") == (200, renewed)
    Path(secure.served.certificate).write_text("half a renewal")
    assert secure.get("optimizer", "/healthz") == (200, renewed)
    secure.authority.issue("served")


def test_the_client_refuses_a_gateway_that_it_cannot_trust(skybus, stranger, tmp_path):
    (tmp_path / "empty.pem").touch()
    for authority, complaint in (
        (stranger.file, "is refused: unable to get local issuer certificate.\nSKYBUS_CA_FILE"),
        ("absent.pem", "SKYBUS_CA_FILE is absent.pem: No such file"),
        ("empty.pem", "SKYBUS_CA_FILE is empty.pem, which holds no certificate"),
    ):
        done = subprocess.run(
            [*SKYBUS, "status"],
            env=skybus.env | {"SKYBUS_CA_FILE": authority},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode
        assert complaint in done.stderr


def test_a_service_says_which_certificate_is_at_fault(secure, stranger, tmp_path):
    own = {
        key: value
        for key, value in secure.environment("billing").items()
        if not key.startswith("OTEL_") and key != url_variable("admin") and "ADMIN_DATA" not in key
    }
    database, unknown = own["SKYBUS_BILLING_DATABASE_URL"], stranger.issue("unknown")

    def rooted(path):
        return {"SKYBUS_BILLING_DATABASE_URL": database.replace(secure.authority.file, path)}

    faults = {
        "SKYBUS_TLS_CERT_FILE is /absent: No such file": {"SKYBUS_TLS_CERT_FILE": "/absent"},
        "is not the key of SKYBUS_TLS_CERT_FILE": {"SKYBUS_TLS_KEY_FILE": unknown.key},
        "sslrootcert in SKYBUS_BILLING_DATABASE_URL is /absent": rooted("/absent"),
        "no TLS with Postgres: [SSL: CERTIFICATE_VERIFY_FAILED]": rooted(stranger.file),
        "SKYBUS_NATS_CA_FILE": {"SKYBUS_NATS_CA_FILE": stranger.file},
        "SKYBUS_NATS_CERT_FILE": {"SKYBUS_NATS_CERT_FILE": "", "SKYBUS_NATS_KEY_FILE": ""},
    }
    for number, (complaint, fault) in enumerate(faults.items()):
        log = tmp_path / f"{number}.log"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            assert Fork(["billing"], own | fault, listener, log).wait(LIMIT_SECONDS) == 1
        last = log.read_text().splitlines()[-1]
        assert last.startswith("Cannot run billing: ")
        assert complaint in last


def test_a_standalone_server_keeps_its_certificate_until_told_otherwise(authority, tmp_path):
    skybus = Shell(tmp_path / "home", tmp_path)
    certificate, key = authority.issue("team", "skybus.example.com")
    try:
        wrong = "--tls-cert", certificate, "--tls-key", authority.issue("other").key
        assert "is not the key of --tls-cert" in skybus("api", "start", *wrong, code=1).err
        skybus("api", "start", "--port", 0, "--tls-cert", certificate, "--tls-key", key)
        endpoint = skybus.json("api", "info")["endpoint"]
        assert endpoint.startswith("https://127.0.0.1:")
        # Others must call it by its name.
        remote = {
            "SKYBUS_ENDPOINT": endpoint,
            "SKYBUS_TOKEN": "x",
            "SKYBUS_CA_FILE": authority.file,
        }
        assert "IP address mismatch" in skybus("status", env=remote, code=1).err
        assert "running with TLS" in skybus("api", "start", "--no-tls", code=1).err
        skybus("api", "stop")
        os.remove(key)
        assert f"--tls-key is {key}: No such file" in skybus("status", code=1).err
    finally:
        skybus("api", "stop")
