"""The calls about the server's own work: health, traces, dead letters and support bundles."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from skybus._calls import Caller
from skybus._errors import UnavailableError
from skybus._resources import Json, parse
from skybus._transport import segment

_REPORT_SECONDS = 60


@dataclass(frozen=True)
class Health:
    ok: bool
    services: dict[str, str]  # `ok`, or why its work is not moving.
    warnings: list[str]  # Settings that are not honoured.
    versions: dict[str, list[str]]  # Of each service's replicas.
    agents: dict[str, int]  # How many nodes run each version.


@dataclass(frozen=True)
class Span:
    id: str
    parent_id: str | None
    service: str
    name: str
    started_at: datetime
    seconds: float
    error: str | None  # The kind of error that it ended in.
    details: dict[str, str | int]


@dataclass(frozen=True)
class TracePhase:
    # gateway, plan, create, boot, link, queue, image, files, restore, setup, wait, run, save,
    # stop, terminate or other
    name: str
    seconds: float


@dataclass(frozen=True)
class Trace:
    request_id: str
    kind: str
    status: str
    cluster_name: str | None
    trace_id: str | None
    started_at: datetime
    seconds: float  # The sum of its phases.
    phases: list[TracePhase]
    unfinished: str | None  # A step that a node began, with no end known.
    spans: list[Span]  # By their start. There are none once they have expired.
    truncated: bool  # It had more spans than are kept.


@dataclass(frozen=True)
class DeadLetter:
    id: int
    service: str  # The one that could not handle it.
    subject: str
    error: str
    time: datetime
    deliveries: int
    size: int
    message_id: str | None
    request_id: str | None  # The request that it failed. Such a letter is not replayed.
    trace_id: str | None


@dataclass(frozen=True)
class OpenedDeadLetter(DeadLetter):
    messages: list[Any] | None  # Its body, masked. None if that is not JSON.


@dataclass(frozen=True)
class Bundle:
    path: Path
    missing: dict[str, str]  # Why each part that it lacks could not be had.


class Diagnostics(Caller):
    """Get one as `Client.diagnostics`. Dead letters and bundles are for admins."""

    def health(self) -> Health:
        return parse(Health, self._transport.call("GET", "/health"))

    def trace(self, request_id: str) -> Trace:
        """Where a request, and the job that it started, spent their time."""
        return parse(Trace, self._transport.call("GET", f"/requests/{segment(request_id)}/trace"))

    def dead_letters(
        self, *, service: str | None = None, limit: int | None = None
    ) -> list[DeadLetter]:
        """Oldest first."""
        found = self._transport.pages("/dead-letters", {"service": service}, limit)
        return [parse(DeadLetter, item) for item in found]

    def dead_letter(self, letter_id: int) -> OpenedDeadLetter:
        answer = self._transport.call("GET", f"/dead-letters/{segment(letter_id)}")
        about = vars(parse(DeadLetter, answer))
        return OpenedDeadLetter(**about, messages=answer["messages"])

    def replay(self, letter_id: int) -> str:
        """Returns `handled`, `not_needed` or `settled_before`. If it fails again, it stays."""
        path = f"/dead-letters/{segment(letter_id)}/replay"
        return str(self._transport.call("POST", path)["outcome"])

    def discard(self, letter_id: int) -> None:
        self._transport.call("DELETE", f"/dead-letters/{segment(letter_id)}")

    def debug_dump(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        cluster: str | None = None,
        job: int | None = None,
        request: str | None = None,
    ) -> Bundle:
        """Writes a zip file with no secret in it, also if the server does not answer."""
        from skybus._bundle import write_bundle

        def ask_server() -> Json:
            self._transport.call("GET", "/info")  # A server that is frozen costs a shorter wait.
            focus = {"cluster": cluster, "job": job, "request": request}
            return self._transport.call("GET", "/debug-report", focus, wait=_REPORT_SECONDS)

        is_remote = False
        with suppress(UnavailableError):  # Only a standalone server has to be found.
            is_remote = self._transport.gateway.pids is None
        return Bundle(*write_bundle(path, ask_server, is_remote=is_remote))
