"""Routes for how busy clusters are, and were."""

from typing import Annotated

from fastapi import APIRouter, Query

from skybus_gateway.api.context import ClusterName, Reading
from skybus_gateway.api.times import Moment
from skybus_gateway.routes.managed import JobChoice, TaskChoice, get_managed_job, get_task
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.clusters import GetCluster
from skybus_shared.contracts.managed import ListTasks, ManagedStatus
from skybus_shared.contracts.utilisation import (
    GetUtilisation,
    GetUtilisationHistory,
    ListUtilisation,
    Tenure,
    Utilisation,
    UtilisationHistory,
)

router = APIRouter(prefix="/v1", tags=["utilisation"])

After = ClusterName | None
Limit = Annotated[int, Query(ge=1, le=200, description="The most clusters in a page.")]
_TASKS_AT_ONCE = 500


@router.get("/utilisation")
async def list_utilisation(
    call: Reading, all_users: bool = False, after: After = None, limit: Limit = 100
) -> Page[Utilisation]:
    """The latest use of CPUs, memory and GPUs on each cluster, by name."""
    ownership = call.caller.ownership()
    return await call.ask(
        ListUtilisation(**ownership, all_users=all_users, after=after, limit=limit)
    )


@router.get("/clusters/{name}/utilisation")
async def get_cluster_utilisation(call: Reading, name: ClusterName) -> Utilisation:
    """The latest use of its CPUs, memory and GPUs."""
    return await call.ask(GetUtilisation(**call.caller.ownership(), name=name))


@router.get("/jobs/{job_id}/utilisation")
async def list_job_utilisation(
    call: Reading, job_id: JobChoice, after: After = None, limit: Limit = 100
) -> Page[Utilisation]:
    """Of each cluster that runs one of its tasks. A pool's worker may be running others too."""
    job, ownership = await get_managed_job(call, job_id), call.caller.ownership()
    names: set[str] = set()
    statuses, last = [ManagedStatus.RUNNING], None
    while True:
        page = await call.ask(
            ListTasks(
                **ownership, job_id=job.id, statuses=statuses, after=last, limit=_TASKS_AT_ONCE
            )
        )
        names.update(task.cluster for task in page.items if task.cluster)
        if page.next is None:
            break
        last = int(page.next)
    return await call.ask(
        ListUtilisation(**ownership, names=sorted(names), all_users=True, after=after, limit=limit)
    )


@router.get("/clusters/{name}/utilisation/history")
async def get_cluster_utilisation_history(
    call: Reading, name: ClusterName, since: Moment | None = None
) -> UtilisationHistory:
    """The use of its CPUs, memory and GPUs over time. Also once it is gone."""
    ownership = call.caller.ownership()
    cluster = await call.ask(GetCluster(**ownership, name=name, or_gone=True))
    tenure = Tenure(cluster_id=cluster.id, since=since)
    return await call.ask(GetUtilisationHistory(**ownership, tenures=[tenure]))


@router.get("/jobs/{job_id}/tasks/{task}/utilisation/history")
async def get_task_utilisation_history(
    call: Reading, job_id: JobChoice, task: TaskChoice
) -> UtilisationHistory:
    """Of the clusters that it ran on, while it did. A pool's worker may have run others too."""
    tenures = [
        Tenure(cluster_id=attempt.cluster_id, since=attempt.started_at, until=attempt.ended_at)
        for attempt in (await get_task(call, job_id, task)).attempts
    ]
    return await call.ask(GetUtilisationHistory(**call.caller.ownership(), tenures=tenures))
