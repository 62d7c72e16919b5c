"""The calls about services."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Unpack

from skybus._calls import POLL_SECONDS, Caller, given
from skybus._errors import WaitTimeoutError
from skybus._filters import Filters, as_query
from skybus._requests import Request
from skybus._resources import Progress, When, parse
from skybus._services import Service, ServiceHistory
from skybus._streams import read_journal, read_text
from skybus._task import Task
from skybus._transport import segment

if TYPE_CHECKING:
    from skybus._plans import ServicePlan

UpdateMode = Literal["rolling", "blue_green"]
Writer = Literal["controller", "load-balancer"]


class Services(Caller):
    """Replicas of a server behind one endpoint. Get one as `Client.serve`.

    No write asks about a price: call `plan` first, or pass `free_only=True`.
    """

    def up(
        self, task: Task, name: str | None = None, *, free_only: bool = False, wait: bool = True
    ) -> Request:
        """Succeeds once the endpoint listens; see `service`. The replicas come after that."""
        body = self._revision(task) | given(service=name, free_only=free_only)
        return self._calls.write("POST", "/services", body, wait)

    def update(
        self,
        name: str,
        task: Task,
        *,
        mode: UpdateMode = "rolling",
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Succeeds once the new revision is recorded. The service's `update` says how it goes."""
        path = f"{_path(name)}/update"
        body = self._revision(task) | {"mode": mode, "free_only": free_only}
        return self._calls.write("POST", path, body, wait)

    def plan(self, task: Task, name: str | None = None) -> ServicePlan:
        """Where `up` or `update` would put one replica."""
        from skybus._plans import ServicePlan

        return parse(
            ServicePlan, self._calls.ask_about("/plan/services", task, given(service=name))
        )

    def rollback(
        self,
        name: str,
        *,
        revision: int | None = None,
        mode: UpdateMode = "rolling",
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Goes back to `revision`, or else to the last other one that worked."""
        self._calls.hand_over_environment()
        body = given(revision=revision, mode=mode, free_only=free_only)
        return self._calls.write("POST", f"{_path(name)}/rollback", body, wait)

    def scale(
        self,
        name: str,
        replicas: int | None = None,
        *,
        min_replicas: int | None = None,
        max_replicas: int | None = None,
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Gives it a fixed number of `replicas`, or changes one or both of its limits."""
        limits = given(min_replicas=min_replicas, max_replicas=max_replicas)
        if (replicas is None) != bool(limits):
            raise ValueError(
                "give either replicas, or one or both of min_replicas and max_replicas"
            )
        self._calls.hand_over_environment()
        body = (limits or given(min_replicas=replicas, max_replicas=replicas)) | {
            "free_only": free_only
        }
        return self._calls.write("POST", f"{_path(name)}/scale", body, wait)

    def down(self, name: str, *, purge: bool = False, wait: bool = True) -> Request:
        """Succeeds once its machines are gone. `purge` forgets those that cannot be terminated."""
        return self._calls.write("DELETE", _path(name), None, wait, purge=purge or None)

    def down_replica(
        self, name: str, replica: int, *, purge: bool = False, wait: bool = True
    ) -> Request:
        """It finishes its requests first, and another takes its place."""
        path = f"{_path(name)}/replicas/{segment(replica)}"
        return self._calls.write("DELETE", path, None, wait, purge=purge or None)

    def status(self, **filters: Unpack[Filters]) -> list[Service]:
        items = self._transport.pages("/services", as_query(filters))
        return [parse(Service, item) for item in items]

    def get(self, name: str) -> Service:
        return parse(Service, self._transport.call("GET", _path(name)))

    def history(self, name: str, *, since: When | None = None) -> ServiceHistory:
        """Its traffic and its size over time: by default the last hour, and at most 30 days."""
        answer = self._transport.call("GET", f"{_path(name)}/history", {"since": since})
        return parse(ServiceHistory, answer)

    def wait_until_ready(self, service: Service | str, *, timeout: float | None = None) -> Service:
        """Returns it once it listens, no update runs, and a replica is ready or none is wanted.

        Raises ServiceFailedError if it has failed, or if an update is stopped meanwhile. Given a
        request's `service` in place of a name, "meanwhile" starts with that request.
        """
        from skybus._readiness import is_ready, waiting_for

        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest = self.get(service if isinstance(service, str) else service.name)
        earlier = latest if isinstance(service, str) else service
        try:
            while not is_ready(latest, earlier):
                self._report(Progress("waiting", waiting_for(latest)))
                if (seconds := round(min(deadline - time.monotonic(), POLL_SECONDS), 3)) <= 0:
                    raise WaitTimeoutError(f"{waiting_for(latest).rstrip('.')}.")
                query = {"after": latest.version, "wait": seconds}
                answer = self._transport.call("GET", _path(latest.name), query, wait=seconds)
                earlier, latest = latest, parse(Service, answer)
        finally:
            self._report(Progress("waiting", ""))
        return latest

    def logs(
        self, name: str, replica: int | None = None, *, follow: bool = True, tail: int | None = None
    ) -> Iterator[bytes]:
        """What a replica's `setup` and `run` wrote. None is the latest replica."""
        query = {"replica": replica, "follow": follow, "tail": tail}
        return read_text(self._transport, f"{_path(name)}/logs", query)

    def journal(
        self,
        name: str,
        writer: Writer = "controller",
        *,
        follow: bool = True,
        tail: int | None = None,
    ) -> Iterator[bytes]:
        """What the serve-controller, or the load balancer, did for it, and why."""
        path = f"{_path(name)}/journal"
        return read_journal(self._transport, path, follow=follow, tail=tail, writer=writer)

    def _revision(self, task: Task) -> dict[str, Any]:
        from skybus._tls import tls_fields

        self._calls.hand_over_environment()
        return self._calls.with_uploads(task, only_workdir=False, also=tls_fields)


def _path(name: str) -> str:
    return f"/services/{segment(name)}"
