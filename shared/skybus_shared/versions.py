"""This release's versions, and which side of a mismatch to upgrade. Pure, and sent to nodes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

RELEASE = "0.1.0"  # As in pyproject.toml. Reading it from there would slow every command.
API_REVISION = 1  # Grows with each release that adds to the API.
OLDEST_API_REVISION = 1  # Of a client or a server that this release still works with.

VERSION_HEADER = "Skybus-Version"
_STATED = re.compile(
    r"([0-9][\w.+!-]{0,40}); api=([0-9]{1,6}); oldest=([0-9]{1,6})(;.*)?", re.ASCII
)
_RELEASE = re.compile(r"(\d+(?:\.\d+)*)(?:(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\.dev(\d+))?")
_STAGES = {"a": 1, "b": 2, "rc": 3}


class Version(NamedTuple):
    """What a client or a server states of itself."""

    release: str = RELEASE
    api: int = API_REVISION
    oldest: int = OLDEST_API_REVISION

    def __str__(self) -> str:
        return f"{self.release}; api={self.api}; oldest={self.oldest}"

    @classmethod
    def parse(cls, text: str | None) -> Version | None:
        """A later release may say more after another semicolon."""
        found = _STATED.fullmatch(text or "")
        return cls(found[1], int(found[2]), int(found[3])) if found else None

    def is_newer_than(self, other: Version) -> bool:
        return (self.api, rank(self.release)) > (other.api, rank(other.release))


def stated() -> Mapping[str, str]:
    return {VERSION_HEADER: str(Version())}


def rank(release: str) -> tuple[tuple[int, ...], int, int, int, float]:
    """Sorts releases as pip does. The agent cannot import `packaging`."""
    found = _RELEASE.match(release)
    if not found:
        return (), 0, 0, 0, 0
    numbers, stage, step, post, dev = found.groups()
    parts = tuple(map(int, re.sub(r"(\.0+)+$", "", numbers).split(".")))
    order = _STAGES[stage] if stage else 0 if dev and not post else 4
    return parts, order, int(step or 0), int(post or -1), int(dev) if dev else float("inf")


def mismatch(client: Version, server: Version) -> tuple[str, str] | None:
    """What is wrong, and what to do about it."""
    both = f"This client is Skybus {client.release} and the server is {server.release}"
    if client.api < server.oldest:
        detail = f"{both}, which serves API revisions from {server.oldest}, not {client.api}."
        return detail, f"Upgrade the client to {server.release}."
    if server.api < client.oldest:
        detail = f"{both}, whose API revision is {server.api}. This client needs {client.oldest}."
        return detail, f"Upgrade the server, or use a client of version {server.release}."
    return None
