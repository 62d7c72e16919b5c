"""States the server's version on every answer, and refuses a client that it cannot work with."""

from contextvars import ContextVar

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skybus_gateway.api import problems
from skybus_shared import versions
from skybus_shared.contracts.base import Problem

_ANSWERS = "http.response.start", "websocket.accept", "websocket.http.response.start"
_UNSET: tuple[object, ...] = (None, False, "", "false", [], {})
_OURS = versions.Version()
_is_client_newer = ContextVar("is_client_newer", default=False)


def may_ignore(value: object) -> bool:
    """A newer client may send an option that we lack, though its user has not set it."""
    return _is_client_newer.get() and any(value == v and type(value) is type(v) for v in _UNSET)


class Versioned:
    """A caller that states no version, such as curl, is served."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_stated(message: Message) -> None:
            if message["type"] in _ANSWERS:
                message.setdefault("headers", [])
                MutableHeaders(scope=message)[versions.VERSION_HEADER] = str(_OURS)
            await send(message)

        app = self._app
        client = versions.Version.parse(Headers(scope=scope).get(versions.VERSION_HEADER))
        if client and (wrong := versions.mismatch(client, _OURS)):
            app = problems.respond(Problem(code="incompatible", detail=wrong[0], hint=wrong[1]))
        _is_client_newer.set(client is not None and client.is_newer_than(_OURS))
        await app(scope, receive, send_stated)
