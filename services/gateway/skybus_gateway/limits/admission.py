"""Lets a call in before its body is read: who it is, how often they call, and what they hold."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skybus_gateway import addresses
from skybus_gateway.api.problems import TooMany
from skybus_gateway.api.visits import Visit
from skybus_gateway.identity.ambient import PEER
from skybus_gateway.identity.gate import Identity
from skybus_gateway.identity.rights import Principal
from skybus_gateway.limits.counting import Buckets, Seats
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.queries import problem_of

_KEY = "skybus.admission"
_SETTING = "`limits.{}` in the server's config.yaml sets that."


@dataclass
class _Entry:
    admission: "Admission"
    seats: ExitStack
    principal: Principal | None = None


def admission_of(connection: HTTPConnection) -> "Admission":
    entry: _Entry = connection.scope[_KEY]
    return entry.admission


async def caller_of(connection: HTTPConnection) -> Principal:
    """Counts the call, once however often it is asked."""
    entry: _Entry = connection.scope[_KEY]
    if entry.principal is None:
        entry.principal = await entry.admission.enter(connection, entry.seats)
    return entry.principal


class Admission:
    def __init__(self, identity: Identity, config: Callable[[], Config]) -> None:
        self._identity = identity
        self._config = config
        self._calls, self._strangers = Buckets(), Buckets()
        self._seats = Seats()

    def around(self, app: ASGIApp) -> ASGIApp:
        """The middleware. FastAPI reads and parses a body before it runs any dependency."""

        async def admitted(scope: Scope, receive: Receive, send: Send) -> None:
            connection = HTTPConnection(scope)

            async def receive_if_known() -> Message:
                try:
                    await caller_of(connection)
                except Exception as error:  # FastAPI would blame any other error on the body.
                    raise _as_refusal(error) from None
                return await receive()

            self._note_address(connection)
            has_guarded_body = scope["type"] == "http" and scope["path"].startswith("/v1/")
            with ExitStack() as seats:
                scope[_KEY] = _Entry(self, seats)
                await app(scope, receive_if_known if has_guarded_body else receive, send)

        return admitted

    async def enter(self, connection: HTTPConnection, seats: ExitStack) -> Principal:
        # Credentials come first, so that no stranger at the same address can shut a caller out.
        try:
            principal = await self._identity.authenticate(connection)
        except Refusal as refusal:
            if refusal.problem.code == "unauthorized":
                self.count_failure(connection, refusal)
            raise
        Visit.of(connection).principal = principal
        limits = self._config().limits
        # A job that calls in a loop must not keep its owner from cancelling it.
        is_job = principal.token_kind == "job"
        who = f"The jobs of {principal.name}" if is_job else principal.name
        rate, burst = limits.calls_per_second, limits.call_burst
        if pause := self._calls.take(who, time.monotonic(), per_second=rate, burst=burst):
            detail = f"{who} may make {rate:g} calls a second, and {burst} in a burst."
            raise TooMany(detail, _SETTING.format("calls_per_second"), pause)
        kind, most = "calls", limits.open_calls
        if _is_stream(connection.scope):
            kind, most = "streams", limits.open_streams
        if self._seats[who, kind] >= most:
            detail = f"{who} may have {most} {kind} open at once."
            raise TooMany(detail, _SETTING.format(f"open_{kind}"), 1)
        seats.enter_context(self._seats.hold((who, kind)))
        return principal

    def count_failure(self, connection: HTTPConnection, failure: Refusal) -> None:
        if pause := self._take_by_address(connection, "failure"):
            detail = f"{failure} Too many calls from this address have failed to authenticate."
            raise TooMany(detail, failure.problem.hint, pause)

    def count_sign_in(self, connection: HTTPConnection) -> None:
        """For what makes the gateway call the identity provider on a stranger's word."""
        if pause := self._take_by_address(connection, "sign-in"):
            raise TooMany("Too many sign-ins have come from this address.", None, pause)

    def _take_by_address(self, connection: HTTPConnection, what: str) -> float:
        limits = self._config().limits
        key = what, addresses.site_of(connection.client.host if connection.client else "")
        return self._strangers.take(
            key, time.monotonic(), per_second=limits.failures_per_second, burst=limits.failure_burst
        )

    def _note_address(self, connection: HTTPConnection) -> None:
        scope = connection.scope
        peer = scope[PEER] = (scope.get("client") or ("", 0))[0]
        if forwarded_for := ",".join(connection.headers.getlist("x-forwarded-for")):
            auth = self._config().auth
            proxies = [*auth.forwarded_by, *(auth.proxy.addresses if auth.proxy else ())]
            scope["client"] = addresses.client_of(peer, forwarded_for, proxies), 0


def _is_stream(scope: Scope) -> bool:
    answer = getattr(scope.get("route"), "response_class", None)
    is_streamed = isinstance(answer, type) and issubclass(answer, StreamingResponse)
    return is_streamed or scope["type"] == "websocket"


def _as_refusal(error: Exception) -> Refusal:
    return error if isinstance(error, Refusal) else Refusal(**dict(problem_of(error, "gateway")))
