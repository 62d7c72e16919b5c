"""Routes for clusters."""

import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict, Field

from skybus_gateway.api.admitting import AdmittedTasks, NoOptions, admit, admit_tasks
from skybus_gateway.api.context import Call, ClusterName, Limit, Reading
from skybus_gateway.api.selecting import ANY_OF, Infra, Owner, Search, selection
from skybus_gateway.api.tasks import Body, FreeOnly, TaskBody, check_uploads, task_route
from skybus_gateway.api.writing import ANSWERS, Write, Writes
from skybus_gateway.translation import submissions, support
from skybus_shared.contracts import clusters
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.clusters import (
    MAX_IDLE_MINUTES,
    AutostopRule,
    Cluster,
    ClusterStatus,
    WaitFor,
)
from skybus_shared.contracts.inventory import GetHistory, History
from skybus_shared.spec import Task

router = APIRouter(prefix="/v1/clusters", tags=["clusters"])


class AutostopBody(AutostopRule):
    model_config = ConfigDict(extra="forbid")


class _LaunchFlags(Body):
    no_setup: bool = False
    fast: bool = Field(default=False, description="Skip `setup` if the cluster is up already.")
    retry_until_up: bool = Field(default=False, description="Wait for capacity if there is none.")
    resize: bool = Field(default=False, description="Give the cluster the task's `num_nodes`.")
    clone_disk_from: ClusterName | None = Field(
        default=None, description="A stopped cluster, whose disk each new node starts with."
    )


class LaunchOptions(_LaunchFlags):
    autostop: AutostopBody | Literal[False] | None  # None keeps the rule that the cluster has.


class LaunchBody(_LaunchFlags, TaskBody):
    cluster: ClusterName | None = Field(default=None, description="Made up if left out.")
    idle_minutes: float | None = Field(default=None, ge=0, le=MAX_IDLE_MINUTES)
    down: bool = Field(default=False, description="Terminate the cluster once it is idle.")
    wait_for: WaitFor | None = None
    free_only: FreeOnly = False

    async def checked(self, call: Call) -> tuple[AdmittedTasks[LaunchOptions], Task, list[str]]:
        loaded = await self.load(call)
        asked = support.only_task(loaded.workload)
        flags = self.model_dump(include={"idle_minutes", "down", "wait_for"})
        rule = submissions.autostop_for(asked, **flags)
        # The policy sees one rule, as an option and in the task, and may change it in either.
        has_flags = self.idle_minutes is not None or self.down or self.wait_for
        shown = submissions.with_autostop(asked, rule) if rule and has_flags else asked
        options = LaunchOptions.model_validate(
            self.model_dump(include=set(_LaunchFlags.model_fields)) | {"autostop": _plain(rule)}
        )
        admitted = await admit_tasks(
            call, "launch", self.cluster, options, loaded.with_tasks(shown)
        )
        task = support.only_task(admitted.loaded.workload)
        if admitted.options.autostop == options.autostop:
            rule = submissions.autostop_for(task, idle_minutes=None, down=False, wait_for=None)
            options = admitted.options.model_copy(update={"autostop": rule})
            admitted = replace(admitted, options=options)
        if admitted.options.resize:
            self._check_resize(task)
        warnings = support.check(task, call.caller.workspace, "launch")
        return admitted, task, admitted.loaded.warnings + warnings

    def _check_resize(self, task: Task) -> None:
        if not self.cluster:
            raise Refusal("invalid", "A resize needs the name of a cluster.", "Add `-c NAME`.")
        if "num_nodes" not in task.model_fields_set:
            hint = "Give `num_nodes` in the file, or `--num-nodes N`."
            raise Refusal("invalid", "A resize needs a size.", hint)


def _plain(rule: AutostopRule | Literal[False] | None) -> object:
    return rule and rule.model_dump()


class StartBody(Body):
    autostop: AutostopBody | None = None
    retry_until_up: bool = False


class AutostopOptions(Body):
    autostop: AutostopBody | Literal[False]


class DownOptions(Body):
    purge: bool


@task_route(router, "", **ANSWERS)
async def launch(write: Writes, body: LaunchBody) -> Response:
    """Create a cluster, or reuse one, and queue the task on it."""
    admitted, task, warnings = await body.checked(write)
    loaded, options = admitted.loaded, admitted.options
    name = body.cluster or f"skybus-{secrets.token_hex(3)}"
    known = await cluster_if_known(write, name) if options.fast else None
    gets_nodes = options.resize and known and submissions.nodes_of(task) > known.num_nodes
    is_set_up = known is not None and known.status is ClusterStatus.UP and not gets_nodes
    skip_setup = options.no_setup or is_set_up
    job = submissions.job_for(
        task, write.caller, name, body.uploads, launching=True, with_setup=not skip_setup
    )
    await check_uploads(write, *([job.program] if job else []))
    command = clusters.LaunchCluster(
        **write.caller.ownership(),
        name=name,
        demand=submissions.demand_of(task, options.autostop, body.uploads),
        autostop=options.autostop,
        **options.model_dump(include={"retry_until_up", "resize", "clone_disk_from"}),
        free_only=body.free_only,
        registry=submissions.registry_account(task, job.uid if job else None),
        hooks=submissions.hooks_of(task, None),  # A job's secrets are gone once it has ended.
        job_uid=job.uid if job else None,
    )
    return await write.send(
        admitted, name, command, then=job, secrets=loaded.secrets, warnings=warnings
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
    search: Search = "",
    status: Annotated[list[ClusterStatus] | None, ANY_OF] = None,
    owner: Owner = "",
    infra: Infra = None,
    skip_managed: Annotated[
        bool, Query(description="Leave out those of jobs, pools and services.")
    ] = False,
    all_users: bool = False,
    after: Annotated[str | None, Query(pattern=r"^[-\w.]+:\w+$")] = None,
    limit: Limit = 200,
) -> Page[Cluster]:
    """By name, until they are gone."""
    query = clusters.ListClusters(
        **call.caller.ownership(),
        only=selection(search, status, owner),
        infra=infra,
        skip_managed=skip_managed,
        all_users=all_users,
        after=after,
        limit=limit,
    )
    return await call.ask(query)


@router.get("/{name}")
async def get_cluster(call: Reading, name: ClusterName) -> Cluster:
    """With its nodes, and the reason for any wait."""
    return await call.ask(clusters.GetCluster(**call.caller.ownership(), name=name))


@router.get("/{name}/endpoints")
async def list_endpoints(call: Reading, name: ClusterName) -> Page[clusters.Endpoint]:
    """Where each of its `ports` is reached."""
    return await call.ask(clusters.ListEndpoints(**call.caller.ownership(), name=name))


@router.get("/{name}/history")
async def get_cluster_history(call: Reading, name: ClusterName) -> History:
    """Each place that it tried, and when its nodes ran at what price. Also once it is gone."""
    return await call.ask(GetHistory(**call.caller.ownership(), name=name))


@router.delete("/{name}", **ANSWERS)
async def down(
    write: Writes,
    name: ClusterName,
    purge: Annotated[bool, Query(description="Forget nodes that cannot be terminated.")] = False,
) -> Response:
    """Cancel its jobs, collect their output, and terminate its machines."""
    admitted = await admit(write, "down", name, DownOptions(purge=purge))
    purge = admitted.options.purge
    command = clusters.TerminateCluster(**write.caller.ownership(), name=name, purge=purge)
    return await write.send(admitted, name, command)


@router.post("/{name}/stop", **ANSWERS)
async def stop(write: Writes, name: ClusterName) -> Response:
    """Cancel its jobs and stop its machines. Their disks are kept."""
    admitted = await admit(write, "stop", name, NoOptions())
    command = clusters.StopCluster(**write.caller.ownership(), name=name)
    return await write.send(admitted, name, command)


@router.post("/{name}/start", **ANSWERS)
async def start(write: Writes, name: ClusterName, body: StartBody | None = None) -> Response:
    """Start its stopped machines again, where their disks are."""
    admitted = await admit(write, "start", name, body or StartBody())
    command = clusters.StartCluster(**write.caller.ownership(), name=name, **dict(admitted.options))
    return await write.send(admitted, name, command)


@router.put("/{name}/autostop", **ANSWERS)
async def set_autostop(write: Writes, name: ClusterName, rule: AutostopBody) -> Response:
    """Have it stopped, or taken down, once it has been idle for so long."""
    return await _change_autostop(write, name, AutostopOptions(autostop=rule))


@router.delete("/{name}/autostop", **ANSWERS)
async def cancel_autostop(write: Writes, name: ClusterName) -> Response:
    """It then stays up while it is idle."""
    return await _change_autostop(write, name, AutostopOptions(autostop=False))


async def _change_autostop(write: Write, name: str, options: AutostopOptions) -> Response:
    admitted = await admit(write, "autostop", name, options)
    rule = admitted.options.autostop or None
    command = clusters.SetAutostop(**write.caller.ownership(), name=name, autostop=rule)
    return await write.send(admitted, name, command)
