"""Every error, as RFC 9457 problem details."""

import math
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse, Response
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skybus_shared import spec
from skybus_shared.contracts.base import Problem, ProblemCode, Refusal
from skybus_shared.runtime.queries import problem_of

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[ProblemCode, int] = {
    "invalid": 400,
    "incompatible": 400,
    "misconfigured": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "policy-refused": 403,
    "not-found": 404,
    "job-not-found": 404,
    "conflict": 409,
    "no-capacity": 409,
    "over-budget": 409,
    "too-large": 413,
    "invalid-task": 422,
    "unsupported": 422,
    "rate-limited": 429,
    "internal": 500,
    "policy-failed": 500,  # Not 503, which clients would try again.
    "provider-failed": 502,
    "unavailable": 503,
}


class TooMany(Refusal):
    def __init__(self, detail: str, hint: str | None, seconds: float) -> None:
        super().__init__("rate-limited", detail, hint)
        self.retry_after = math.ceil(seconds)


class ProblemDetails(Problem):
    type: str
    title: str
    status: int
    request_id: str | None = Field(default=None, description="The request that failed.")
    errors: list[spec.Fault] | None = Field(default=None, description="Each fault in a task.")


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "default": {"model": ProblemDetails, "description": "An error."}
}


def relabel(document: dict[str, Any]) -> dict[str, Any]:
    """FastAPI documents an error under its route's media type, and not under its own."""
    schema = {"schema": {"$ref": f"#/components/schemas/{ProblemDetails.__name__}"}}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"]["content"] = {MEDIA_TYPE: schema}
    return document


def respond(problem: Problem, *, status: int | None = None, **more: Any) -> JSONResponse:
    status = status or STATUSES[problem.code]
    details = ProblemDetails(
        **dict(problem),
        **more,
        type=f"urn:skybus:problem:{problem.code}",
        title=HTTPStatus(status).phrase,
        status=status,
    )
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    body = details.model_dump(mode="json")
    return JSONResponse(
        {k: v for k, v in body.items() if v is not None}, status, headers, MEDIA_TYPE
    )


class Answered(Exception):
    """Ends a call before its route runs."""

    def __init__(self, response: Response) -> None:
        self.response = response


async def _answered(_: HTTPConnection, answered: Answered) -> Response:
    return answered.response


def close_reason(text: str) -> str:
    """As much of it as a WebSocket's close frame holds."""
    return text.encode()[:123].decode(errors="ignore")


def respond_to(refusal: Refusal) -> JSONResponse:
    response = respond(refusal.problem)
    if isinstance(refusal, TooMany):
        response.headers["Retry-After"] = str(refusal.retry_after)
    return response


async def _bad_task(_: HTTPConnection, error: spec.SpecError) -> JSONResponse:
    return respond(Problem(code="invalid-task", detail=str(error)), errors=error.problems)


async def _bad_call(http: HTTPConnection, error: RequestValidationError) -> JSONResponse:
    # The values are left out: one may be a secret.
    faults = [
        f"{'.'.join(map(str, fault['loc'][1:] or fault['loc']))[:100]}: "
        + fault["msg"].removeprefix("Value error, ")
        for fault in error.errors()[:10]
    ]
    detail = "; ".join(faults).encode(errors="replace").decode()
    is_unlabelled = detail.startswith("body:") and "json" not in http.headers.get(
        "content-type", ""
    )
    hint = "Send JSON with `Content-Type: application/json`." if is_unlabelled else None
    return respond(Problem(code="invalid", detail=detail, hint=hint))


async def _http_error(_: HTTPConnection, error: HTTPException) -> JSONResponse:
    if isinstance(error.__cause__, Refusal):  # FastAPI wraps whatever stops it reading a body.
        return respond_to(error.__cause__)
    code: ProblemCode = "not-found" if error.status_code == 404 else "invalid"
    problem = Problem(code=code, detail=f"{error.detail}.", hint="/openapi.json lists the routes.")
    response = respond(problem, status=error.status_code)
    response.headers.update(error.headers or {})
    return response


HANDLERS: dict[Any, Any] = {
    Answered: _answered,
    spec.SpecError: _bad_task,
    RequestValidationError: _bad_call,
    WebSocketRequestValidationError: _bad_call,
    HTTPException: _http_error,
}


class Guarded:
    """Turns what no handler expects into a problem."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = False

        async def send_noted(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await self._app(scope, receive, send_noted)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            await respond(problem_of(error, "gateway"))(scope, receive, send)
        return None
