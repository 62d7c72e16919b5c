"""Routes for pools of warm workers."""

import secrets
from typing import Annotated, Self

from fastapi import APIRouter, Query, Response
from pydantic import Field

from skybus_gateway.api import pinning, planning, streams
from skybus_gateway.api.admitting import AdmittedTasks, NoOptions, admit, admit_tasks
from skybus_gateway.api.context import Call, Limit, PoolName, Reading
from skybus_gateway.api.selecting import ANY_OF, Owner, Search, selection
from skybus_gateway.api.streams import Stream, Tail
from skybus_gateway.api.tasks import Body, FreeOnly, TaskBody, check_uploads, task_route
from skybus_gateway.api.writing import ANSWERS, Writes
from skybus_gateway.following import Source
from skybus_gateway.routes.managed import journal_of
from skybus_gateway.translation import blueprints, support
from skybus_shared import spec
from skybus_shared.contracts import pools
from skybus_shared.contracts.base import Page, new_id
from skybus_shared.contracts.managed import MANAGED_SIGNAL
from skybus_shared.contracts.plans import LaunchPlan
from skybus_shared.contracts.pools import MAX_WORKERS, Pool, SetupLog, UpdateMode

router = APIRouter(prefix="/v1", tags=["pools"])

Workers = Annotated[int, Field(ge=0, le=MAX_WORKERS, description="A fixed size.")]


class PoolBody(TaskBody):
    withheld = TaskBody.withheld | {"pool", "workers"}

    pool: PoolName | None = Field(default=None, description="Its name. Made up if left out.")
    workers: Workers | None = None
    mode: UpdateMode = "rolling"
    free_only: FreeOnly = False

    async def checked(self, call: Call) -> tuple[AdmittedTasks[Self], spec.Task, list[str]]:
        loaded = await self.load(call)
        # So that the policy finds the size in one place.
        sized = blueprints.with_workers(support.only_task(loaded.workload), self.workers)
        admitted = await admit_tasks(call, "pool_apply", self.pool, self, loaded.with_tasks(sized))
        task = support.only_task(admitted.loaded.workload)
        warnings = support.check(task, call.caller.workspace, "worker")
        if blueprints.scaling_of(task).max_workers > 1 or self.mode == "blue_green":
            await pinning.require_shared(call, [task, task], "several workers")
        return admitted, task, admitted.loaded.warnings + warnings


class ResizeBody(Body):
    workers: Workers
    free_only: FreeOnly = False


class PoolPlan(LaunchPlan):
    """For one worker."""

    workers: int = Field(description="The most that the pool may have.")


@task_route(router, "/pools", **ANSWERS)
async def apply_pool(write: Writes, body: PoolBody) -> Response:
    """Create a pool, or change one. Its workers are replaced only if what they are made of has."""
    (admitted, task, warnings), secrets_id = await body.checked(write), new_id()
    loaded, body = admitted.loaded, admitted.options
    digest = write.gateway.vault.digest(loaded.secrets)
    mould = blueprints.mould_of(task, secrets_id, body.uploads, digest)
    await check_uploads(write, mould.program)
    command = pools.ApplyPool(
        **write.caller.ownership(),
        name=body.pool or f"pool-{secrets.token_hex(3)}",
        mould=mould,
        scaling=blueprints.scaling_of(task),
        workers=None,
        mode=body.mode,
        free_only=body.free_only,
    )
    return await write.send(
        admitted,
        None,
        command,
        secrets=loaded.secrets,
        secrets_id=secrets_id,
        warnings=warnings,
    )


@task_route(router, "/plan/pools")
async def plan_pool(call: Reading, body: PoolBody) -> PoolPlan:
    """Where one worker would run, and the most workers that it may want."""
    _, task, warnings = await body.checked(call)
    made = await planning.for_new_cluster(call, task, warnings)
    return PoolPlan(**dict(made), workers=blueprints.scaling_of(task).max_workers)


@router.post("/pools/{name}/resize", **ANSWERS)
async def resize_pool(write: Writes, name: PoolName, body: ResizeBody) -> Response:
    """A busy worker is removed only once its jobs have ended."""
    admitted = await admit(write, "pool_apply", name, body)
    command = pools.ApplyPool(
        **write.caller.ownership(),
        **dict(admitted.options),
        name=name,
        mould=None,
        scaling=None,
        mode="rolling",
    )
    return await write.send(admitted, None, command)


@router.get("/pools")
async def list_pools(
    call: Reading,
    search: Search = "",
    status: Annotated[list[pools.PoolStatus] | None, ANY_OF] = None,
    owner: Owner = "",
    after: Annotated[str | None, Query(pattern=r"^[-\w.]+:\w+$")] = None,
    limit: Limit = 200,
) -> Page[Pool]:
    """Everyone in a workspace may use its pools, so these are everyone's."""
    asker, only = call.caller.ownership(), selection(search, status, owner)
    return await call.ask(pools.ListPools(**asker, only=only, after=after, limit=limit))


@router.get("/pools/{name}")
async def get_pool(call: Reading, name: PoolName) -> Pool:
    """With its workers."""
    return await call.ask(pools.GetPool(**call.caller.ownership(), name=name))


@router.delete("/pools/{name}", **ANSWERS)
async def remove_pool(write: Writes, name: PoolName) -> Response:
    """Cancel its jobs, and terminate its workers."""
    admitted = await admit(write, "pool_down", name, NoOptions())
    command = pools.RemovePool(**write.caller.ownership(), name=name)
    return await write.send(admitted, None, command)


@router.get("/pools/{name}/logs", **streams.TEXT)
async def read_setup_log(
    call: Reading,
    name: PoolName,
    worker: Annotated[int | None, Query(ge=1, description="By default the latest.")] = None,
    follow: bool = False,
    tail: Tail = None,
) -> Stream:
    """The output of a worker's `setup`."""
    query = pools.GetSetupLog(**call.caller.ownership(), name=name, worker=worker)
    log = await call.ask(query)

    def source(log: SetupLog) -> Source:
        return Source(log.job_uid, 1, range(log.ranks), log.ended)

    async def look() -> Source:
        return source(await call.ask(query.model_copy(update={"worker": log.worker})))

    signal = MANAGED_SIGNAL, log.pool_uid
    return streams.of_source(call, source(log), look, signal, follow=follow, tail=tail)


@router.get("/pools/{name}/journal", **streams.TEXT)
async def read_pool_journal(call: Reading, name: PoolName, follow: bool = False) -> Stream:
    """What the job-controller did for the pool, and why."""
    return await journal_of(call, (await get_pool(call, name)).uid, follow=follow)
