"""Routes for a cluster's jobs."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import Field

from skybus_gateway.api.admitting import admit, admit_tasks
from skybus_gateway.api.context import ClusterName, Limit, Reading
from skybus_gateway.api.tasks import Body, TaskBody, check_uploads, task_route
from skybus_gateway.api.writing import ANSWERS, Writes
from skybus_gateway.routes.clusters import cluster_if_known
from skybus_gateway.translation import submissions, support, volume_mounts
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.jobs import MAX_JOB_ID, CancelJobs, GetJob, Job, ListJobs

router = APIRouter(prefix="/v1/clusters/{name}", tags=["jobs"])

_UID_LENGTH = 32
JobId = Annotated[int, Field(ge=0, le=MAX_JOB_ID)]
JobChoice = Annotated[
    str,
    Path(
        pattern=r"^([0-9]{1,10}|latest|[0-9a-f]{32})$", description="Its id, its uid or `latest`."
    ),
]


class CancelBody(Body):
    """With nothing given, the caller's latest unfinished job."""

    ids: list[JobId] = Field(default=[], max_length=1000)
    all: bool = Field(default=False, description="All of the caller's jobs.")
    all_users: bool = Field(default=False, description="For an admin: everyone's jobs.")


@task_route(router, "/jobs", **ANSWERS)
async def submit_job(write: Writes, name: ClusterName, body: TaskBody) -> Response:
    """Queue the task's `run` on a cluster that is up, with its workdir: `skybus exec`."""
    admitted = await admit_tasks(write, "exec", name, body, await body.load(write))
    loaded = admitted.loaded
    task = support.only_task(loaded.workload)
    warnings = loaded.warnings + support.check(task, write.caller.workspace, "exec")
    job = submissions.job_for(
        task, write.caller, name, body.uploads, launching=False, with_setup=False
    )
    if job is None:
        raise Refusal(
            "invalid", "There is nothing to run.", "Give a command, or a file with `run`."
        )
    await check_uploads(write, job.program)
    mounts = volume_mounts.mounts_of(task)
    job = job.model_copy(update={"cluster": await cluster_if_known(write, name), "volumes": mounts})
    return await write.send(admitted, name, job, secrets=loaded.secrets, warnings=warnings)


@router.get("/jobs")
async def list_jobs(
    call: Reading,
    name: ClusterName,
    all_users: bool = False,
    skip_finished: bool = False,
    after: JobId | None = None,
    limit: Limit = 200,
) -> Page[Job]:
    """Newest first. They can still be listed after `down`, until the name is used again."""
    query = ListJobs(
        **call.caller.ownership(),
        cluster_name=name,
        all_users=all_users,
        skip_finished=skip_finished,
        after=after,
        limit=limit,
    )
    return await call.ask(query)


@router.get("/jobs/{job_id}")
async def get_job(call: Reading, name: ClusterName, job_id: JobChoice) -> Job:
    """A uid finds its job also after the cluster's name has been used again."""
    uid = job_id if len(job_id) == _UID_LENGTH else None
    number = None if uid or job_id == "latest" else int(job_id)
    if number and number > MAX_JOB_ID:
        raise Refusal.no_job(name, number)
    return await call.ask(GetJob(**call.caller.ownership(), cluster_name=name, id=number, uid=uid))


@router.post("/cancel", **ANSWERS)
async def cancel_jobs(write: Writes, name: ClusterName, body: CancelBody | None = None) -> Response:
    """The request succeeds once the jobs' processes are gone."""
    admitted = await admit(write, "cancel", name, body or CancelBody())
    body = admitted.options
    if body.ids and (body.all or body.all_users):
        raise Refusal("invalid", "Give either job ids or all, not both.")
    if body.all_users:
        write.require("administer")
    command = CancelJobs(**write.caller.ownership(), cluster_name=name, **dict(body))
    return await write.send(admitted, name, command)
