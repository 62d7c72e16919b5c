"""Asks the optimizer for a plan, with what the provisioner knows of places, volumes and buckets."""

from functools import partial

from skybus_gateway.api.context import Call
from skybus_gateway.api.pinning import Ask, pinned
from skybus_gateway.translation import submissions
from skybus_shared.contracts.buckets import LocateBuckets, Whereabouts
from skybus_shared.contracts.placement import CheckProviders, Demand, ProviderStatus
from skybus_shared.contracts.plans import LaunchPlan, MakePlan, Plan, TaskDemand
from skybus_shared.spec import Task

_MOST_LOCATED = 64  # Buckets, in one plan.


async def for_launch(call: Call, tasks: list[TaskDemand], warnings: list[str]) -> Plan:
    """A launch can go ahead without it, so it waits for no service that is away."""
    question = MakePlan(
        **call.caller.ownership(),
        tasks=tasks,
        minimize="cost",
        clouds=None,
        for_launch=True,
        providers=[],
    )
    made = await planned(partial(call.gateway.service.bus.ask, patience=0), question)
    return made.model_copy(update={"warnings": warnings + made.warnings})


async def for_new_cluster(
    call: Call, task: Task, warnings: list[str], demand: Demand | None = None
) -> LaunchPlan:
    """A user's own, a pool's worker, or a service's replica."""
    demand = demand or submissions.demand_of(task, None)
    made = await for_launch(call, [TaskDemand(**dict(demand), name=task.name)], warnings)
    return LaunchPlan(**dict(made), added_nodes=task.num_nodes)


async def planned(ask: Ask, question: MakePlan) -> Plan:
    """From what was last heard of the team's hosts. If nothing fits, they are asked anew."""
    question, warnings = await pinned(ask, question)
    question = await _with_buckets_located(ask, question)
    concerns = list({each for task in question.tasks for each in task.concerns()})
    for afresh in False, True:
        check = CheckProviders(**question.ownership(), concerns=concerns, afresh=afresh)
        providers: list[ProviderStatus] = (await ask(check)).items
        made: Plan = await ask(question.model_copy(update={"providers": providers}))
        if all(task.choice for task in made.tasks) or not any(each.parts for each in providers):
            break
    return made.model_copy(update={"warnings": made.warnings + warnings})


async def _with_buckets_located(ask: Ask, question: MakePlan) -> MakePlan:
    if not (uses := list(dict.fromkeys(use for task in question.tasks for use in task.buckets))):
        return question
    found = (await ask(LocateBuckets(**question.ownership(), uses=uses[:_MOST_LOCATED]))).items
    known, unknown = dict(zip(uses, found, strict=False)), Whereabouts()
    tasks = [t.with_buckets_at([known.get(u, unknown) for u in t.buckets]) for t in question.tasks]
    return question.model_copy(update={"tasks": tasks})
