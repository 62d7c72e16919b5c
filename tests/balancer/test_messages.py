"""What passes through a worker, in each direction."""

import json

import pytest

from tests.balancer.wires import CHUNKED, OK, request


def test_every_method_and_target_passes_on_one_connection_each_side(web, replica):
    methods = ["GET", "POST", "PATCH", "PROPFIND", "PURGE", "BREW", "GETS", "PLAY", "PRI", "get"]
    targets = ["/docs", "/metrics", "/healthz", "//a/../b%2f?c=%zz&&d", "*", "/caf\xc3\xa9", "/{|}"]
    pairs = [*((each, "/") for each in methods), *(("OPTIONS", each) for each in targets)]
    client = web.call(b"".join(request(*pair, body=b"abc") for pair in pairs))
    upstream = replica.accept()
    for method, target in pairs:
        got = upstream.message()
        assert (got.first, got.body) == (f"{method} {target} HTTP/1.1", b"abc")
        upstream.send(OK)
        assert client.message().body == b"ok"
    assert (web.total("arrived"), web.total("answers")) == (len(pairs), {"200": len(pairs)})
    assert sum(sum(each["counts"]["latencies"].values()) for each in web.reports) == len(pairs)


def test_only_the_headers_of_the_hop_are_changed(web, replica):
    hop = ["Connection: Mine, Content-Length", "Mine: 1", "Keep-Alive: 5", "Proxy-Connection: x"]
    ours = ["X-Forwarded-For: 10.0.0.1", "X-Forwarded-Proto: https", "Proxy-Authorization: x"]
    kept = ["Cookie: a", "cookie: b", "Empty:", 'Name: \xe9 "{x}" %s']
    client = web.call(request("POST", "/", *hop, *ours, "TE: gzip", *kept, body=b"x"))
    lines = ["HTTP/1.1 299 Fine", "Set-Cookie: a=1", *hop, "Set-Cookie: b=2", "Content-Length: 0"]
    assert replica.answer("\r\n".join([*lines, "", ""]).encode()).headers == [
        ("Host", "web"),
        ("Cookie", "a"),
        ("cookie", "b"),
        ("Empty", ""),
        ("Name", '\xe9 "{x}" %s'),
        ("Content-Length", "1"),
        ("X-Forwarded-For", "10.0.0.1, 127.0.0.1"),
        ("X-Forwarded-Proto", "http"),
    ]
    got = client.message()
    assert got.first == "HTTP/1.1 299 Fine"
    assert got.headers == [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Length", "0")]


def test_answers_without_a_body_leave_both_connections_in_step(web, replica):
    cases = [
        ("HEAD", 200, b"Content-Length: 50\r\n"),
        ("HEAD", 200, b"Transfer-Encoding: chunked\r\n"),
        ("GET", 204, b""),
        ("GET", 304, b"Content-Length: 50\r\n"),
        ("GET", 304, b"Transfer-Encoding: chunked\r\n"),
    ]
    client = web.call(b"".join(request(method) for method, *_ in cases) + request())
    upstream = replica.accept()
    for _, status, line in cases:
        upstream.head()
        upstream.send(b"HTTP/1.1 %d \r\n%b\r\n" % (status, line))
        got = client.head()
        assert (got.status, got.all("content-length")) == (status, ["50"] * (b"50" in line))
    upstream.head()
    upstream.send(OK)
    assert client.take(len(OK)) == OK


@pytest.mark.parametrize(("method", "answer"), [("HEAD", OK), ("GET", OK + OK), ("GET", OK + b"H")])
def test_bytes_after_an_answer_reach_no_client(web, replica, method, answer):
    client = web.call(request(method) + request())
    replica.answer(answer)
    replica.answer(b"HTTP/1.1 204 \r\n\r\n")
    assert (client.head() if method == "HEAD" else client.message()).status == 200
    assert client.head().first == "HTTP/1.1 204 "


def test_a_client_is_told_to_continue(web, replica):
    client = web.call(request("PUT", "/", "Expect: 100-continue", "Content-Length: 2"))
    upstream = replica.accept()
    assert upstream.head().all("expect") == ["100-continue"]
    upstream.send(b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n")
    assert (client.head().headers, client.head().status) == ([("Link", "x")], 100)
    client.send(b"hi")
    assert upstream.take(2) == b"hi"
    upstream.send(OK)
    assert client.take(len(OK)) == OK


def test_chunks_and_trailers_pass_a_byte_at_a_time(web, replica):
    body = b"2;x=y\r\nab\r\n3\r\n\r\n0\r\n0\r\nSum: 5\r\nX-Forwarded-For: me\r\n\r\n"
    client = web.call()
    for byte in request("BREW", "/", "Transfer-Encoding: chunked") + body:
        client.send(bytes([byte]))
        web.rig.settle()
    upstream = replica.accept()
    asked = upstream.message()
    for byte in CHUNKED[:-2] + b"Empty:\r\nA: b\r\n\r\n" + body:
        upstream.send(bytes([byte]))
        web.rig.settle()
    answered = client.message()
    assert (asked.first, answered.headers[:2]) == ("BREW / HTTP/1.1", [("Empty", ""), ("A", "b")])
    for got in asked, answered:
        assert (got.body, got.trailers) == (b"ab\r\n0", [("Sum", "5")])


def test_an_old_client_gets_no_chunks_and_no_early_answers(web, replica):
    client = web.call(b"GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n" * 2)
    upstream = replica.accept()
    assert upstream.head().all("host") == ["localhost"]
    upstream.send(b"HTTP/1.1 100 Continue\r\n\r\n" + OK)
    got = client.message()
    assert (got.body, got.all("connection")) == (b"ok", ["keep-alive"])
    upstream.head()
    upstream.send(CHUNKED + b"2\r\nab\r\n0\r\nSum: 2\r\n\r\n")
    assert client.rest() == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nab"


@pytest.mark.parametrize(
    "last",
    [b"GET / HTTP/1.0\r\n\r\n", request("GET", "/", "Connection: close")],
    ids=["old", "new"],
)
def test_nothing_is_served_after_a_last_request(web, replica, last):
    client = web.call(last + request())
    assert replica.answer().all("connection") == []
    assert (client.message().all("connection"), client.rest()) == (["close"], b"")
    assert web.total("arrived") == 1


def test_an_old_server_ends_its_body_by_closing(web, replica):
    client = web.call(request() * 2)
    for _ in range(2):
        replica.answer(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        replica.wires[-1].close()
        assert client.message().body == b"all of it"


def test_an_offer_of_http2_is_ignored(web, replica):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"
    chunked = request("PUT", "/", *offer, "Transfer-Encoding: chunked") + b"1\r\nc\r\n0\r\n\r\n"
    sized = request("BREW", "/", *offer, body=b"b")
    client, upstream = web.call(request("GET", "/", *offer) + sized + chunked), replica.accept()
    for method, body in ("GET", b""), ("BREW", b"b"), ("PUT", b"c"):
        got = upstream.message()
        assert (got.first.split()[0], got.body) == (method, body)
        assert not got.all("upgrade") + got.all("connection") + got.all("http2-settings")
        upstream.send(OK)
        assert client.take(len(OK)) == OK


def padded(size):
    return request("GET", "/", "A: " + "x" * (size - len(request("GET", "/", "A: "))))


@pytest.mark.parametrize(
    ("bad", "status", "cause"),
    [
        (request("CONNECT", "localhost:1"), 501, "no proxy"),
        (request("POST", "/", "Transfer-Encoding: chunked", body=request()), 400, "both"),
        (request("POST", "/", "Transfer-Encoding: chunked") + b"z\r\n", 400, "its size"),
        (b"GET / HTTP/1.1\nHost: web\n\n", 400, "bare CR or LF"),
        (padded(2**16 + 1), 431, "over 64 KiB"),
    ],
    ids=["connect", "two framings", "bad chunk", "bare LF", "long head"],
)
def test_a_bad_request_is_refused_in_its_turn_and_none_of_it_is_sent(
    web, replica, bad, status, cause
):
    client = web.call(padded(2**16) + bad)
    replica.answer()
    assert client.message().status == 200
    refusal = client.message()
    assert (refusal.status, refusal.all("connection"), client.rest()) == (status, ["close"], b"")
    assert cause in json.loads(refusal.body)["detail"]
    web.route()
    assert (replica.wires[0].rest(), replica.is_called) == (b"", False)


def test_a_body_that_goes_bad_takes_its_connection_with_it(web, replica):
    client = web.call(request("POST", "/", "Transfer-Encoding: chunked") + b"1\r\na\r\n")
    upstream = replica.accept()
    upstream.head()
    assert upstream.chunk() == b"a"
    client.send(request())
    assert (client.message().status, upstream.rest()) == (400, b"")


def test_an_answer_that_is_not_sound_becomes_a_502(web, replica):
    upgrade = b"Connection: Upgrade\r\nUpgrade: x\r\n"
    for answer, cause in [
        (b"hello\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Le", "closed the connection"),
        (b"HTTP/1.1 099 \r\n\r\n", "status 99"),
        (CHUNKED[:-2] + b"Content-Length: 1\r\n\r\n", "not HTTP"),
        (CHUNKED.replace(b"chunked", b"gzip, chunked"), "other than `chunked`"),
        (b"HTTP/1.1 101 \r\n" + upgrade + b"\r\n", "not agreed on"),
        (b"HTTP/1.1 101 \r\n\r\n", "not agreed on"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"x" * 2**16, "over 64 KiB"),
    ]:
        client = web.call(request())
        replica.answer(answer)
        replica.wires[-1].close()
        got = client.message()
        assert got.status == 502, answer[:60]
        assert cause in json.loads(got.body)["detail"]
        assert cause in web.troubles()["1"]
