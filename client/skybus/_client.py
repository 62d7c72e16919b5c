"""The client: which server it talks to, its requests, and the way to every other call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from skybus import _resources
from skybus._calls import Calls
from skybus._clusters import ClusterCalls
from skybus._jobs import JobCalls
from skybus._login import choose_endpoint, choose_token, refuse_stray_token
from skybus._planning import PlanningCalls
from skybus._requests import Request
from skybus._resources import (
    Progress,
    ServerInfo,
    parse,
)
from skybus._transport import Gateway, Transport, remote_gateway, segment
from skybus._workspace import chosen_workspace

if TYPE_CHECKING:
    from skybus._alerts import Alerts
    from skybus._audit import Audit
    from skybus._buckets import Storage
    from skybus._budgets import Budgets
    from skybus._catalog import Catalog
    from skybus._costs import Costs
    from skybus._diagnostics import Diagnostics
    from skybus._events import Events
    from skybus._managed_jobs import ManagedJobs
    from skybus._pools import Pools
    from skybus._secrets import Secrets
    from skybus._serve import Services
    from skybus._sim import Sim
    from skybus._strays import Strays
    from skybus._users import Tokens, Users
    from skybus._volumes import Volumes
    from skybus._workspaces import Workspaces


class Client(ClusterCalls, JobCalls, PlanningCalls):
    """Talks to `endpoint`, or SKYBUS_ENDPOINT, or the saved login, or else the standalone server.

    A write returns its `Request` once that has succeeded, or at once with `wait=False`.
    `timeout` bounds each network step, and `retry_for` how long an absent server is tried
    again. Without `on_progress`, warnings go to the `skybus` logger. Threads may share a client.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        token: str | None = None,
        *,
        workspace: str | None = None,
        on_progress: _resources.Report | None = None,
        timeout: float = 30,
        retry_for: float = 30,
        start_server: bool = True,
    ) -> None:
        chosen = choose_endpoint(endpoint)
        self.workspace = chosen_workspace(workspace).name
        report = on_progress or _log_warning
        self._remote = self._local = None
        if chosen:
            self._remote = remote_gateway(chosen, choose_token(chosen, token))
        else:
            from skybus._local import LocalServer

            refuse_stray_token(endpoint, token)
            self._local = LocalServer(report, may_start=start_server)
        transport = Transport(
            self._locate,
            workspace=self.workspace,
            timeout=timeout,
            retry_for=retry_for,
            report=report,
            was_stopped_since=self._local.was_stopped_since if self._local else lambda _: False,
        )
        super().__init__(
            Calls(transport, report, self._hand_over_environment, is_remote=not self._local)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    @property
    def jobs(self) -> ManagedJobs:
        from skybus._managed_jobs import ManagedJobs

        return ManagedJobs(self._calls)

    @property
    def pools(self) -> Pools:
        from skybus._pools import Pools

        return Pools(self._calls)

    @property
    def volumes(self) -> Volumes:
        from skybus._volumes import Volumes

        return Volumes(self._calls)

    @property
    def serve(self) -> Services:
        from skybus._serve import Services

        return Services(self._calls)

    @property
    def catalog(self) -> Catalog:
        from skybus._catalog import Catalog

        return Catalog(self._calls)

    @property
    def sim(self) -> Sim:
        from skybus._sim import Sim

        return Sim(self._calls)

    @property
    def strays(self) -> Strays:
        from skybus._strays import Strays

        return Strays(self._calls)

    @property
    def costs(self) -> Costs:
        from skybus._costs import Costs

        return Costs(self._calls)

    @property
    def budgets(self) -> Budgets:
        from skybus._budgets import Budgets

        return Budgets(self._calls)

    @property
    def storage(self) -> Storage:
        from skybus._buckets import Storage

        return Storage(self._calls)

    @property
    def secrets(self) -> Secrets:
        from skybus._secrets import Secrets

        return Secrets(self._calls)

    @property
    def users(self) -> Users:
        from skybus._users import Users

        return Users(self._calls)

    @property
    def tokens(self) -> Tokens:
        from skybus._users import Tokens

        return Tokens(self._calls)

    @property
    def workspaces(self) -> Workspaces:
        from skybus._workspaces import Workspaces

        return Workspaces(self._calls)

    @property
    def audit(self) -> Audit:
        from skybus._audit import Audit

        return Audit(self._calls)

    @property
    def events(self) -> Events:
        from skybus._events import Events

        return Events(self._calls)

    @property
    def alerts(self) -> Alerts:
        from skybus._alerts import Alerts

        return Alerts(self._calls)

    @property
    def diagnostics(self) -> Diagnostics:
        from skybus._diagnostics import Diagnostics

        return Diagnostics(self._calls)

    def requests(
        self, *, unfinished: bool = False, all_users: bool = False, limit: int | None = 100
    ) -> list[Request]:
        """Newest first."""
        query = {"unfinished": unfinished, "all_users": all_users}
        items = self._transport.pages("/requests", query, limit)
        return [parse(Request, item) for item in items]

    def request(self, request_id: str) -> Request:
        """The start of an id will do, here and below."""
        return parse(Request, self._transport.call("GET", f"/requests/{segment(request_id)}"))

    def cancel_request(self, request_id: str) -> Request:
        path = f"/requests/{segment(request_id)}/cancel"
        return parse(Request, self._transport.call("POST", path))

    def wait(self, request: Request | str, *, timeout: float | None = None) -> Request:
        """Reports the request's progress until it succeeds, or raises its error."""
        request = self.request(request) if isinstance(request, str) else request
        return self._calls.wait(request, timeout)

    def info(self) -> ServerInfo:
        self._transport.close()  # The processes may have changed since the server was found.
        answer, gateway = self._transport.call("GET", "/info"), self._transport.gateway
        return parse(ServerInfo, {**answer, "endpoint": gateway.endpoint, "pids": gateway.pids})

    def token(self) -> str:
        """The bearer token that this client sends."""
        return self._transport.gateway.token

    def dashboard_link(self) -> str:
        """Opens the console with this client's rights and workspace, once, within 5 minutes."""
        code = self._transport.call("POST", "/console-codes")["code"]
        query = "" if self.workspace == "default" else f"?workspace={segment(self.workspace)}"
        return f"{self._transport.gateway.endpoint}/{query}#code={segment(code)}"

    def _locate(self) -> Gateway:
        gateway = self._local.locate() if self._local else self._remote
        assert gateway is not None
        return gateway

    def _hand_over_environment(self) -> None:
        if self._local:
            self._local.hand_over_environment()


def _log_warning(progress: Progress) -> None:
    if progress.kind == "warning":
        import logging

        logging.getLogger("skybus").warning("%s", progress.text)
