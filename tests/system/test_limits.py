"""Past a limit on size, rate or open calls, the gateway refuses at once and says why."""

import json
import socket
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from skybus import Client, RateLimitedError
from tests.system.deployment import TOKEN
from tests.system.problems import assert_problem
from tests.waiting import LIMIT_SECONDS, until

SIGNED = f"Authorization: Bearer {TOKEN}\r\n"
SLOW = 0.001  # A rate at which nothing is earned back during a test.


@contextmanager
def begun(bus, line, headers):
    """A call whose head has been sent, and none of its body."""
    url = urlsplit(bus.url("gateway"))
    with socket.create_connection((url.hostname, url.port), LIMIT_SECONDS) as connection:
        connection.sendall(f"{line} HTTP/1.1\r\nHost: a\r\n{headers}\r\n".encode())
        yield connection


def refusal_of(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())["detail"], response.will_close


def test_a_body_is_refused_before_it_is_sent(bus):
    bus.configure(limits={"body_mib": 2, "upload_file_gib": 1})
    megabyte, chunked = "Content-Length: 1000000\r\n", "Transfer-Encoding: chunked\r\n"
    for line, headers, status, cause in [
        ("POST /v1/clusters", f"{SIGNED}Content-Length: {2**21 + 1}\r\n", 413, "2 MiB"),
        ("POST /v1/uploads", f"{SIGNED}Content-Length: {2**31}\r\n", 413, "1 GiB"),
        ("PUT /v1/catalog/aws", f"{SIGNED}Content-Length: {2**31}\r\n", 413, "price list"),
        ("POST /auth/token", megabyte, 413, "16 KiB"),
        ("POST /v1/clusters", megabyte, 401, "token"),
        ("POST /v1/users", f"Content-Type: application/json\r\n{chunked}", 401, "token"),
        ("POST /v1/uploads", chunked, 401, "token"),
        ("POST /v1/nothing", chunked, 404, "Not Found"),
        ("GET /v1/info", f"X-Long: {'a' * 2**16}", 431, "64 KiB"),
    ]:
        with begun(bus, line, headers) as connection:
            answered, detail, hangs_up = refusal_of(connection)
        assert (answered, cause in detail, hangs_up) == (status, True, True), (line, detail)
    unannounced = bus.http.post("/v1/validate", content=iter([b"#" * 2**20] * 2 + [b"#"]))
    assert "2 MiB" in assert_problem(unannounced, 413, "too-large")["detail"]
    one_file = bus.http.post("/v1/uploads", content=f"{'0' * 64} {2**30 + 1}\n")
    assert "1 GiB" in assert_problem(one_file, 413, "too-large")["detail"]
    assert bus.http.get("/v1/info", headers={"X-Long": "a" * 60_000}).status_code == 200


def test_a_caller_past_its_rate_is_told_when_to_return_and_the_sdk_waits(bus):
    hasty, calm = bus.user("hasty"), bus.user("calm")
    bus.configure(limits={"calls_per_second": SLOW, "call_burst": 3})
    answers = [hasty.http.get("/v1/info") for _ in range(4)]
    assert [answer.status_code for answer in answers[:3]] == [200] * 3
    assert "3 in a burst" in assert_problem(answers[3], 429, "rate-limited")["detail"]
    assert 900 < int(answers[3].headers["retry-after"]) <= 1000
    assert "retry-after" in hasty.http.post("/v1/validate", json={"command": "true"}).headers
    assert calm.http.get("/v1/info").status_code == 200
    with pytest.raises(RateLimitedError, match="hasty may make"):
        hasty.client.info()

    bus.configure(limits={"calls_per_second": 1, "call_burst": 1})
    told = []
    with Client(bus.url("gateway"), hasty.token, on_progress=told.append) as client:
        until(lambda: client.info().user == "hasty" and told)
    assert "1 calls a second" in told[0].text


def test_failures_are_limited_by_address_and_never_shut_a_valid_token_out(bus):
    def status(token, address):
        headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": address}
        return proxy.get("/v1/info", headers=headers).status_code

    limits = {"failures_per_second": SLOW, "failure_burst": 2}
    transport = httpx.HTTPTransport(local_address="127.0.0.3", verify=False)
    with httpx.Client(base_url=bus.url("gateway"), transport=transport) as proxy:
        bus.configure(limits=limits)
        assert [status("wrong", f"192.0.2.{n}") for n in range(3)] == [401, 401, 429]
        assert status(TOKEN, "192.0.2.1") == 200
        bus.configure(limits=limits, auth={"forwarded_by": ["127.0.0.3"]})
        assert [status("wrong", f"192.0.2.{n}, 192.0.2.9") for n in range(3)] == [401, 401, 429]
        assert (status(TOKEN, "192.0.2.9"), status("wrong", "192.0.2.8")) == (200, 401)


def test_streams_and_calls_are_counted_apart_so_that_a_follower_can_still_cancel(bus):
    busy = bus.user("busy")
    bus.configure(limits={"open_streams": 2, "open_calls": 1})
    with ExitStack() as streams:
        for _ in range(2):
            assert streams.enter_context(busy.http.stream("GET", "/v1/events")).status_code == 200
        third = busy.http.get("/v1/events?follow=false&since=now")
        assert "2 streams" in assert_problem(third, 429, "rate-limited")["detail"]
        with (
            pytest.raises(RateLimitedError, match="2 streams"),
            Client(bus.url("gateway"), busy.token, retry_for=0) as client,
            client.tunnel("none", port=1),
        ):
            pass
        assert busy.http.get("/v1/clusters").status_code == 200
    until(lambda: busy.http.get("/v1/events?follow=false&since=now").status_code == 200)
    head = f"Authorization: Bearer {busy.token}\r\nContent-Length: 9\r\nExpect: 100-continue\r\n"
    with begun(bus, "POST /v1/validate", head) as connection:
        assert connection.recv(12) == b"HTTP/1.1 100"
        assert "1 calls" in assert_problem(busy.http.get("/v1/info"), 429, "rate-limited")["detail"]
    until(lambda: busy.http.get("/v1/info").status_code == 200)


def test_a_frame_past_the_limit_closes_its_tunnel(bus):
    bus.launch("framed")
    bus.configure(limits={"frame_kib": 64})
    url = f"{bus.url('gateway').replace('http', 'ws')}/v1/clusters/framed/tunnel?command=cat"
    with connect(
        url, additional_headers={"Authorization": f"Bearer {TOKEN}"}, proxy=None
    ) as tunnel:
        tunnel.send(b"a" * 2**16)
        assert tunnel.recv(LIMIT_SECONDS).startswith(b"a")
        tunnel.send(b"b" * (2**16 + 1))
        with pytest.raises(ConnectionClosed, match=r"1009.*64 KiB"):
            list(tunnel)
