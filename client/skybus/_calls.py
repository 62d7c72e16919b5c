"""What the SDK's calls share: sending a task with its files, and seeing a write through."""

import time
from collections.abc import Callable
from typing import Any

from skybus._errors import (
    RequestCancelledError,
    SkybusError,
    UnavailableError,
    WaitTimeoutError,
    from_problem,
)
from skybus._requests import Request
from skybus._resources import Json, Progress, Report, parse
from skybus._task import Task, request_body
from skybus._transport import Transport

PLAN_SECONDS = 60
POLL_SECONDS = 30
_warned: set[str] = set()  # Of the files of settings, which every call reads again.


class Calls:
    def __init__(
        self,
        transport: Transport,
        report: Report,
        hand_over_environment: Callable[[], None],
        *,
        is_remote: bool,
    ) -> None:
        self.transport = transport
        self.report = report
        self.hand_over_environment = hand_over_environment
        self._is_remote = is_remote

    def ask_about(self, path: str, task: Task, options: dict[str, Any]) -> Json:
        self.hand_over_environment()
        return self.transport.call("POST", path, body=self._body(task) | options, wait=PLAN_SECONDS)

    def with_uploads(
        self, task: Task, *, only_workdir: bool, also: Callable[[Json], Json] | None = None
    ) -> dict[str, Any]:
        """`also` gives more fields, from the description of the file's first task."""
        body = self._body(task)
        if task.source is None and not task.overrides.get("workdir"):
            return body
        checked = self.transport.call("POST", "/validate", body=body)
        if also:
            body |= also(checked["tasks"][0])
        if not (paths := checked["workdirs" if only_workdir else "local_paths"]):
            return body
        from skybus._scan import source_for
        from skybus._uploads import upload

        sources = [source_for(task, checked, path) for path in paths]
        digests = {source.name: upload(self.transport, source, self.report) for source in sources}
        return body | {"uploads": digests}

    def write(self, method: str, path: str, body: object, wait: bool, **query: object) -> Request:
        # The server is not asked to wait: the id comes back at once, and progress after it.
        request = parse(Request, self.transport.call(method, path, {"wait": 0, **query}, body))
        return self.wait(request) if wait else request

    def wait(self, request: Request, timeout: float | None = None) -> Request:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        steps = warnings = 0
        try:
            while True:
                for warning in request.warnings[warnings:]:
                    self.report(Progress("warning", warning))
                for step in request.progress[steps:]:
                    self.report(Progress("step", step["text"]))
                steps, warnings = len(request.progress), len(request.warnings)
                reason = request.reason or f"Waiting for the {request.title} to finish"
                self.report(Progress("waiting", "" if request.finished else reason))
                if request.finished:
                    return _succeeded(request)
                seconds = round(min(deadline - time.monotonic(), POLL_SECONDS), 3)
                if seconds <= 0:
                    raise WaitTimeoutError(f"The {request.title} has not finished yet: {reason}")
                query = {"after": request.version, "wait": seconds}
                answer = self.transport.call("GET", f"/requests/{request.id}", query, wait=seconds)
                request = parse(Request, answer)
        except SkybusError as error:
            error.request_id = request.id
            if isinstance(error, UnavailableError) and not request.finished:
                error.hint = f"The request goes on. Follow it: skybus api logs {request.id}"
            raise

    def _body(self, task: Task) -> dict[str, Any]:
        from skybus._layers import layers_of

        if not isinstance(task, Task):
            raise TypeError("task must be a Task: use Task.from_file, from_yaml or from_command")
        layers, warnings = layers_of(task, is_remote=self._is_remote)
        for warning in (each for each in warnings if each not in _warned):
            _warned.add(warning)
            self.report(Progress("warning", warning))
        return request_body(task) | ({"layers": layers} if layers else {})


class Caller:
    """The base of each group of calls."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._transport = calls.transport
        self._report = calls.report


def given(**options: object) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _succeeded(request: Request) -> Request:
    if request.status == "CANCELLED":
        raise RequestCancelledError(f"The {request.title} was cancelled.")
    if request.error:
        raise from_problem(request.error)
    return request
