"""A service's life, from the command line and the SDK."""

import ssl
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.client.shell import Shell
from tests.waiting import until

TASK = """
workdir: .
envs: {WORD: first}
resources: {infra: local}
service:
  readiness_probe: {path: /word, endpoint_probe_interval_seconds: 0.2}
  tls: {keyfile: key.pem, certfile: cert.pem}
run: |
  echo $WORD | tee word
  exec python3 -m http.server $SKYBUS_SERVE_PORT
"""


@pytest.fixture(scope="module")
def client(bare_client):
    yield bare_client
    for service in bare_client.serve.status():
        bare_client.serve.down(service.name)


@pytest.fixture
def skybus(client, home, tmp_path):
    return Shell(home, tmp_path)


def save_a_key_pair(folder):
    """Returns a context that trusts only its certificate."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=web")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    (folder / "cert.pem").write_bytes(builder.sign(key, None).public_bytes(pem))
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_text(plain.decode(), encoding="utf-8-sig", newline="\r\n")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(folder / "cert.pem")
    return context


def test_a_service_from_up_to_down(skybus, client):
    (skybus.cwd / "task.yaml").write_text(TASK)
    trust = save_a_key_pair(skybus.cwd)
    started = skybus("serve", "up", "-n", "web", "task.yaml", "--wait").out
    url = skybus("serve", "status", "web", "--endpoint").out
    assert started == f"Service web is at {url}Service web is ready, at revision 1.\n"

    def get(path):
        connection = HTTPSConnection(urlsplit(url.strip()).netloc, context=trust, timeout=30)
        try:
            connection.request("GET", path)
            return connection.getresponse().read().decode()
        finally:
            connection.close()

    assert get("/word") == "first\n"
    assert ["cert.pem" in get("/"), "key.pem" in get("/")] == [True, False]

    skybus("serve", "update", "web", "task.yaml", "--env", "WORD=second", "--wait")
    assert get("/word") == "second\n"
    until(lambda: skybus("serve", "logs", "web", "--no-follow").out.startswith("second\n"))
    assert skybus("serve", "rollback", "web", "--wait").out.endswith("at revision 1.\n")
    assert get("/word") == "first\n"

    status = skybus("status").out
    assert all(words in status for words in ("service web", "Services\n", url.strip()))
    assert next(client.serve.logs("web", 3)).startswith(b"first\n")
    folder = skybus.cwd / skybus("serve", "logs", "web", "-s", "--dir", ".").out.strip()
    assert (folder / "replica-3.log").read_text().startswith("first\n")
    assert (folder / "controller.log").read_text() != (folder / "load-balancer.log").read_text()

    assert client.serve.history("web", since="2h").step_seconds == 60
    until(lambda: any(point.latency_p50_seconds for point in client.serve.history("web").points))

    assert skybus("serve", "scale", "web", 0).out == "Service web is to have 0 replicas.\n"
    assert skybus("serve", "down", "w*", "-y").out == "Service web is gone.\n"
    assert (client.serve.status(), client.status()) == ([], [])


def test_a_service_that_costs_money_asks_and_one_that_fails_says_why(skybus, client):
    task = "resources: {infra: sim, use_spot: true}\nservice: {replicas: 3, ports: 80}\nrun: ls"
    asked = skybus("serve", "up", "-", stdin=task, code=1).err
    assert "up to 3 replicas for $0.36 an hour ($0.12 each)?\nAdd -y" in asked

    up = "serve", "up", "--infra", "local", "--wait", "echo $SKYBUS_SERVE_PORT; exit 7"
    failed = skybus(*up, code=1).err
    (service,) = (each for each in client.serve.status() if each.name.startswith("service-"))
    assert f"Service {service.name} has failed: " in failed
    assert "exit status 7" in failed
