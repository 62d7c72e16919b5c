"""What metrics and traces record of the HTTP API."""

import time

from opentelemetry import trace
from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = Histogram(
    "skybus_http_request_seconds", "Time until a response starts.", ["operation", "status"]
)


class Measured:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        if scope.get("query_string"):  # It may hold variables, and people put tokens in those.
            trace.get_current_span().set_attribute("url.query", "REDACTED")

        async def send_measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                operation = getattr(scope.get("route"), "name", "other")
                _SECONDS.labels(operation, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        with scope["app"].state.gateway.service.tracing.as_current():
            await self._app(scope, receive, send_measured)
