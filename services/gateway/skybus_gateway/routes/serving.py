"""Routes for services."""

import asyncio
import secrets
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field, SecretStr, model_validator

from skybus_gateway.api import pinning, planning, streams
from skybus_gateway.api.admitting import AdmittedTasks, admit, admit_tasks
from skybus_gateway.api.context import Call, Limit, Reading, ServiceName, Wait
from skybus_gateway.api.selecting import ANY_OF, Owner, Search, selection
from skybus_gateway.api.streams import Stream, Tail
from skybus_gateway.api.tasks import Body, FreeOnly, TaskBody, check_uploads, task_route
from skybus_gateway.api.times import Moment
from skybus_gateway.api.writing import ANSWERS, Writes
from skybus_gateway.following import Source
from skybus_gateway.routes.clusters import DownOptions
from skybus_gateway.translation import revisions, support
from skybus_gateway.watching import awaited
from skybus_shared import spec
from skybus_shared.contracts import serving
from skybus_shared.contracts.base import Page, new_id, now
from skybus_shared.contracts.managed import Journal
from skybus_shared.contracts.plans import LaunchPlan
from skybus_shared.contracts.pools import UpdateMode
from skybus_shared.contracts.serving import SERVICE_SIGNAL, ModelService, ReplicaLog
from skybus_shared.spec import MAX_REPLICAS

router = APIRouter(prefix="/v1", tags=["services"])

Replicas = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
Number = Annotated[int, Field(ge=1, le=2**31 - 1)]
RevisionKind = Literal["serve_up", "serve_update"]


@dataclass(frozen=True)
class _Prepared:
    admitted: AdmittedTasks[Any]
    revision: serving.Revision
    secrets: dict[str, SecretStr]
    warnings: list[str]


class RevisionBody(TaskBody):
    withheld = TaskBody.withheld | {"tls_key", "tls_certificate", "service"}

    tls_key: SecretStr | None = Field(default=None, description="What `tls.keyfile` holds.")
    tls_certificate: str | None = Field(default=None, description="What `tls.certfile` holds.")
    free_only: FreeOnly = False

    async def checked(
        self, call: Call, kind: RevisionKind, name: str | None
    ) -> tuple[AdmittedTasks[Self], spec.Task, list[str]]:
        admitted = await admit_tasks(call, kind, name, self, await self.load(call))
        task = support.only_task(admitted.loaded.workload)
        warnings = revisions.check(task, call.caller.workspace)
        if (scaling := revisions.scaling_of(task)).max_replicas + scaling.num_overprovision > 1:
            await pinning.require_shared(call, [task, task], "several replicas")
        elif kind == "serve_update":  # The old one goes only once the new one is ready.
            await pinning.require_shared(call, [task, task], "an old and a new replica")
        return admitted, task, admitted.loaded.warnings + warnings

    async def prepared(self, call: Call, kind: RevisionKind, name: str | None) -> _Prepared:
        admitted, task, warnings = await self.checked(call, kind, name)
        loaded = admitted.loaded
        values = {name: loaded.secrets[name] for name in task.secrets}
        every = values | await asyncio.to_thread(
            revisions.balancer_secrets, task, loaded.secrets, self.tls_key, self.tls_certificate
        )
        revision = revisions.revision_of(
            task,
            self.uploads,
            secrets_id=new_id() if every else None,
            secrets_digest=call.gateway.vault.digest(values),
            free_only=self.free_only,
        )
        await check_uploads(call, revision.mould.program)
        return _Prepared(admitted, revision, every, warnings)


class CreateBody(RevisionBody):
    service: ServiceName | None = Field(default=None, description="Its name. Made up if left out.")


class UpdateBody(RevisionBody):
    mode: UpdateMode = "rolling"


class RollbackBody(Body):
    revision: Number | None = Field(default=None, description="By default the last that worked.")
    mode: UpdateMode = "rolling"
    free_only: FreeOnly = False


class ScaleBody(Body):
    min_replicas: Replicas | None = None
    max_replicas: Replicas | None = None
    free_only: FreeOnly = False

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.min_replicas is None and self.max_replicas is None:
            raise ValueError("give min_replicas, max_replicas or both")
        return self


class RemoveOptions(DownOptions):
    replica: Number | None


class ServicePlan(LaunchPlan):
    """For one replica."""

    replicas: int = Field(description="The most that the service may want, with its spares.")


@task_route(router, "/services", **ANSWERS)
async def create_service(write: Writes, body: CreateBody) -> Response:
    """It succeeds once the endpoint listens. The replicas come after that."""
    made = await body.prepared(write, "serve_up", body.service)
    name = body.service or f"service-{secrets.token_hex(3)}"
    command = serving.CreateService(**write.caller.ownership(), name=name, revision=made.revision)
    return await _send(write, command, made)


@task_route(router, "/services/{name}/update", **ANSWERS)
async def update_service(write: Writes, name: ServiceName, body: UpdateBody) -> Response:
    """It succeeds once the revision is recorded. The service's `update` says how it goes."""
    made = await body.prepared(write, "serve_update", name)
    body = made.admitted.options
    command = serving.UpdateService(
        **write.caller.ownership(), name=name, revision=made.revision, mode=body.mode
    )
    return await _send(write, command, made)


async def _send(
    write: Writes,
    command: serving.CreateService | serving.UpdateService,
    made: _Prepared,
) -> Response:
    return await write.send(
        made.admitted,
        None,
        command,
        secrets=made.secrets,
        secrets_id=made.revision.secrets_id,
        warnings=made.warnings,
    )


@task_route(router, "/plan/services")
async def plan_service(call: Reading, body: CreateBody) -> ServicePlan:
    """Where one replica would run, and the most replicas that it may want."""
    _, task, warnings = await body.checked(call, "serve_up", body.service)
    scaling = revisions.scaling_of(task)
    if scaling.base_ondemand_fallback_replicas or scaling.dynamic_ondemand_fallback:
        warnings.append("The replicas that run on demand cost more than the spot price shown.")
    made = await planning.for_new_cluster(call, task, warnings)
    return ServicePlan(**dict(made), replicas=scaling.max_replicas + scaling.num_overprovision)


@router.post("/services/{name}/rollback", **ANSWERS)
async def roll_back_service(write: Writes, name: ServiceName, body: RollbackBody) -> Response:
    """Update it to an earlier revision: by default the last other one that worked."""
    admitted = await admit(write, "serve_rollback", name, body)
    body = admitted.options
    deleted = await pinning.deleted_under(write, name)
    command = serving.RollBackService(
        **write.caller.ownership(), **dict(body), name=name, deleted_volumes=deleted
    )
    return await write.send(admitted, None, command)


@router.post("/services/{name}/scale", **ANSWERS)
async def scale_service(write: Writes, name: ServiceName, body: ScaleBody) -> Response:
    """Change its limits. For a fixed size, give both."""
    admitted = await admit(write, "serve_scale", name, body)
    body = admitted.options
    command = serving.ScaleService(**write.caller.ownership(), **dict(body), name=name)
    return await write.send(admitted, None, command)


@router.get("/services")
async def list_services(
    call: Reading,
    search: Search = "",
    status: Annotated[list[serving.ServiceStatus] | None, ANY_OF] = None,
    owner: Owner = "",
    after: Annotated[str | None, Query(pattern=r"^[-\w.]+$")] = None,
    limit: Limit = 20,
) -> Page[ModelService]:
    """Those of the whole workspace."""
    asker, only = call.caller.ownership(), selection(search, status, owner)
    return await call.ask(serving.ListServices(**asker, only=only, after=after, limit=limit))


@router.get("/services/{name}")
async def get_service(
    call: Reading,
    name: ServiceName,
    after: Annotated[int | None, Query(description="Wait for a later `version`.")] = None,
    wait: Wait = 0,
) -> ModelService:
    """With its replicas, its traffic and its last update."""
    read = partial(call.ask, serving.GetService(**call.caller.ownership(), name=name))
    found = await read()
    if found.version != after:
        return found
    bus, signal = call.gateway.service.bus, (SERVICE_SIGNAL, found.uid)
    return await awaited(bus, signal, read, lambda service: service.version != after, wait)


@router.get("/services/{name}/history")
async def get_service_history(
    call: Reading,
    name: ServiceName,
    since: Annotated[Moment | None, Query(description="By default an hour ago.")] = None,
) -> serving.ServiceHistory:
    """Its traffic and its size over time. A longer range has longer steps. It is kept 30 days."""
    seconds = round((now() - since).total_seconds()) if since else 3600
    seconds = min(max(seconds, 1), serving.MAX_HISTORY_SECONDS)
    asker = call.caller.ownership()
    return await call.ask(serving.GetServiceHistory(**asker, name=name, span_seconds=seconds))


@router.delete("/services/{name}", **ANSWERS)
async def remove_service(write: Writes, name: ServiceName, purge: bool = False) -> Response:
    """Close its endpoint, and terminate its replicas. `purge` forgets those that cannot be."""
    return await _remove(write, name, RemoveOptions(purge=purge, replica=None))


@router.delete("/services/{name}/replicas/{replica}", **ANSWERS)
async def remove_replica(
    write: Writes,
    name: ServiceName,
    replica: Annotated[int, Path(ge=1, le=2**31 - 1)],
    purge: bool = False,
) -> Response:
    """It finishes its requests first, and another takes its place."""
    return await _remove(write, name, RemoveOptions(purge=purge, replica=replica))


async def _remove(write: Writes, name: str, options: RemoveOptions) -> Response:
    admitted = await admit(write, "serve_down", name, options)
    command = serving.RemoveService(**write.caller.ownership(), name=name, **dict(admitted.options))
    return await write.send(admitted, None, command)


@router.get("/services/{name}/logs", **streams.TEXT)
async def read_replica_log(
    call: Reading,
    name: ServiceName,
    replica: Annotated[int | None, Query(ge=1, description="By default the latest.")] = None,
    follow: bool = False,
    tail: Tail = None,
) -> Stream:
    """The output of a replica's `setup` and `run`."""
    query = serving.GetReplicaLog(**call.caller.ownership(), name=name, replica=replica)
    log = await call.ask(query)

    def source(log: ReplicaLog) -> Source:
        return Source(log.job_uid, 1, range(log.ranks), log.ended)

    async def look() -> Source:
        return source(await call.ask(query.model_copy(update={"replica": log.replica})))

    signal = SERVICE_SIGNAL, log.service_uid
    return streams.of_source(call, source(log), look, signal, follow=follow, tail=tail)


@router.get("/services/{name}/journal", **streams.TEXT)
async def read_service_journal(
    call: Reading,
    name: ServiceName,
    writer: Literal["controller", "load-balancer"] = "controller",
    follow: bool = False,
) -> Stream:
    """What the serve-controller, or the load balancer, did for the service, and why."""
    asker, uid = call.caller.ownership(), (await get_service(call, name)).uid

    async def read(after: int) -> Journal:
        query = serving.ReadServiceJournal(**asker, uid=uid, writer=writer, after=after)
        return await call.ask(query)

    bus = call.gateway.service.bus
    return await streams.of_notes(bus, read, (SERVICE_SIGNAL, uid), follow=follow)
