"""Serves jobs that set `api_server_access`: their tokens, and their connections over the bus."""

import asyncio
import contextvars
import socket
from contextlib import AsyncExitStack, suppress
from functools import cached_property, partial

import uvicorn
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from skybus_gateway.api import problems
from skybus_gateway.api.visits import Visits
from skybus_gateway.identity import tokens
from skybus_gateway.identity.gate import FROM_JOB, Identity
from skybus_gateway.racing import until_one_ends
from skybus_shared.contracts.api_access import (
    LINE_SILENCE_SECONDS,
    TOKEN,
    IssueJobToken,
    LineOpened,
    OpenApiLine,
    RevokeJobTokens,
)
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.requests import SealedSecrets
from skybus_shared.runtime import sealing
from skybus_shared.runtime.http_server import server_config
from skybus_shared.runtime.pipe import Pipe, PipeClosed
from skybus_shared.runtime.queries import problem_of
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction
from skybus_shared.runtime.waiting import woken

MAX_LINES = 1000  # Of all jobs, on each replica.
IDLE_SECONDS = 10  # Before a connection's first call, and between two.
_ADMITTED = "skybus.admitted"
# No other reaches a route, so a node can pass off neither a cookie nor a proxy's word.
_HEADERS = frozenset(
    b"""accept authorization connection content-length content-type expect host idempotency-key
    last-event-id range traceparent transfer-encoding upgrade user-agent""".split()
)
_HEADER_FAMILIES = b"sec-websocket-", b"skybus-"


async def revoke_tokens(tx: Transaction, command: RevokeJobTokens) -> None:
    await tokens.revoke_about(tx.db, command.subject)


class JobAccess:
    def __init__(self, service: Service, identity: Identity, visits: Visits, api: ASGIApp) -> None:
        self._service = service
        self._identity = identity
        self._visits = visits
        self._api = api
        self._state = ServerState()
        self._lines: set[asyncio.Task[None]] = set()

    async def issue_token(self, query: IssueJobToken) -> SealedSecrets:
        """It needs no expiry: it works only through the link, which refuses an ended attempt."""
        async with self._service.connection() as db:
            owner = await self._identity.users.find(db, query.owner)
            if owner is None or owner.removed_at:
                detail = f"it sets api_server_access, and {query.owner} is no longer a user"
                raise Refusal("conflict", detail)
            _, text = await tokens.issue(
                db,
                query.owner,
                kind="job",
                expires_at=None,
                name=query.name,
                role="user",
                workspace=query.workspace,
                subject=query.subject,
            )
        return sealing.seal({TOKEN: text}, query.public_key)

    async def open_line(self, query: OpenApiLine) -> LineOpened:
        if len(self._lines) >= MAX_LINES:
            raise Refusal("unavailable", f"The gateway has {MAX_LINES} jobs' connections open.")
        async with AsyncExitStack() as stack:
            opening = Pipe.open(self._service.bus, query.id, "gateway", LINE_SILENCE_SECONDS)
            pipe = await stack.enter_async_context(opening)
            # In a context of its own, or its calls would join the trace of this query.
            serving = self._serve(pipe, query.subject, stack.pop_all())
            line = asyncio.create_task(serving, context=contextvars.Context())
        self._lines.add(line)
        line.add_done_callback(self._lines.discard)
        return LineOpened()

    @cached_property
    def _config(self) -> uvicorn.Config:
        return server_config(self._guard, H11Protocol, idle_seconds=IDLE_SECONDS)

    async def _serve(self, pipe: Pipe, subject: str, resources: AsyncExitStack) -> None:
        admitted = asyncio.Event()
        protocol = partial(
            H11Protocol,  # Unlike httptools, it limits the size of a request's head.
            config=self._config,
            server_state=self._state,
            app_state={FROM_JOB: subject, _ADMITTED: admitted},
        )
        async with resources:
            ours, theirs = socket.socketpair()
            resources.enter_context(ours).setblocking(False)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, theirs)
            await until_one_ends(
                _to_server(pipe, ours), _from_server(pipe, ours), _unless_admitted(admitted)
            )

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Also the routes that are public elsewhere need the job's token here."""
        headers = [
            (name, value)
            for name, value in scope["headers"]
            if name in _HEADERS or name.startswith(_HEADER_FAMILIES)
        ]
        scope = {**scope, "headers": headers, "client": (scope["state"][FROM_JOB], 0)}
        try:
            await self._identity.authenticate(HTTPConnection(scope))
            if not scope["path"].startswith(("/v1/", "/openapi.json")):
                raise Refusal("forbidden", "A job reaches only /v1 and /openapi.json.")
        except Exception as error:
            refusal = problems.respond(problem_of(error, "gateway"))
            refusal.headers["Connection"] = "close"
            await self._visits.around(refusal)(scope, receive, send)
        else:
            scope["state"][_ADMITTED].set()
            await self._api(scope, receive, send)


async def _to_server(pipe: Pipe, server: socket.socket) -> None:
    """Returns when the job has left."""
    with suppress(PipeClosed):
        while True:
            data = await pipe.receive()
            with suppress(OSError):  # The answer of a server that hung up early is still wanted.
                if data:
                    await asyncio.get_running_loop().sock_sendall(server, data)
                else:
                    server.shutdown(socket.SHUT_WR)


async def _from_server(pipe: Pipe, server: socket.socket) -> None:
    with suppress(PipeClosed, OSError):
        while data := await asyncio.get_running_loop().sock_recv(server, 2**17):
            await pipe.send(data)


async def _unless_admitted(admitted: asyncio.Event) -> None:
    """Anyone on the node can connect, and must not be able to stay."""
    if await woken(admitted, IDLE_SECONDS):
        await asyncio.Future()
