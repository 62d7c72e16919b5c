"""Which replica gets a request. Pure."""

import hashlib
import math
from collections.abc import Sequence
from typing import Protocol, TypeVar


class Candidate(Protocol):
    id: int
    weight: float
    in_flight: int


C = TypeVar("C", bound=Candidate)


def choose(candidates: Sequence[C], policy: str, turn: int, key: bytes | None) -> C:
    """`turn` counts the requests, so that equals take turns."""
    if key:
        return max(candidates, key=lambda candidate: _pull(candidate, key))
    start = turn % len(candidates)
    if policy == "round_robin":
        return candidates[start]
    load = _share_with_one_more if policy == "instance_aware_least_load" else _load
    return min((*candidates[start:], *candidates[:start]), key=load)


def _load(candidate: Candidate) -> float:
    return candidate.in_flight


def _share_with_one_more(candidate: Candidate) -> float:
    return (candidate.in_flight + 1) / candidate.weight


def _pull(candidate: Candidate, key: bytes) -> float:
    """Rendezvous hashing: every worker agrees, and a key moves only to or from one that changed."""
    digest = hashlib.blake2b(b"%d %b" % (candidate.id, key), digest_size=6).digest()
    return candidate.weight / -math.log((int.from_bytes(digest) + 0.5) / 2**48)
