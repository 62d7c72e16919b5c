"""What the load balancer and a worker say to each other, as lines of JSON."""

import hashlib
from typing import TypedDict

# The upper bounds of latency's buckets, in seconds. One more bucket has all that is slower.
LATENCY_BOUNDS = [
    round(step * 10.0**power, 6)
    for power in range(-3, 3)
    for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)
]
TUNNEL_IS_OPEN = b"+"


class BackendOrder(TypedDict):
    id: int
    weight: float
    takes_requests: bool
    host: str | None  # None: through a tunnel.
    port: int


class TunnelsOrder(TypedDict):
    """Where on loopback a tunnel is asked for, with a line of PASSWORD SERVICE REPLICA."""

    port: int
    password: str


class SiteOrder(TypedDict):
    """The whole wanted state of one service."""

    uid: str
    number: int  # Of this order.
    name: str
    socket: int  # Counts its listening sockets. A new one is sent just before the order.
    tls: str | None  # The key and the certificates, as PEM.
    token_digest: str | None
    policy: str
    affinity_header: str | None
    stream_timeout: float
    hold_seconds: float
    max_held: int
    tunnels: TunnelsOrder
    backends: list[BackendOrder]  # The requests of one that is left out are cut off.


class Order(TypedDict, total=False):
    site: SiteOrder
    remove: str
    retire: bool  # Accept no more, and exit once the last request is over.


class Counts(TypedDict):
    """Since the last of these."""

    arrived: int  # Not those without the token, which must wake nothing.
    answers: dict[str, int]  # By status code.
    retries: int
    busy_seconds: float
    latencies: dict[str, int]  # By bucket.
    latency_seconds: float


class SiteReport(TypedDict):
    uid: str
    number: int
    counts: Counts
    in_flight: dict[str, int]  # By replica.
    held: int
    troubles: dict[str, str]  # By replica, or "" for the service.
    error: str | None  # Why it does not listen.


def digest_of(token: bytes, service_uid: str) -> str:
    return hashlib.sha256(service_uid.encode() + token).hexdigest()
