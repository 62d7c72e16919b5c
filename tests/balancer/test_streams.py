"""Bodies that take time, and ends that leave."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import Queue

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.balancer.wires import BOUNDED_BYTES, CHUNKED, FLOOD_BYTES, OK, request
from tests.waiting import LIMIT_SECONDS, until

UPLOAD = request("POST", "/", f"Content-Length: {FLOOD_BYTES}")
DOWNLOAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % FLOOD_BYTES
UPGRADE = request("GET", "/", "Connection: keep-alive, Upgrade", "Upgrade: echo")
SWITCHED = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"


def begun(web, replica, data):
    client, upstream = web.call(data), replica.accept()
    upstream.head()
    return client, upstream


def test_each_piece_passes_before_the_next_is_sent_both_ways_at_once(web, replica):
    client, upstream = begun(web, replica, request("POST", "/", "Transfer-Encoding: chunked"))
    upstream.send(CHUNKED[:-2] + b"Content-Type: text/event-stream\r\n\r\n")
    assert client.head().all("content-type") == ["text/event-stream"]
    for word in b"one", b"two":
        client.send(b"3\r\n%b\r\n" % word)
        assert upstream.chunk() == word
        upstream.send(b"b\r\ndata: %b\n\n\r\n" % word)
        assert client.chunk() == b"data: %b\n\n" % word
    client.send(b"0\r\n\r\n")
    assert upstream.take(5) == b"0\r\n\r\n"
    upstream.send(b"0\r\n\r\n")
    assert client.rest() == b"0\r\n\r\n"


@pytest.mark.parametrize(
    ("asked", "answer"), [(UPLOAD, DOWNLOAD), (UPGRADE, SWITCHED)], ids=["http", "raw"]
)
def test_a_slow_end_holds_the_other_back_and_loses_nothing(web, replica, asked, answer):
    client, upstream = begun(web, replica, asked)
    upstream.send(answer)
    client.head()
    with ThreadPoolExecutor() as pool:
        floods = list(pool.map(lambda wire: wire.flood(), (client, upstream)))
    assert max(floods) < BOUNDED_BYTES
    for source, sink, sent in zip((client, upstream), (upstream, client), floods, strict=True):
        assert sink.take(sent) == bytes(sent)
        source.send(b"more")
        assert sink.take(4) == b"more"


def test_a_held_upload_waits_in_the_client(web):
    client = web.call(UPLOAD)
    assert (sent := client.flood()) < BOUNDED_BYTES
    upstream = web.start(1)[0].accept()
    upstream.head()
    assert upstream.take(sent) == bytes(sent)


def test_a_client_that_reads_no_answers_gets_no_more_until_it_does(web):
    name, number = "x" * 2**16, 1000
    web.order(hold_seconds=0, name=name)
    client = web.call(request() * number)
    until(web.troubles)
    assert web.total("arrived") < number / 2
    web.order(name="web")
    assert [client.message().status for _ in range(number)] == [503] * number


@pytest.mark.parametrize("leave", ["close", "reset"])
@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        (request(), b""),
        (request() * 2, b""),
        (UPLOAD, b""),
        (request(), CHUNKED),
        (UPGRADE + b"x", b""),
    ],
    ids=["waiting", "pipelining", "uploading", "streaming", "upgrading"],
)
def test_a_replica_learns_that_the_client_left(web, replica, asked, answer, leave):
    client, upstream = begun(web, replica, asked)
    if answer:
        upstream.send(answer)
        client.head()
    getattr(client, leave)()
    assert upstream.rest() == b""
    assert (web.total("answers"), web.troubles()) == ({"200" if answer else "499": 1}, {})


def test_a_client_leaves_while_its_connection_is_being_made(web, tunnel):
    web.route(tunnel)
    client, opening = web.call(request()), tunnel.accept()
    assert web.order()["in_flight"] == {"1": 1}
    client.close()
    assert opening.rest() == f"word {web.uid} 1\n".encode()


def test_a_client_leaves_with_answers_unread(web, replica):
    client, upstream = begun(web, replica, request())
    upstream.send(DOWNLOAD).flood()
    client.sock.shutdown(socket.SHUT_WR)
    with pytest.raises(ConnectionResetError):
        upstream.rest()


@pytest.mark.parametrize(
    "answer",
    [b"HTTP/1.1 413 \r\nContent-Length: 3\r\n\r\nbig", b"HTTP/1.0 413 \r\n\r\nbig"],
    ids=["sized", "until close"],
)
@pytest.mark.parametrize("manner", ["stops reading", "closes", "closes under a write"])
def test_an_early_answer_reaches_a_client_that_is_still_sending(web, replica, answer, manner):
    client, upstream = begun(web, replica, UPLOAD)
    if manner != "closes under a write":
        client.flood()
    with web.rig.frozen():
        if manner == "closes under a write":
            client.send(b"x")
        upstream.send(answer).sock.shutdown(socket.SHUT_WR)
        if manner != "stops reading":
            upstream.reset()
    client.send(bytes(2**23))
    got = client.message()
    assert (got.status, got.body, got.all("connection")) == (413, b"big", ["close"])
    assert client.rest() == b""


@pytest.mark.parametrize(
    ("answer", "end"),
    [
        (OK[:-1], "close"),
        (CHUNKED + b"1\r\no\r\n", "close"),
        (CHUNKED + b"1\r\no\r\nnot a size\r\n", "close"),
        (CHUNKED + b"1\r\no\r\n0\r\n", "close"),
        (b"HTTP/1.0 200 OK\r\n\r\no", "reset"),
    ],
    ids=["sized", "chunked", "bad chunk", "no last line", "until close"],
)
def test_an_answer_that_is_cut_off_never_looks_whole(web, replica, answer, end):
    client, upstream = begun(web, replica, request())
    old_client, its_upstream = begun(web, replica, b"GET / HTTP/1.0\r\n\r\n")
    with web.rig.frozen():
        for each in upstream, its_upstream:
            getattr(each.send(answer), end)()
    with pytest.raises(EOFError):
        client.message()
    if answer == OK[:-1]:
        assert old_client.rest().endswith(b"Content-Length: 2\r\nConnection: close\r\n\r\no")
    else:
        with pytest.raises(ConnectionResetError):
            old_client.rest()
    assert (web.total("answers"), replica.is_called) == ({"502": 2}, False)


def test_what_stands_still_is_ended_but_not_a_switched_connection(web):
    silent, stalled, blameless = (web.replica().listen() for _ in range(3))
    web.route(blameless)
    raw_client, raw_upstream = begun(web, blameless, UPGRADE)
    raw_upstream.send(SWITCHED)
    raw_client.head()
    uploading = begun(web, blameless, UPLOAD)
    web.order(backends=[blameless.order(takes_requests=False), silent.order()])
    waiting = begun(web, silent, request())
    draining = [each.order(takes_requests=False) for each in (blameless, silent)]
    web.order(backends=[*draining, stalled.order()])
    streaming = begun(web, stalled, request())
    streaming[1].send(CHUNKED)
    streaming[0].head()
    web.order(stream_timeout=0.001)
    assert [client.message().status for client, _ in (waiting, uploading)] == [504, 504]
    assert [wire.rest() for wire in (waiting[1], uploading[1], *streaming)] == [b""] * 4
    assert set(web.troubles()) == {str(silent.id), str(stalled.id)}
    raw_client.send(b"alive")
    assert raw_upstream.take(5) == b"alive"


def test_bytes_that_come_with_an_upgrade_wait_for_the_replica_to_agree(web, replica):
    client, upstream = begun(web, replica, UPGRADE + b"early")
    upstream.send(SWITCHED + b"hello")
    assert (client.head().all("upgrade"), client.take(5)) == (["echo"], b"hello")
    assert upstream.take(5) == b"early"
    upstream.send(b"bye").close()
    assert client.rest() == b"bye"

    client, upstream = begun(web, replica, UPGRADE + request("DELETE"))
    upstream.send(OK)
    assert (client.message().body, client.rest(), upstream.rest()) == (b"ok", b"", b"")


@contextmanager
def echo_server(replica, closes):
    def echo(peer):
        try:
            while (message := peer.recv()) != "leave":
                peer.send(message)
            peer.close(4001, "the replica left")
        except ConnectionClosed as closed:
            closes.put(closed.rcvd.code)

    with serve(echo, sock=replica.sock, max_size=None) as server:
        (thread := threading.Thread(target=server.serve_forever)).start()
        try:
            yield
        finally:
            server.shutdown()
            thread.join()


def test_websockets_carry_messages_and_a_close_from_either_end(web, replica):
    closes, url = Queue(), "ws://{}:{}/chat".format(*web.address)
    with echo_server(replica, closes):
        with connect(url, proxy=None, max_size=None, compression=None) as peer:
            for message in "hello", bytes(range(256)) * 2**13:
                peer.send(message)
                assert peer.recv(LIMIT_SECONDS) == message
            assert web.order()["in_flight"] == {"1": 1}
            peer.close(4000)
        assert closes.get(timeout=LIMIT_SECONDS) == 4000
        with connect(url, proxy=None) as peer:
            peer.send("leave")
            with pytest.raises(ConnectionClosed, match=r"4001.*the replica left"):
                peer.recv(LIMIT_SECONDS)
        until(web.is_empty)
    assert web.total("answers") == {"101": 2}
