"""What the provisioner records for each command and event. The reconciler does the slow part."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from skybus_provisioner import store
from skybus_provisioner.editing import Edit, editing
from skybus_provisioner.providers.protocol import SupportsStop
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import ClusterRecord, Demand, NodeRecord
from skybus_shared import fit
from skybus_shared.contracts.base import Problem, Refusal, new_id, now
from skybus_shared.contracts.clusters import (
    AutostopRule,
    ExpectJob,
    LaunchCluster,
    SetAutostop,
    StartCluster,
    StopCluster,
    TerminateCluster,
    WithdrawLaunch,
)
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.jobs import JobEvent
from skybus_shared.contracts.placement import Machine, UsePlan
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.runtime.transaction import Transaction

# A cluster that stops the moment it is idle would otherwise be gone again before it could be used.
_TIME_TO_SUBMIT = timedelta(minutes=1)
_LOCK_NAME = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))")


async def launch_cluster(tx: Transaction, command: LaunchCluster) -> None:
    # There may be no row to lock yet, and two replicas must not both create one.
    await tx.db.execute(_LOCK_NAME, {"name": f"cluster {command.workspace} {command.name}"})
    found = await store.latest_named(tx.db, command.workspace, command.name)
    if found and found.wanted is not Status.TERMINATED:
        cluster_id = found.id
        async with editing(tx, cluster_id) as edit:
            _reuse(edit, command)
    else:
        edit = Edit(tx, _new_cluster(command), [])
        cluster_id = edit.cluster.id
        edit.note(f"Finding a place for {command.name}")
        edit.answer_at(Status.UP, command)
        edit.wake()
        await edit.save()
    if command.job_uid:
        await store.know_job(tx.db, cluster_id, command.job_uid, ended=False)


def _new_cluster(command: LaunchCluster) -> ClusterRecord:
    return ClusterRecord(
        **command.ownership(),
        id=new_id(),
        name=command.name,
        created_at=now(),
        demand=Demand(
            resources=command.resources, ordered=command.ordered, num_nodes=command.num_nodes
        ),
        autostop=command.autostop or None,
        idle_since=now(),
    )


def _reuse(edit: Edit, command: LaunchCluster) -> None:
    cluster, warnings = edit.cluster, []
    if cluster.machine and cluster.published:
        wanted = fit.choose_for(cluster.published, command.resources, command.num_nodes)
        warnings = fit.unheeded(wanted, cluster.machine)
    if command.autostop is not None:
        _set_autostop(edit, command.autostop or None)
    edit.note(f"Reusing {cluster.name}")
    edit.want(Status.UP)
    edit.answer_at(Status.UP, command, warnings)


async def use_plan(tx: Transaction, plan: UsePlan) -> None:
    async with editing(tx, plan.cluster_id) as edit:
        cluster = edit.cluster
        if cluster.machine or cluster.wanted is not Status.UP:
            return
        if plan.problem:
            edit.give_up(plan.problem)
            return
        machine = plan.candidates[0]
        cluster.machine, cluster.deadline = machine, None
        count = cluster.demand.num_nodes
        edit.nodes += [NodeRecord(new_id(), cluster.id, index) for index in range(count)]
        edit.note(f"Launching {count} node{'s' * (count > 1)} on {_describe(machine)}")
        chosen = next(r for r in cluster.demand.resources if not fit.mismatch(r, machine))
        for waiter in cluster.waiters:
            edit.warn(waiter, fit.unheeded(chosen, machine))
        edit.wake()


def _describe(machine: Machine) -> str:
    place = "/".join(filter(None, (machine.cloud, machine.region, machine.zone)))
    kind = filter(None, (machine.instance_type, fit.spell_accelerators(machine.accelerators)))
    return ", ".join((place, *kind))


async def start_cluster(tx: Transaction, command: StartCluster) -> None:
    found = await store.existing(tx.db, command.workspace, command.name)
    async with editing(tx, found.id) as edit:
        if command.autostop:
            _set_autostop(edit, command.autostop)
        if (rule := edit.cluster.autostop) and edit.cluster.wanted is Status.STOPPED:
            edit.cluster.idle_since = now() + _TIME_TO_SUBMIT - timedelta(minutes=rule.idle_minutes)
        edit.want(Status.UP)
        edit.answer_at(Status.UP, command)


async def stop_cluster(providers: Providers, tx: Transaction, command: StopCluster) -> None:
    found = await store.existing(tx.db, command.workspace, command.name)
    if found.machine and not isinstance(providers.get(found.machine.cloud), SupportsStop):
        detail = f"Clusters on {found.machine.cloud} cannot be stopped."
        raise Refusal("unsupported", detail, f"Use `skybus down {found.name}`.")
    async with editing(tx, found.id) as edit:
        edit.want(Status.STOPPED)
        edit.answer_at(Status.STOPPED, command)


async def terminate_cluster(tx: Transaction, command: TerminateCluster) -> None:
    found = await store.existing(tx.db, command.workspace, command.name)
    async with editing(tx, found.id) as edit:
        edit.want(Status.TERMINATED)
        edit.answer_at(Status.TERMINATED, command)


async def set_autostop(tx: Transaction, command: SetAutostop) -> None:
    found = await store.existing(tx.db, command.workspace, command.name)
    async with editing(tx, found.id) as edit:
        _set_autostop(edit, command.autostop)
    if command.request_id:
        cluster = edit.cluster.published
        tx.send(AnswerRequest.to(command, command.request_id, done=True, cluster=cluster))


def _set_autostop(edit: Edit, rule: AutostopRule | None) -> None:
    edit.cluster.autostop, edit.cluster.idle_since = rule, now()
    edit.tell_agents()
    edit.wake()


async def withdraw_launch(tx: Transaction, command: WithdrawLaunch) -> None:
    await tx.ignore(command.command_id)
    found = await store.latest_named(tx.db, command.workspace, command.name)
    if found is None:
        return
    async with editing(tx, found.id) as edit:
        waiters = edit.cluster.waiters
        edit.cluster.waiters = [w for w in waiters if w.request_id != command.withdrawn_request]
        was_alone = len(waiters) == 1 and not edit.cluster.waiters
        if was_alone and edit.cluster.status is Status.INIT:
            edit.give_up(Problem(code="conflict", detail="its launch was cancelled"))


async def expect_job(tx: Transaction, command: ExpectJob) -> None:
    if found := await store.latest_named(tx.db, command.workspace, command.name):
        if command.withdrawn:
            await _job_ended(tx, found.id, command.job_uid, now())
        else:
            await store.know_job(tx.db, found.id, command.job_uid, ended=False)


async def note_job(tx: Transaction, event: JobEvent) -> None:
    job = event.data
    if job.status.is_final:
        await _job_ended(tx, job.cluster_id, job.uid, job.ended_at)
    elif job.version == 1:
        await store.know_job(tx.db, job.cluster_id, job.uid, ended=False)


async def _job_ended(tx: Transaction, cluster_id: str, uid: str, when: datetime | None) -> None:
    async with editing(tx, cluster_id) as edit:
        if await store.know_job(tx.db, cluster_id, uid, ended=True):
            edit.mark_active(when)
