"""What every write call does: store a request and its command, and wait a little for the answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar, cast

import fastapi
from fastapi import Depends, Header, Response
from opentelemetry import trace
from pydantic import SecretStr

from skybus_gateway import store
from skybus_gateway.api import problems
from skybus_gateway.api.context import Call, Wait, Writing
from skybus_gateway.handlers import begin_request, waiting_for
from skybus_gateway.policy.settings import has_a_say
from skybus_gateway.records import REQUEST_SIGNAL, Kind, Request, RequestName, RequestStatus, Route
from skybus_gateway.watching import awaited
from skybus_shared.contracts.base import Command, new_id, now
from skybus_shared.contracts.jobs import SubmitJob
from skybus_shared.runtime import spans, telemetry, wire
from skybus_shared.runtime.service import Service

Options = TypeVar("Options")

# For a route's decorator.
ANSWERS: dict[str, Any] = {
    "response_model": Request,
    "response_description": "The request has succeeded.",
    "responses": {202: {"model": Request, "description": "Not ended yet: see `Location`."}},
}


@dataclass(frozen=True)
class Admitted(Generic[Options]):
    """A request as the admin policy has left it. Only `admitting` makes one."""

    name: RequestName
    options: Options
    notes: list[str]


@dataclass(frozen=True)
class Write(Call):
    key: str | None
    fingerprint: str
    wait: float

    async def send(
        self,
        admitted: Admitted[Any],
        cluster_name: str | None,
        command: Command,
        *,
        then: SubmitJob | None = None,
        secrets: Mapping[str, SecretStr] | None = None,
        secrets_id: str | None = None,  # If not the job's uid.
        warnings: list[str] | None = None,
    ) -> Response:
        service, command_id = self.gateway.service, new_id()
        ruling = {"own_only": not self.principal.may("administer")}
        command, then = command.model_copy(update=ruling), then and then.model_copy(update=ruling)
        request = Request(
            **self.caller.ownership(),
            id=new_id(),
            kind=cast(Kind, admitted.name),
            status=RequestStatus.PENDING,
            version=1,
            cluster_name=cluster_name,
            reason=waiting_for(command.service),
            progress=[],
            warnings=list(dict.fromkeys([*admitted.notes, *(warnings or [])])),
            cluster=None,
            jobs=[],
            error=None,
            trace_id=telemetry.trace_id(),
            created_at=now(),
            finished_at=None,
        )
        if isinstance(command, SubmitJob):
            route = Route(job_command_id=command_id, job_uid=command.uid)
        elif then:
            wire.encode(then)  # A job that is too large to send is refused before any launch.
            route = Route(cluster_command_id=command_id, job_uid=then.uid, held_job=then)
        else:
            route = Route(cluster_command_id=command_id)
        route = route.model_copy(update={"secrets_id": secrets_id or route.job_uid})
        async with service.transaction() as tx:
            request_id = await store.add(tx.db, request, route, self.key, self.fingerprint)
            if request_id == request.id:
                trace.get_current_span().set_attribute(spans.PREFIX + spans.REQUEST, request_id)
                await begin_request(tx, request, command, command_id)
                if secrets and route.secrets_id:
                    await self.gateway.vault.keep(tx.db, self.caller, route.secrets_id, secrets)
        self.note(request_id=request_id, name=cluster_name or getattr(command, "name", None))
        return _respond(await watch(service, request_id, self.wait))


async def watch(
    service: Service, request_id: str, wait: float, after: int | None = None
) -> Request:
    """Returns once the request has ended, or has passed the version `after`, or the time is up."""

    async def read() -> Request:
        async with service.connection() as db:
            return await store.get(db, request_id)

    def is_news(request: Request) -> bool:
        return bool(request.finished_at) or (after is not None and request.version > after)

    return await awaited(service.bus, (REQUEST_SIGNAL, request_id), read, is_news, wait)


def _respond(request: Request) -> Response:
    if request.error:
        return problems.respond(request.error, request_id=request.id)
    location = f"/v1/requests/{request.id}?workspace={request.workspace}"
    status = 200 if request.finished_at else 202
    return Response(request.model_dump_json(), status, {"Location": location}, "application/json")


async def _write(
    call: Writing,
    http: fastapi.Request,
    idempotency_key: Annotated[
        str | None, Header(max_length=200, description="A repeat with this key does nothing new.")
    ] = None,
    wait: Wait = 5,
) -> Write:
    what = f"{http.method} {http.url.path} {call.caller.workspace}\n".encode() + await http.body()
    fingerprint = call.gateway.vault.fingerprint(what)
    if idempotency_key and has_a_say(call.gateway.config):
        # A repeat gets the first call's answer, whatever the policy would say by now.
        service = call.gateway.service
        async with service.connection() as db:
            first = await store.first_with_key(db, call.caller.owner, idempotency_key, fingerprint)
        if first:
            call.note(request_id=first)
            raise problems.Answered(_respond(await watch(service, first, wait)))
    return Write(**vars(call), key=idempotency_key or None, fingerprint=fingerprint, wait=wait)


Writes = Annotated[Write, Depends(_write)]
