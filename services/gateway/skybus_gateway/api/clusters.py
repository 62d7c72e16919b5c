"""Routes for clusters."""

import secrets
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict, Field

from skybus_gateway import submissions, support
from skybus_gateway.api.context import Call, ClusterName, Limit, Reading
from skybus_gateway.api.tasks import Body, TaskBody, check_uploads, task_route
from skybus_gateway.api.writing import ANSWERS, Writes
from skybus_shared.contracts import clusters
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.clusters import (
    MAX_IDLE_MINUTES,
    AutostopRule,
    Cluster,
    ClusterStatus,
    WaitFor,
)

router = APIRouter(prefix="/v1/clusters", tags=["clusters"])


class LaunchBody(TaskBody):
    cluster: ClusterName | None = Field(default=None, description="Made up if left out.")
    no_setup: bool = False
    fast: bool = Field(default=False, description="Skip `setup` if the cluster is up already.")
    idle_minutes: float | None = Field(default=None, ge=0, le=MAX_IDLE_MINUTES)
    down: bool = Field(default=False, description="Terminate the cluster once it is idle.")
    wait_for: WaitFor | None = None


class AutostopBody(AutostopRule):
    model_config = ConfigDict(extra="forbid")


class StartBody(Body):
    autostop: AutostopBody | None = None


@task_route(router, "", **ANSWERS)
async def launch(write: Writes, body: LaunchBody) -> Response:
    """Create a cluster, or reuse one, and queue the task on it."""
    loaded = await body.load()
    task = support.only_task(loaded.workload)
    warnings = loaded.warnings + support.check(task, write.caller.workspace, launching=True)
    name = body.cluster or f"skybus-{secrets.token_hex(3)}"
    known = await cluster_if_known(write, name) if body.fast else None
    skip_setup = body.no_setup or (known is not None and known.status is ClusterStatus.UP)
    job = submissions.job_for(
        task, write.caller, name, body.uploads, launching=True, with_setup=not skip_setup
    )
    await check_uploads(write, job)
    command = clusters.LaunchCluster(
        **write.caller.ownership(),
        name=name,
        resources=task.resources,
        ordered=task.resources_ordered,
        num_nodes=task.num_nodes,
        autostop=submissions.autostop_for(
            task, idle_minutes=body.idle_minutes, down=body.down, wait_for=body.wait_for
        ),
        job_uid=job.uid if job else None,
    )
    return await write.send(
        "launch", name, command, then=job, secrets=loaded.secrets, warnings=warnings
    )


async def cluster_if_known(call: Call, name: str) -> Cluster | None:
    """None also while the provisioner is away, which must not hold up a write."""
    query = clusters.GetCluster(**call.caller.ownership(), name=name)
    with suppress(Refusal):
        return await call.gateway.service.bus.ask(query, patience=0)
    return None


@router.get("")
async def list_clusters(
    call: Reading,
    all_users: bool = False,
    after: Annotated[str | None, Query(pattern=r"^[-\w.]+:\w+$")] = None,
    limit: Limit = 200,
) -> Page[Cluster]:
    ownership = call.caller.ownership()
    return await call.ask(
        clusters.ListClusters(**ownership, all_users=all_users, after=after, limit=limit)
    )


@router.get("/{name}")
async def get_cluster(call: Reading, name: ClusterName) -> Cluster:
    return await call.ask(clusters.GetCluster(**call.caller.ownership(), name=name))


@router.delete("/{name}", **ANSWERS)
async def down(write: Writes, name: ClusterName) -> Response:
    """Cancel its jobs, collect their output, and terminate its machines."""
    return await write.send(
        "down", name, clusters.TerminateCluster(**write.caller.ownership(), name=name)
    )


@router.post("/{name}/stop", **ANSWERS)
async def stop(write: Writes, name: ClusterName) -> Response:
    """Cancel its jobs and stop its machines. Their disks are kept."""
    return await write.send(
        "stop", name, clusters.StopCluster(**write.caller.ownership(), name=name)
    )


@router.post("/{name}/start", **ANSWERS)
async def start(write: Writes, name: ClusterName, body: StartBody | None = None) -> Response:
    autostop = body.autostop if body else None
    command = clusters.StartCluster(**write.caller.ownership(), name=name, autostop=autostop)
    return await write.send("start", name, command)


@router.put("/{name}/autostop", **ANSWERS)
async def set_autostop(write: Writes, name: ClusterName, rule: AutostopBody) -> Response:
    command = clusters.SetAutostop(**write.caller.ownership(), name=name, autostop=rule)
    return await write.send("autostop", name, command)


@router.delete("/{name}/autostop", **ANSWERS)
async def cancel_autostop(write: Writes, name: ClusterName) -> Response:
    command = clusters.SetAutostop(**write.caller.ownership(), name=name, autostop=None)
    return await write.send("autostop", name, command)
