"""Routes that say where work would run, and what there is to run it on."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BeforeValidator, Field

from skybus_gateway.api import planning
from skybus_gateway.api.admitting import admit_tasks
from skybus_gateway.api.context import Call, Reading
from skybus_gateway.api.tasks import TaskBody, task_route
from skybus_gateway.routes.catalog import CloudName
from skybus_gateway.routes.clusters import LaunchBody
from skybus_gateway.translation import submissions
from skybus_shared import cloning, fit, places, spec
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.contracts.clusters import Cluster, ClusterStatus, GetCluster
from skybus_shared.contracts.placement import CheckProviders, Concern
from skybus_shared.contracts.plans import (
    Candidate,
    LaunchPlan,
    MakePlan,
    Objective,
    Plan,
    TaskDemand,
    TaskPlan,
)
from skybus_shared.contracts.prices import GpuRow, ListClusterGpus, ListGpus
from skybus_shared.spec import Resources, Task

router = APIRouter(prefix="/v1", tags=["plans"])


def _listed(names: object) -> object:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names


class PlanBody(TaskBody):
    clouds: Annotated[list[CloudName] | None, BeforeValidator(_listed)] = Field(
        default=None,
        min_length=1,
        max_length=100,
        description="Compare these, enabled or not. `all` is every cloud with a price list.",
    )
    minimize: Objective = "cost"


@task_route(router, "/plan")
async def plan(call: Reading, body: PlanBody) -> Plan:
    """Where each task of a file would run, and why. A task that fits nowhere has no `choice`."""
    admitted = await admit_tasks(call, "plan", None, body, await body.load(call))
    loaded, body = admitted.loaded, admitted.options
    workload = loaded.workload
    tasks = []
    for index, after in enumerate(workload.dependencies()):
        task = workload.tasks[index]
        rule = submissions.autostop_for(task, idle_minutes=None, down=False, wait_for=None)
        demand = dict(submissions.demand_of(task, rule, connected=workload.is_connected))
        tasks.append(TaskDemand(**demand, name=workload.task_name(index), after=after))
    question = MakePlan(
        **call.caller.ownership(),
        tasks=tasks,
        minimize=body.minimize,
        clouds=[] if body.clouds and "all" in body.clouds else body.clouds,
        for_launch=False,
        providers=[],
    )
    made = await planning.planned(call.ask, question)
    return made.model_copy(update={"warnings": loaded.warnings + made.warnings})


@task_route(router, "/plan/launch")
async def plan_launch(call: Reading, body: LaunchBody) -> LaunchPlan:
    """What a launch with this body would do. It answers 503 at once if a service is away."""
    admitted, task, warnings = await body.checked(call)
    options, bus = admitted.options, call.gateway.service.bus
    demand = submissions.demand_of(task, options.autostop)
    if body.cluster and (cluster := await _reusable(call, body.cluster)):
        if options.clone_disk_from:
            raise cloning.name_is_taken(cluster.name)
        return _reuse(cluster, task, warnings, resize=options.resize)
    if options.clone_disk_from:
        source = GetCluster(**call.caller.ownership(), name=options.clone_disk_from)
        demand = cloning.demand_for(await bus.ask(source, patience=0), demand)
    return await planning.for_new_cluster(call, task, warnings, demand)


async def _reusable(call: Call, name: str) -> Cluster | None:
    try:
        query = GetCluster(**call.caller.ownership(), name=name)
        cluster = await call.gateway.service.bus.ask(query, patience=0)
    except Refusal as refusal:
        if refusal.problem.code != "not-found":
            raise
        return None
    return cluster if cluster.nodes and cluster.wanted is not ClusterStatus.TERMINATED else None


def _reuse(cluster: Cluster, task: Task, warnings: list[str], *, resize: bool) -> LaunchPlan:
    nodes = submissions.nodes_of(task)
    machine, size = cluster.machine, nodes if resize else cluster.num_nodes
    assert machine is not None
    wanted = fit.choose_for(cluster, task.resources, 1 if resize else nodes)
    hours = (wanted.estimated_duration or task.estimated_duration or 3600) / 3600
    choice = Candidate(
        **dict(machine),
        hours=hours,
        cost=machine.hourly_price * size * hours,
        notes=fit.unheeded(wanted, machine, task.config),
    )
    return LaunchPlan(
        tasks=[TaskPlan(name=task.name, num_nodes=size, choice=choice)],
        cost=choice.cost,
        hours=hours,
        warnings=warnings,
        reuses=cluster.name,
        added_nodes=cluster.added_nodes(nodes, resize=resize),
        removed_nodes=max(cluster.num_nodes - size, 0),
    )


@router.get("/gpus")
async def list_gpus(
    call: Reading,
    name: Annotated[str | None, Query(max_length=100, description="H100, H100:8 or 80GB+.")] = None,
    infra: Annotated[str | None, Query(max_length=200, description="CLOUD[/REGION].")] = None,
    all_regions: Annotated[bool, Query(description="Not only each cloud's cheapest.")] = False,
    use_spot: Annotated[bool, Query(description="The cheapest as a spot machine.")] = False,
    for_rent: Annotated[bool, Query(description="Only what is for rent.")] = False,
) -> Page[GpuRow]:
    """What is free on the team's machines and clusters, and then what is for rent."""
    flags = spec.Overrides(gpus=name or None, infra=infra or None)
    wanted = spec.load_command("", flags).workload.tasks[0].resources[0]
    model, count = next(iter((wanted.accelerators or {}).items()), (None, None))
    has_count = bool(name and model and name.strip() != model)
    concerns = [Concern(cloud=wanted.cloud, region=wanted.region)]
    check = CheckProviders(**call.caller.ownership(), concerns=concerns, glance=for_rent)
    question = ListGpus(
        **call.caller.ownership(),
        name=model,
        count=count if has_count else None,
        cloud=wanted.cloud,
        region=wanted.region,
        all_regions=all_regions,
        use_spot=use_spot,
        providers=(await call.ask(check)).items,
    )
    if for_rent:
        rows = [row for row in (await call.ask(question)).items if row.free is None]
        clusters = []
    else:
        offered, in_use = await asyncio.gather(
            call.ask(question), call.ask(ListClusterGpus(**call.caller.ownership()))
        )
        rows = offered.items
        clusters = [row for row in in_use.items if _is_asked_for(row, wanted, model)]
    own = call.gateway.config.last_good().workspaces.get(call.caller.workspace)
    if own and own.providers is not None:  # Otherwise, clouds that are only priced are shown too.
        rows = [row for row in rows if places.on_cloud(own.providers, row.cloud)]
    return Page[GpuRow](items=sorted([*rows, *clusters], key=lambda row: row.free is None))


def _is_asked_for(row: GpuRow, wanted: Resources, model: str | None) -> bool:
    is_model = not model or fit.is_model(model, row.name, row.gpu_memory)
    return (
        is_model and wanted.cloud in (None, row.cloud) and fit.is_named(wanted.region, row.region)
    )
