"""Which replica is chosen, and how a client's bytes are taken apart."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import httptools
import pytest

from skybus_serve.proxy import heads
from skybus_serve.proxy.choosing import choose
from skybus_serve.proxy.request_reader import BadRequest, RequestReader
from tests.balancer.wires import request

AWARE = "instance_aware_least_load"
CHUNKS = request("POST", "/", "Transfer-Encoding: chunked")


def fleet(loads, weights=None):
    pairs = enumerate(zip(loads, weights or [1] * len(loads), strict=True))
    return [SimpleNamespace(id=n, in_flight=load, weight=weight) for n, (load, weight) in pairs]


@pytest.mark.parametrize(
    ("policy", "loads", "weights", "chosen"),
    [
        ("round_robin", [9, 0, 0], [1, 5, 1], [0, 1, 2, 0]),
        ("least_load", [2, 1, 3], None, [1, 1, 1, 1]),
        ("least_load", [0, 0, 0], None, [0, 1, 2, 0]),
        ("least_load", [2, 1], [10, 1], [1, 1, 1, 1]),
        (AWARE, [2, 1], [10, 1], [0, 0, 0, 0]),
        (AWARE, [0, 0], [1, 4], [1, 1, 1, 1]),
        (AWARE, [0, 3], [1, 4], [0, 1, 0, 1]),
        (AWARE, [0, 4], [1, 4], [0, 0, 0, 0]),
    ],
)
def test_the_choice_turn_by_turn(policy, loads, weights, chosen):
    assert [choose(fleet(loads, weights), policy, turn, None).id for turn in range(4)] == chosen


def test_lasting_requests_are_shared_by_weight():
    random = Random(3)
    for _ in range(100):
        weights, rounds = random.choices(range(1, 7), k=random.randint(1, 5)), random.randint(1, 4)
        replicas = fleet([0] * len(weights), weights)
        for _ in range(sum(weights) * rounds):
            choose(replicas, AWARE, random.randrange(99), None).in_flight += 1
        assert [each.in_flight for each in replicas] == [weight * rounds for weight in weights]


def test_a_key_stays_whatever_the_load_the_order_and_the_other_replicas():
    random = Random(4)
    for _ in range(200):
        key, loads = random.randbytes(8), random.choices(range(9), k=random.randint(2, 6))
        home = choose(fleet([0] * len(loads)), "least_load", 0, key).id
        for gone in set(range(len(loads))) - {home}:
            left = [each for each in reversed(fleet(loads)) if each.id != gone]
            assert choose(left, "round_robin", random.randrange(99), key).id == home


def test_keys_are_shared_by_weight():
    replicas = fleet([0, 0, 0], [1, 1, 2])
    counts = Counter(choose(replicas, AWARE, 0, b"user-%d" % n).id for n in range(4000))
    assert [counts[n] for n in range(3)] == pytest.approx([1000, 1000, 2000], rel=0.1)


def passed_on(pieces):
    """The bytes that a replica would get, and how many whole requests the reader saw."""
    reader, out, whole = RequestReader(), b"", 0
    for piece in pieces:
        reader.add(piece)
        while True:
            if not reader.is_in_body:
                if (head := reader.take_head()) is None:
                    break
                parts = head.method, head.target, head.headers, head.named
                out += heads.for_replica(*parts, caller=b"::1", scheme=b"http", upgrade=None)
            if reader.is_in_body:
                out += reader.take_body()
            if reader.is_in_body:
                break
            whole += 1
    return out, whole


def as_llhttp_reads(data):
    messages = []
    listener = SimpleNamespace(
        on_message_begin=lambda: messages.append([]),
        on_url=lambda target: messages[-1].append(target),
        on_body=lambda body: messages[-1].extend(body),
        on_message_complete=lambda: messages[-1].append("end"),
    )
    httptools.HttpRequestParser(listener).feed_data(data)
    return messages


def each_byte(data):
    return [data[at : at + 1] for at in range(len(data))]


MALFORMED = [
    (request("POST", "/", "Transfer-Encoding: chunked", body=b"0\r\n\r\n"), "both"),
    (request("POST", "/", "Transfer-Encoding:", body=b"x"), "both"),
    (request("POST", "/", "Transfer-Encoding: gzip, chunked"), "only be `chunked`"),
    (request("POST", "/", "Transfer-Encoding: identity"), "only be `chunked`"),
    (request("POST", "/", *["Transfer-Encoding: chunked"] * 2), "only be `chunked`"),
    (CHUNKS.replace(b"1.1", b"1.0"), "only in HTTP/1.1"),
    (request("POST", "/", "Content-Length: 1", body=b"x"), "one number"),
    *[
        (request("POST", "/", f"Content-Length: {length}"), "one number")
        for length in ("+1", "-1", "0x1", "1 1", "1_0", "", "\xb2", "9" * 19)
    ],
    (request("POST", "/", "Transfer-Encoding : chunked"), "NAME: VALUE"),
    (request("GET", "/", "A: b", " folded"), "NAME: VALUE"),
    (request("GET", "/", ": b"), "NAME: VALUE"),
    (request("GET", "/", "A: b\nContent-Length: 1"), "NAME: VALUE|bare"),
    (request("GET", "/", "A: b\rContent-Length: 1"), "NAME: VALUE|bare"),
    (request("GET", "/", "A: \0"), "NAME: VALUE|control"),
    (request("GET", "/", "host: other"), "more than one Host"),
    (b"GET / HTTP/1.1\nHost: web\n\n", "bare"),
    (b"\x16\x03\x01\x02\x00", "control"),
    (request("GET", "/a b"), "first line"),
    (b"GET /\r\n\r\n", "first line"),
    (b"OPTIONS / RTSP/1.0\r\n\r\n", "first line"),
    (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "first line"),
    (CHUNKS + b"1\r\nab\r\n", "longer than its size"),
    (CHUNKS + b"1\nx\n", "bare"),
    (CHUNKS + b"1;a\nb\r\nx\r\n", "start with its size|bare"),
    *[(CHUNKS + size + b"\r\n", "start with its size") for size in (b"", b"-1", b"0x1", b"f" * 16)],
    (CHUNKS + b"0\r\nGET / HTTP/1.1\r\n\r\n", "NAME: VALUE"),
]


def test_ambiguous_framing_is_refused_whole_or_byte_by_byte():
    for data, cause in MALFORMED:
        for pieces in [data], each_byte(data):
            with pytest.raises(BadRequest, match=cause) as refused:
                passed_on(pieces)
            assert refused.value.status == 400, data


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nA: ", CHUNKS + b"1;", CHUNKS + b"0\r\nA: "],
    ids=["target", "header", "chunk extension", "trailer"],
)
def test_nothing_but_a_body_is_read_without_end(start):
    with pytest.raises(BadRequest, match="over 64 KiB") as refused:
        passed_on([start, *[b"x" * 1024] * 64])
    assert refused.value.status == 431


def some_requests(random):
    data, words = b"", [b"\r\n", b"0\r\n\r\n", b"x", b"\0\xff", request()]
    for number in range(random.randint(1, 3)):
        parts = random.choices(words, k=random.randrange(4))
        data += random.choice([b"", b"\r\n"])
        if random.randrange(2):
            data += request("PUT", f"/{number}", "Empty:", body=b"".join(parts))
        else:
            data += request("POST", f"/{number}", "transfer-encoding: \tChunked ")
            data += b"".join(b"%X;a=b\r\n%b\r\n" % (len(part), part) for part in parts)
            data += random.choice([b"0\r\n\r\n", b"000\r\nSum: 1\r\n\r\n"])
    return data


def test_requests_split_anywhere_mean_what_they_meant():
    random = Random(1)
    for _ in range(100):
        data = some_requests(random)
        meant, edges = as_llhttp_reads(data), [0, *sorted(random.sample(range(len(data)), 4)), None]
        for pieces in each_byte(data), [data[start:end] for start, end in pairwise(edges)]:
            out, whole = passed_on(pieces)
            assert (as_llhttp_reads(out), whole) == (meant, len(meant)), pieces


def test_a_replica_never_finds_other_requests_than_we_did():
    random, compared = Random(2), 0
    # A method and a target are the replica's to judge.
    refusals = httptools.HttpParserInvalidMethodError, httptools.HttpParserInvalidURLError
    for _ in range(2000):
        data = some_requests(random)
        at = random.randrange(len(data))
        odd = random.choice([b"", b"\n", b"\r", b"\r\n", b" ", b"\t", b"0", b"1", b":", b";", b","])
        data = data[:at] + odd + data[at + random.randrange(2) :]
        with suppress(BadRequest, *refusals):
            out, whole = passed_on([data])
            assert sum(message[-1:] == ["end"] for message in as_llhttp_reads(out)) == whole, data
            compared += 1
    assert compared > 500
