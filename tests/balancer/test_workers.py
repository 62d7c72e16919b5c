"""TLS, and callers that outlast a change of certificate, socket or worker."""

import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.balancer.wires import BOUNDED_BYTES, CHUNKED, FLOOD_BYTES, OK, request
from tests.waiting import alive, until

LAST = OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


def key_pair(passphrase=None):
    """Its PEM, and a context that trusts only that."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=web")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.sign(key, None).public_bytes(pem).decode()
    lock = serialization.NoEncryption()
    if passphrase:
        lock = serialization.BestAvailableEncryption(passphrase)
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.check_hostname = False
    trust.load_verify_locations(cadata=certificate)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock).decode()
    return f"{private}\n{certificate}", trust


def is_served(client, replica):
    client.send(request())
    replica.answer(LAST)
    return client.message().body == b"ok"


def test_a_new_certificate_loses_no_caller(web, replica):
    (old, trusts_old), (new, trusts_new) = key_pair(), key_pair()
    web.order(tls=old)
    waiting, idle = web.call(request(), trusts_old), web.call(trust=trusts_old)
    upstream = replica.accept()
    assert upstream.head().all("x-forwarded-proto") == ["https"]
    web.order(tls=new)
    upstream.send(LAST)
    assert waiting.message().body == b"ok"
    assert is_served(idle, replica)
    assert is_served(web.call(trust=trusts_new), replica)
    with pytest.raises(ssl.SSLCertVerificationError):
        web.call(trust=trusts_old)
    assert b"HTTP" not in web.call(request()).rest()


def test_a_certificate_that_cannot_be_used_is_reported_and_the_last_one_serves(web, replica):
    (good, trust), (locked, _) = key_pair(), key_pair(b"hidden")
    mismatched = good.split("\n\n")[0] + "\n" + locked.split("\n\n")[1]
    web.order(tls=good)
    for bad, cause in ("words", "PEM"), (locked, "passphrase"), (mismatched, "MISMATCH"):
        assert cause in web.order(tls=bad)["error"]
        assert is_served(web.call(trust=trust), replica)
    assert web.order(tls=good)["error"] is None


def test_a_new_socket_is_served_once_its_certificate_is_mended(web, replica):
    earlier, old_address = web.call(), web.address
    assert is_served(earlier, replica)
    with web.listener:
        web.listener = socket.create_server(("127.0.0.1", 0))
        assert web.order(socket=2, tls="words")["error"]
    queued = web.call()
    assert web.order(tls=None)["error"] is None
    assert is_served(queued, replica)
    assert is_served(earlier, replica)
    assert old_address not in [
        each.laddr for each in web.rig.workers[-1].net_connections() if not each.raddr
    ]


def test_tls_holds_a_replica_back_and_passes_on_a_clients_leaving(web, replica):
    pem, trust = key_pair()
    web.order(tls=pem)
    client, upstream = web.call(request(), trust), replica.accept()
    upstream.head()
    upstream.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % FLOOD_BYTES)
    assert (sent := upstream.flood()) < BOUNDED_BYTES
    client.head()
    assert client.take(sent) == bytes(sent)
    client.close()
    assert upstream.rest() == b""


def test_a_service_that_is_removed_ends_its_requests(web, replica):
    idle, streaming, upstream = web.call(), web.call(request()), replica.accept()
    upstream.head()
    upstream.send(CHUNKED)
    streaming.head()
    web.order(backends=[replica.order(takes_requests=False)])
    held = web.call(request("POST"))
    web.reported(lambda report: report["held"])
    web.remove()
    assert held.message().status == 503
    assert [wire.rest() for wire in (idle, streaming, upstream, held)] == [b""] * 4


def test_callers_wait_for_the_successor_of_a_killed_worker(web, replica):
    cut = web.call(request("POST"))
    replica.accept().head()
    (killed := web.rig.workers[-1]).kill()
    assert cut.rest() == b""
    until(lambda: not alive(killed.pid))
    assert is_served(web.call(), replica)
    assert web.rig.workers[-1] != killed


def test_a_retired_worker_finishes_its_requests_and_is_counted_until_then(web, replica):
    rig, retired = web.rig, web.rig.workers[-1]
    pem, trust = key_pair()
    web.order(tls=pem)
    slow = web.call()
    client, upstream = web.call(request("POST"), trust), replica.accept()
    upstream.head()
    rig.call(rig.crew.resize, 0)
    rig.call(rig.crew.resize, 1)
    number = web.order()["number"]

    def heard():
        return rig.call(rig.crew.reports, web.uid)

    until(lambda: all(each and each["number"] == number for each in heard()))
    assert [each["in_flight"] for each in heard()] == [{"1": 1}, {}]
    upstream.send(LAST)
    got = client.message()
    assert (got.body, got.all("connection")) == (b"ok", ["close"])
    client.close()
    until(lambda: not heard()[0]["in_flight"])
    slow.sock = trust.wrap_socket(slow.sock)  # It was accepted before, and only now shakes hands.
    assert is_served(slow, replica)
    slow.close()
    assert is_served(web.call(trust=trust), replica)
    until(lambda: len(heard()) == 1)
    assert not alive(retired.pid)
    assert web.total("answers") == {"200": 3}
