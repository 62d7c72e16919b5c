"""Routes for pictures of a managed job: its graph, and each task's timeline."""

from fastapi import APIRouter

from skybus_gateway.api.context import Reading
from skybus_gateway.routes.managed import JobChoice, TaskChoice, id_of
from skybus_shared.contracts.job_views import (
    GetJobGraph,
    GetTimeline,
    JobGraph,
    ListLaunches,
    Timeline,
)

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["managed jobs"])


@router.get("/graph")
async def get_job_graph(call: Reading, job_id: JobChoice) -> JobGraph:
    """What its tasks depend on and sweep over, with the status of every one."""
    return await call.ask(GetJobGraph(**call.caller.ownership(), job_id=await id_of(call, job_id)))


@router.get("/tasks/{task}/timeline")
async def get_task_timeline(call: Reading, job_id: JobChoice, task: TaskChoice) -> Timeline:
    """Its waits, the places that it tried, its attempts, and its cost so far."""
    ownership, number = call.caller.ownership(), await id_of(call, job_id)
    timeline = await call.ask(GetTimeline(**ownership, job_id=number, task=task))
    launches = await call.ask(ListLaunches(**ownership, task_uid=timeline.task.uid))
    return timeline.model_copy(update=dict(launches))
