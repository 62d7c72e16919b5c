"""Routes for managed jobs."""

from functools import partial
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field, model_validator

from skybus_gateway.api import pinning, planning, streams
from skybus_gateway.api.admitting import AdmittedTasks, NoOptions, admit, admit_tasks
from skybus_gateway.api.context import Call, Limit, PoolName, Reading, Wait
from skybus_gateway.api.selecting import ANY_OF
from skybus_gateway.api.streams import Accept, Cursor, Index, Stream, Tail
from skybus_gateway.api.tasks import Body, FreeOnly, TaskBody, check_uploads, task_route
from skybus_gateway.api.writing import ANSWERS, Writes
from skybus_gateway.routes.jobs import JobId
from skybus_gateway.task_logs import TaskFollower
from skybus_gateway.translation import blueprints, submissions
from skybus_gateway.watching import awaited
from skybus_shared import spec
from skybus_shared.contracts import managed
from skybus_shared.contracts.base import Page, Refusal, new_id, now
from skybus_shared.contracts.jobs import MAX_JOB_ID
from skybus_shared.contracts.managed import (
    MANAGED_SIGNAL,
    Journal,
    ManagedJob,
    ManagedStatus,
    ManagedTask,
    TaskHistory,
)
from skybus_shared.contracts.plans import Plan, TaskDemand
from skybus_shared.contracts.pools import GetPool
from skybus_shared.logtext import lone_rank

router = APIRouter(prefix="/v1", tags=["managed jobs"])

_NO_NUL = r"^[^\x00]*$"


Words = Annotated[str, Field(min_length=1, max_length=300, pattern=_NO_NUL)]
JobChoice = Annotated[str, Path(pattern=r"^([0-9]{1,10}|latest)$", description="Or `latest`.")]
TaskChoice = Annotated[str, Path(max_length=300, pattern=_NO_NUL, description="Index or name.")]
Statuses = Annotated[list[ManagedStatus] | None, ANY_OF]


class ManagedBody(TaskBody):
    pool: PoolName | None = None
    num_jobs: int = Field(default=1, ge=1, le=spec.MAX_SWEEP, description="Copies of the task.")
    job_group: JobId | Words | None = Field(
        default=None, union_mode="left_to_right", description="It is cancelled when that ends."
    )
    free_only: FreeOnly = False

    async def checked(self, call: Call) -> tuple[AdmittedTasks[Self], list[str]]:
        admitted = await admit_tasks(call, "jobs_launch", None, self, await self.load(call))
        loaded = admitted.loaded
        for task in loaded.workload.tasks:
            if not isinstance(task.deadline, int | float | None) and task.deadline <= now():
                raise Refusal("invalid", f"The deadline, {task.deadline.isoformat()}, has passed.")
        if loaded.workload.kind == "job_group":
            await pinning.require_shared(call, loaded.workload.tasks, "the tasks of a group")
        return admitted, loaded.warnings + blueprints.check(
            loaded.workload,
            call.caller.workspace,
            pool=admitted.options.pool,
            num_jobs=admitted.options.num_jobs,
            is_shared=call.gateway.service.settings.is_shared,
        )


class ManagedCancelBody(Body):
    ids: list[JobId] = Field(default=[], max_length=1000)
    name: Words | None = None
    pool: PoolName | None = None
    all: bool = Field(default=False, description="All of the caller's.")
    all_users: bool = Field(default=False, description="Everyone's.")
    task: Words | None = Field(default=None, description="Only this task of one job.")
    notice_seconds: float = Field(default=0, ge=0, le=86_400, description="To checkpoint in.")

    @model_validator(mode="after")
    def _names_some_jobs(self) -> Self:
        ways = self.ids, self.name, self.pool, self.all
        if sum(map(bool, ways)) > 1 or not (any(ways) or self.all_users):
            raise ValueError("give one of ids, name, pool and all")
        if self.task and not (self.ids or self.name):
            raise ValueError("task needs the id or the name of a job")
        return self


class JobPlan(Plan):
    copies: list[int] = Field(description="How many times each task runs.")
    at_once: int = Field(description="The most clusters that it has at a time.")
    schedule: str | None = Field(default=None, description="The cron line by which it repeats.")


@task_route(router, "/jobs", **ANSWERS)
async def launch_managed_job(write: Writes, body: ManagedBody) -> Response:
    """Run a task, a pipeline, a graph, a group or a sweep, and recover it when it is preempted."""
    (admitted, warnings), uid = await body.checked(write), new_id()
    loaded, body = admitted.loaded, admitted.options
    blueprint = blueprints.blueprint_of(
        loaded.workload,
        uid,
        body.uploads,
        **body.model_dump(include={"pool", "num_jobs", "free_only"}),
        checkpoint_seconds=write.gateway.config.current().jobs.checkpoint_seconds,
    )
    await check_uploads(write, *(step.program for step in blueprint.steps))
    command = managed.LaunchManagedJob(
        **write.caller.ownership(), uid=uid, blueprint=blueprint, job_group=body.job_group
    )
    return await write.send(
        admitted,
        None,
        command,
        secrets=loaded.secrets,
        secrets_id=blueprint.secrets_id,
        warnings=warnings,
    )


@task_route(router, "/plan/jobs")
async def plan_managed_job(call: Reading, body: ManagedBody) -> JobPlan:
    """Where each task would run. One with a deadline is priced on demand, its worst case."""
    admitted, warnings = await body.checked(call)
    loaded, body = admitted.loaded, admitted.options
    workload = loaded.workload
    copies = [task.copies * body.num_jobs for task in workload.tasks]
    if body.pool:
        pool = GetPool(**call.caller.ownership(), name=body.pool)
        await call.gateway.service.bus.ask(pool, patience=0)
        return JobPlan(tasks=[], cost=0, warnings=warnings, copies=copies, at_once=0)
    tasks = []
    for index, task in enumerate(workload.tasks):
        demand = submissions.demand_of(task, None, connected=workload.is_connected)
        demand = demand.buying(spot=False) if task.deadline else demand
        # Each is placed when its turn comes, so none is planned around another.
        tasks.append(TaskDemand(**dict(demand), name=workload.task_name(index)))
    made = await planning.for_launch(call, tasks, warnings)
    each = [min(n, task.max_parallel or n) for n, task in zip(copies, workload.tasks, strict=True)]
    is_chain = all(i - 1 in after for i, after in enumerate(workload.dependencies()) if i)
    most = workload.max_parallel or call.gateway.config.last_good().jobs.max_clusters
    at_once = (
        len(each) if workload.kind == "job_group" else min(most, (max if is_chain else sum)(each))
    )
    schedule = workload.schedule.cron if workload.schedule else None
    return JobPlan(**dict(made), copies=copies, at_once=at_once, schedule=schedule)


@router.post("/jobs/cancel", **ANSWERS)
async def cancel_managed_jobs(write: Writes, body: ManagedCancelBody) -> Response:
    """Once this has succeeded, the jobs start nothing more, and can only end cancelled."""
    admitted = await admit(write, "jobs_cancel", None, body)
    command = managed.CancelManagedJobs(**write.caller.ownership(), **dict(admitted.options))
    return await write.send(admitted, None, command)


@router.get("/jobs/{job_id}")
async def get_managed_job(
    call: Reading,
    job_id: JobChoice,
    wait: Wait = 0,
    after: Annotated[int | None, Query(description="Stop waiting at any later version.")] = None,
) -> ManagedJob:
    """With `wait`, it answers once the job has ended and its clusters are gone."""
    job = await call.ask(managed.GetManagedJob(**call.caller.ownership(), id=_number(job_id)))
    if not wait:
        return job

    def is_news(job: ManagedJob) -> bool:
        is_over = job.ended_at is not None and not job.cleaning_up
        return is_over or (after is not None and job.version > after)

    read = partial(call.ask, managed.GetManagedJob(**job.ownership(), id=job.id))
    return await awaited(call.gateway.service.bus, (MANAGED_SIGNAL, job.uid), read, is_news, wait)


@router.post("/jobs/{job_id}/retry", **ANSWERS)
async def retry_managed_job(write: Writes, job_id: JobChoice) -> Response:
    """Run again those of an ended job's tasks that have not succeeded."""
    number = await id_of(write, job_id)
    admitted = await admit(write, "jobs_retry", str(number), NoOptions())
    command = managed.RetryManagedJob(**write.caller.ownership(), id=number)
    return await write.send(admitted, None, command)


@router.get("/jobs/{job_id}/tasks")
async def list_tasks(
    call: Reading,
    job_id: JobChoice,
    status: Statuses = None,
    after: JobId | None = None,
    limit: Limit = 200,
) -> Page[ManagedTask]:
    """Those of one managed job, by number."""
    query = managed.ListTasks(
        **call.caller.ownership(),
        job_id=await id_of(call, job_id),
        statuses=status or [],
        after=after,
        limit=limit,
    )
    return await call.ask(query)


@router.get("/jobs/{job_id}/tasks/{task}")
async def get_task(call: Reading, job_id: JobChoice, task: TaskChoice) -> TaskHistory:
    """With its attempts, and how each of them ended."""
    number = await id_of(call, job_id)
    return await call.ask(managed.GetTask(**call.caller.ownership(), job_id=number, task=task))


@router.get("/jobs/{job_id}/tasks/{task}/logs", **streams.TEXT_OR_RECORDS)
async def read_task_logs(
    call: Reading,
    job_id: JobChoice,
    task: TaskChoice,
    follow: bool = False,
    tail: Tail = None,
    rank: Index = None,
    attempt: Annotated[int | None, Query(ge=1, le=MAX_JOB_ID)] = None,
    cursor: Cursor = None,
    accept: Accept = "",
) -> Stream:
    """Each attempt's output in turn; with `tail`, from the end of the latest."""
    history, bus = await get_task(call, job_id, task), call.gateway.service.bus
    follower = TaskFollower(
        bus, call.caller, history, rank=rank, only=attempt, tail=tail, cursor=cursor
    )
    lone = lone_rank(rank, history.task.num_nodes)
    return streams.of_records(follower.records(follow=follow), lone, accept)


@router.get("/jobs/{job_id}/journal", **streams.TEXT)
async def read_job_journal(call: Reading, job_id: JobChoice, follow: bool = False) -> Stream:
    """What the job-controller did for the job, and why."""
    return await journal_of(call, (await get_managed_job(call, job_id)).uid, follow=follow)


async def journal_of(call: Call, uid: str, *, follow: bool) -> Stream:
    async def read(after: int) -> Journal:
        return await call.ask(managed.ReadJournal(**call.caller.ownership(), uid=uid, after=after))

    bus = call.gateway.service.bus
    return await streams.of_notes(bus, read, (MANAGED_SIGNAL, uid), follow=follow)


def _number(job_id: str) -> int | None:
    if job_id != "latest" and int(job_id) > MAX_JOB_ID:
        raise Refusal("job-not-found", f"There is no managed job {job_id}.")
    return None if job_id == "latest" else int(job_id)


async def id_of(call: Call, job_id: str) -> int:
    number = _number(job_id)
    return (await get_managed_job(call, job_id)).id if number is None else number
