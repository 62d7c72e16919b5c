"""Follows each call from its admission to its end: audits it, and ends it with its rights."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skybus_gateway.api import problems
from skybus_gateway.identity import audit
from skybus_gateway.identity.records import Facts
from skybus_gateway.identity.rights import Action, Principal
from skybus_gateway.identity.verdicts import Verdicts
from skybus_shared.contracts.base import Problem, Refusal
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

RECHECK_SECONDS = 3
STRANGERS_A_MINUTE = 60  # Refusals of unknown callers that are audited, by each gateway.
_KEY = "skybus.visit"
_POLICY_VIOLATION = 1008
_STOPPING = Problem(code="unavailable", detail="The gateway is stopping.", hint="Try again.")


@dataclass(eq=False)
class Visit:
    scope: Scope
    principal: Principal | None = None
    workspace: str | None = None
    # Raises a refusal once the caller may no longer make this call.
    recheck: Callable[[Verdicts], Awaitable[Principal]] | None = None
    # What the route required besides, each with its owner if any. These are checked again too.
    further_needs: list[tuple[Action, str | None]] = field(default_factory=list)
    details: Facts = field(default_factory=dict)  # For the audit log. Never a secret.
    entry_id: int | None = None
    status: int | None = None
    began_at: float = field(default_factory=time.monotonic)
    ended_by: Refusal | None = None

    @staticmethod
    def of(connection: HTTPConnection) -> "Visit":
        visit: Visit = connection.scope[_KEY]
        return visit

    def take_over_rechecks(self) -> Callable[[], Awaitable[Principal]]:
        """For a stream that asks before each thing that it sends, and can say why it ends."""
        assert self.recheck is not None
        recheck, self.recheck = self.recheck, None
        return lambda: recheck(Verdicts())

    async def audit(self, service: Service) -> None:
        """Call it before acting: then nothing is done that the log lacks, even in a crash."""
        if self.entry_id is not None:
            return
        who, (address, _) = self.principal, self.scope.get("client") or (None, 0)
        facts: Facts = {
            "user": who.name if who else None,
            "token_id": who.token_id if who else None,
            "address": address,
            "workspace": self.workspace or _workspace_in(self.scope["path"]),
            "operation": getattr(self.scope.get("route"), "name", "other"),
            "method": self.scope.get("method", "GET"),
            "path": self.scope["path"],  # The query is left out: people put tokens there.
        }
        async with service.connection() as db:
            self.entry_id = await audit.add(db, facts, self.status, self.details)


def _workspace_in(path: str) -> str | None:
    """A change to a workspace or its members is made from outside, and belongs in its history."""
    found = re.match(r"/v1/workspaces/([^/]+)", path)
    return found[1] if found else None


async def answer_refusal(connection: HTTPConnection, refusal: Refusal) -> Response:
    caller = Visit.of(connection).principal
    if not (caller and caller.may("administer")):
        refusal.problem = refusal.problem.for_anyone()
    return problems.respond_to(refusal)


class Visits:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._open: dict[Visit, asyncio.Timeout] = {}
        self._strangers: deque[float] = deque(maxlen=STRANGERS_A_MINUTE)

    def around(self, app: ASGIApp) -> ASGIApp:
        """The middleware."""

        async def visited(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await app(scope, receive, send)
            visit = scope[_KEY] = Visit(scope)
            try:
                await self._serve(app, visit, receive, send)
            finally:
                await self._record(visit)

        return visited

    async def recheck(self) -> None:
        """A stream, a tunnel or an upload can outlast the rights that it began with."""
        before, verdicts = time.monotonic() - RECHECK_SECONDS, Verdicts()
        for visit in [each for each in self._open if each.began_at < before]:
            try:
                if visit.recheck:
                    await visit.recheck(verdicts)
            except Refusal as refusal:
                if refusal.problem.code in ("unauthorized", "forbidden") and visit in self._open:
                    visit.recheck, visit.ended_by = None, refusal
                    self._open[visit].reschedule(0)

    async def _serve(self, app: ASGIApp, visit: Visit, receive: Receive, send: Send) -> None:
        async def send_noted(message: Message) -> None:
            is_accepted = message["type"] == "websocket.accept"
            visit.status = visit.status or (101 if is_accepted else message.get("status"))
            await send(message)
            if is_accepted:
                await self._record(visit)

        try:
            async with asyncio.timeout(None) as self._open[visit]:
                await app(visit.scope, receive, send_noted)
        except TimeoutError:
            if not visit.ended_by:
                raise
            problem = visit.ended_by.problem
            visit.details["ended"] = problem.detail
            # A response that has begun is left unfinished, so that it is not taken for whole.
            with suppress(OSError, RuntimeError):  # The caller has left.
                if visit.status is None:
                    await problems.respond(problem)(visit.scope, receive, send_noted)
                elif visit.scope["type"] == "websocket":
                    reason = problems.close_reason(problem.detail)
                    close = {"code": _POLICY_VIOLATION, "reason": reason}
                    await send({"type": "websocket.close", **close})
        except asyncio.CancelledError:
            if visit.status is None:  # uvicorn would answer 500, which no client tries again.
                with suppress(OSError, RuntimeError):
                    await problems.respond(_STOPPING)(visit.scope, receive, send_noted)
            raise
        finally:
            self._open.pop(visit, None)

    async def _record(self, visit: Visit) -> None:
        try:
            if visit.entry_id is not None:
                async with self._service.connection() as db:
                    await audit.complete(db, visit.entry_id, visit.status, visit.details)
            elif visit.status in audit.REFUSED and (visit.principal or self._has_room()):
                await visit.audit(self._service)
        except Exception as error:  # The caller has had the answer.
            log.warning("A call's outcome is missing from the audit log: %r", error)

    def _has_room(self) -> bool:
        """Anyone can be refused, and must not be able to fill the disk that way."""
        moment = time.monotonic()
        if len(self._strangers) == STRANGERS_A_MINUTE and self._strangers[0] > moment - 60:
            return False
        self._strangers.append(moment)
        return True
