"""Rewrites the heads of requests and responses for the next hop. Pure."""

import json
from http import HTTPStatus

MAX_HEAD_BYTES = 64 * 1024
Header = tuple[bytes, bytes]

_OF_THE_HOP = frozenset([b"connection", b"keep-alive", b"proxy-connection", b"upgrade"])
# `Connection` may not take these away: the next hop would then find the body's end elsewhere.
_ALWAYS_KEPT = frozenset([b"content-length", b"transfer-encoding", b"host"])
_SET_BY_US = frozenset([b"x-forwarded-for", b"x-forwarded-proto", b"http2-settings"])
_DROPPED_FROM_REQUESTS = _OF_THE_HOP | _SET_BY_US | {b"te", b"proxy-authorization"}
_DROPPED_FROM_RESPONSES = _OF_THE_HOP | {b"transfer-encoding", b"proxy-authenticate"}
# Some servers merge trailers into the headers.
_DROPPED_FROM_TRAILERS = _DROPPED_FROM_REQUESTS | _ALWAYS_KEPT


def index(headers: list[Header]) -> dict[bytes, bytes]:
    """By lower-case name, with the values of a repeated one joined."""
    found = {name.lower(): value for name, value in headers}
    if len(found) < len(headers):
        values: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            values.setdefault(name.lower(), []).append(value)
        return {name: b", ".join(each) for name, each in values.items()}
    return found


def tokens(listed: bytes) -> set[bytes]:
    return {each.strip() for each in listed.lower().split(b",")}


def for_replica(
    method: bytes,
    target: bytes,
    headers: list[Header],
    named: dict[bytes, bytes],
    *,
    caller: bytes,
    scheme: bytes,
    upgrade: bytes | None,
) -> bytes:
    earlier = named.get(b"x-forwarded-for")
    return b"%b %b HTTP/1.1\r\n%b%b%bX-Forwarded-For: %b\r\nX-Forwarded-Proto: %b\r\n\r\n" % (
        method,
        target,
        b"" if b"host" in named else b"Host: localhost\r\n",
        _passed_on(headers, named, _DROPPED_FROM_REQUESTS),
        b"Connection: Upgrade\r\nUpgrade: %b\r\n" % upgrade if upgrade else b"",
        earlier + b", " + caller if earlier else caller,
        scheme,
    )


def for_client(
    status: int, reason: bytes, headers: list[Header], named: dict[bytes, bytes], own: bytes
) -> bytes:
    """`own` has the lines about this hop."""
    passed = _passed_on(headers, named, _DROPPED_FROM_RESPONSES)
    return b"HTTP/1.1 %d %b\r\n%b%b\r\n" % (status, reason, passed, own)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def last_chunk(trailers: list[Header]) -> bytes:
    return b"0\r\n%b\r\n" % _passed_on(trailers, {}, _DROPPED_FROM_TRAILERS)


def refusal(status: int, detail: str, own: bytes, *, with_body: bool = True) -> bytes:
    """An answer of the load balancer's own, as RFC 9457 has it."""
    title = HTTPStatus(status).phrase
    body = json.dumps({"title": title, "status": status, "detail": detail}).encode() + b"\n"
    own += {401: b"WWW-Authenticate: Bearer\r\n", 503: b"Retry-After: 5\r\n"}.get(status, b"")
    own += b"Content-Type: application/problem+json\r\nContent-Length: %d\r\n" % len(body)
    return for_client(status, title.encode(), [], {}, own) + (body if with_body else b"")


def _passed_on(
    headers: list[Header], named: dict[bytes, bytes], dropped: frozenset[bytes]
) -> bytes:
    listed = named.get(b"connection", b"keep-alive").lower()
    if listed != b"keep-alive":
        dropped |= tokens(listed) - _ALWAYS_KEPT
    return b"".join([b"%b: %b\r\n" % each for each in headers if each[0].lower() not in dropped])
