"""Which replica gets a request, when it goes to another, and how it waits for one."""

import json
import socket
from collections import Counter

import pytest

from skybus_serve.proxy.orders import TUNNEL_IS_OPEN, digest_of
from tests.balancer.wires import CHUNKED, OK, first_called, request
from tests.waiting import until

LAST = OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


def served_by(web, replicas, data):
    client = web.call(data)
    (replica := first_called(replicas)).answer(LAST)
    assert client.message().status == 200
    return replica.id


def left_waiting(web, replicas, data):
    client, replica = web.call(data), first_called(replicas)
    replica.accept().message()
    return client, replica


def name_at(tunnel_wire, web):
    return tunnel_wire.take(len(web.uid) + 8).decode().removeprefix(f"word {web.uid} ").strip()


@pytest.mark.parametrize(("policy", "share"), [("least_load", 0), ("round_robin", 2)])
def test_a_busy_replica_is_passed_over_unless_they_take_turns(web, policy, share):
    replicas = web.start(3, policy=policy)
    _, busy = left_waiting(web, replicas, request())
    served = Counter(served_by(web, replicas, request()) for _ in range(6))
    assert (served[busy.id], len(served)) == (share, 3 if share else 2)


def test_a_stronger_replica_carries_more(web):
    small, large = replicas = web.start(2, policy="instance_aware_least_load")
    web.order(backends=[small.order(), large.order(weight=3)])
    for _ in range(8):
        left_waiting(web, replicas, request())
    assert web.order()["in_flight"] == {"1": 2, "2": 6}


def test_a_header_keeps_its_replica(web):
    replicas = web.start(3, affinity_header="X-Session")

    def homes():
        return [served_by(web, replicas, request("GET", "/", f"x-SESSION: {n}")) for n in range(10)]

    first = homes()
    assert (homes(), set(first)) == (first, {1, 2, 3})
    assert {served_by(web, replicas, request()) for _ in range(3)} == {1, 2, 3}


def test_any_request_goes_past_replicas_that_cannot_be_reached(web):
    closed, good = [web.replica() for _ in range(4)], web.replica().listen()
    orders = [each.order(weight=9) for each in closed]
    web.order(backends=[*orders, good.order()], policy="instance_aware_least_load", hold_seconds=0)
    client = web.call(request("POST", body=b"x" * 100_000))
    assert (good.answer().body, client.message().status) == (b"x" * 100_000, 200)
    assert web.troubles() == dict.fromkeys("1234", "could not connect: connection refused")
    assert web.total("retries") == 4


def test_a_request_waits_for_a_replica_to_listen(web):
    web.route(replica := web.replica())
    clients = [web.call(request("POST", body=b"%d" % number)) for number in range(3)]
    web.reported(lambda report: report["held"])
    replica.listen()
    assert {replica.answer(LAST).body for _ in clients} == {b"0", b"1", b"2"}
    assert [client.message().status for client in clients] == [200] * 3


@pytest.mark.parametrize(
    ("asked", "heard", "is_repeated"),
    [
        (request(), b"", True),
        (request("DELETE"), b"", True),
        (request("PUT", body=b"x" * 2**16), b"", True),
        (request("PUT", body=b"x" * (2**16 + 1)), b"", False),
        (request("POST", body=b""), b"", False),
        (request("PATCH", body=b"x"), b"", False),
        (request("BREW"), b"", False),
        (request(), b"H", False),
    ],
    ids=["GET", "DELETE", "PUT", "long PUT", "POST", "PATCH", "unknown", "begun"],
)
def test_only_a_safe_request_is_sent_again(web, asked, heard, is_repeated):
    replicas = web.start(2)
    client, first = web.call(asked), first_called(replicas)
    (other,) = set(replicas) - {first}
    sent = first.answer(heard)
    first.wires[0].close()
    if is_repeated:
        assert other.answer() == sent
    assert client.message().status == (200 if is_repeated else 502)
    assert (first.is_called, other.is_called) == (False, False)


@pytest.mark.parametrize(("number", "sends"), [(1, 1), (2, 2), (5, 3)])
def test_a_request_is_sent_to_each_replica_once_and_to_three_at_most(web, number, sends):
    replicas, client = web.start(number), web.call(request())
    for _ in range(sends):
        (replica := first_called(replicas)).answer(b"")
        replica.wires.pop(0).close()
        assert not replica.is_called
        replicas = [each for each in replicas if each is not replica]
    assert client.message().status == 502
    assert not any(each.is_called for each in web.replicas)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_kept_connection_that_closes_under_a_request(web, replica, method):
    client = web.call(request() + request(method, "/second"))
    replica.answer()
    assert replica.wires[0].head().first == f"{method} /second HTTP/1.1"
    replica.wires[0].close()
    if method == "GET":
        assert replica.answer().first == "GET /second HTTP/1.1"
    assert [client.message().status for _ in range(2)] == [200, 200 if method == "GET" else 502]
    assert not replica.is_called


def test_a_post_is_not_sent_into_a_connection_that_has_just_closed(web, replica):
    client = web.call(request())
    replica.answer()
    client.message()
    web.rig.settle()
    with web.rig.frozen():
        client.send(request("POST", body=b"once"))
        replica.wires[0].close()
    assert (replica.answer().body, client.message().status) == (b"once", 200)


def test_the_requests_of_a_replica_that_is_left_out_are_cut(web, replica):
    (get, _), (post, _), (stream, _) = (
        left_waiting(web, [replica], request(method)) for method in ("GET", "POST", "GET")
    )
    replica.wires[2].send(CHUNKED)
    stream.head()
    (successor,) = web.start(1)
    assert [wire.rest() for wire in (*replica.wires, stream)] == [b""] * 4
    assert successor.answer().first == "GET / HTTP/1.1"
    assert (get.message().status, post.message().status) == (200, 502)
    assert not successor.is_called


def test_a_draining_replica_is_reported_busy_until_its_last_request_is_over(web, tunnel):
    web.route(tunnel)
    streaming, first = web.call(request()), tunnel.accept()
    name_at(first, web)
    first.send(TUNNEL_IS_OPEN).head()
    first.send(CHUNKED)
    connecting, second = web.call(request("POST")), tunnel.accept()
    successor = web.replica().listen()
    report = web.order(backends=[tunnel.order(takes_requests=False), successor.order()])
    assert report["in_flight"] == {"1": 2}
    assert served_by(web, [tunnel, successor], request()) == successor.id
    assert name_at(second, web) == "1"
    second.send(TUNNEL_IS_OPEN).head()
    second.send(OK)
    assert (connecting.message().status, second.rest()) == (200, b"")
    assert web.order()["in_flight"] == {"1": 1}
    first.send(b"0\r\n\r\n")
    assert (streaming.message().status, first.rest()) == (200, b"")
    web.reported(lambda report: not report["in_flight"])


def test_replicas_that_are_slow_to_fail_do_not_keep_a_request_for_ever(web, tunnel):
    web.order(backends=[{**tunnel.order(), "id": number} for number in (1, 2)], hold_seconds=0)
    client, first = web.call(request("POST")), tunnel.accept()
    rested = name_at(first, web)
    first.send(b"no link").close()
    second = tunnel.accept()
    assert name_at(second, web) != rested
    backends = [{**tunnel.order(), "id": n, "takes_requests": False} for n in (1, 2)]
    web.order(backends=backends)  # That ends the rest of the first, as time would.
    web.order(backends=[each | {"takes_requests": True} for each in backends])
    second.send(b"no link").close()
    assert client.message().status == 503
    assert web.troubles()[rested] == "could not connect: no link"


def test_one_request_finds_out_if_a_replica_is_back_and_another_if_that_one_leaves(web, tunnel):
    web.route(tunnel)
    scout = web.call(request("GET", "/scout"))
    name_at(failing := tunnel.accept(), web)
    failing.close()
    tunnel.accept()
    client = web.call(request("GET", "/next"))
    until(lambda: web.order()["held"])
    assert not tunnel.is_called
    scout.close()
    name_at(upstream := tunnel.accept(), web)
    assert upstream.send(TUNNEL_IS_OPEN).head().first == "GET /next HTTP/1.1"
    upstream.send(OK)
    assert client.message().status == 200


def test_requests_are_held_up_to_a_number_and_served_when_a_replica_comes(web):
    web.order(max_held=2)
    leaving = web.call(request("POST", "/left"))
    for _ in "accepted", "read", "reported":
        web.rig.settle()
    assert web.reports[-1]["held"] == 1
    staying = web.call(request("POST", body=b"kept"))
    until(lambda: web.order()["held"] == 2)
    refusal = web.call(request()).message()
    assert (refusal.status, refusal.all("retry-after")) == (503, ["5"])
    assert "no more requests can wait" in json.loads(refusal.body)["detail"]
    leaving.close()
    until(lambda: web.order()["held"] == 1)
    (replica,) = web.start(1)
    assert (replica.answer().body, staying.message().status) == (b"kept", 200)
    assert web.total("answers") == {"200": 1, "499": 1, "503": 1}


def test_a_request_is_held_up_to_a_time_and_an_upload_whose_client_left_is_not(web):
    upload = web.call(request("POST", "/", "Content-Length: 1000000") + bytes(2**16 + 1))
    until(lambda: web.order()["held"])
    upload.sock.shutdown(socket.SHUT_WR)
    until(lambda: not web.order()["held"])
    assert web.total("answers") == {"499": 1}
    web.route(web.replica(), hold_seconds=0.05)
    refusal = web.call(request()).message()
    assert (refusal.status, refusal.all("retry-after")) == (503, ["5"])
    assert "waited for as long as it may" in json.loads(refusal.body)["detail"]


def test_a_flood_of_refusals_is_not_a_flood_of_reports(web):
    web.order(hold_seconds=0)
    client = web.call()
    assert [client.send(request("HEAD")).head().status for _ in range(300)] == [503] * 300
    assert len(web.reports) < 150


def test_a_request_without_the_token_wakes_nothing(web):
    web.order(token_digest=digest_of(b"sesame", web.uid))
    given = ["Other: sesame", "Authorization: Bearer sesam", "Authorization: Basic sesame"]
    client = web.call(b"".join(request("POST", "/", line, body=b"x") for line in given) * 500)
    for _ in range(1500):
        refusal = client.message()
        assert (refusal.status, refusal.all("www-authenticate")) == (401, ["Bearer"])
    assert (web.total("arrived"), web.total("busy_seconds")) == (0, 0)
    (replica,) = web.start(1)
    client.send(request("GET", "/", "authorization: bearer sesame") + request())
    replica.answer()
    assert [client.message().status for _ in range(2)] == [200, 401]
    assert web.total("arrived") == 1
