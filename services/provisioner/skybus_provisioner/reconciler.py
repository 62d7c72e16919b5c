"""Brings a cluster's machines to the state that is wanted: look, decide, act, record."""

from datetime import timedelta

from skybus_provisioner import assignments, autostop, lifecycle, machines, store
from skybus_provisioner.editing import Edit, editing
from skybus_provisioner.lifecycle import Step
from skybus_provisioner.machines import Turn
from skybus_provisioner.providers.protocol import NoCapacity, Provider, Rejected
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import ClusterRecord, NodeState
from skybus_shared.contracts.base import Problem, ProblemCode, Refusal, now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.placement import Machine, PlaceCluster
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.service import Service

_UNDER_WAY_SECONDS = 2
_UNHEALTHY_SECONDS = 30
_PLAN_AGAIN_SECONDS = 30
_CATCH_UP_SECONDS = 10


class ClusterReconciler:
    def __init__(self, service: Service, providers: Providers) -> None:
        self._service = service
        self._providers = providers

    async def __call__(self, lease: Lease) -> float | None:
        with self._service.tracing.span("reconcile cluster", lease.traceparent):
            async with self._service.connection() as db:
                before, nodes = await store.load(db, lease.key)
            if before.machine is None:
                return await self._ask_for_plan(lease, before)
            turns = [Turn(node) for node in nodes if lifecycle.needs_lookup(before, node)]
            if autostop.may_fire(before, nodes):
                await self._service.catch_up(within=_CATCH_UP_SECONDS)
            if turns and not await self._advance(lease, before, before.machine, turns):
                return 0
            if before.autostop and before.wanted is Status.UP:
                await autostop.resync_jobs(self._service, lease, before)
            async with lease.transaction() as tx, editing(tx, before.id) as edit:
                await _record(edit, before, turns)
                has_jobs = bool(edit.cluster.autostop and await store.open_jobs(tx.db, before.id))
                delay = autostop.apply(edit, has_jobs=has_jobs)
        cluster = edit.cluster
        if cluster.trouble:
            raise Retry(cluster.trouble)
        if cluster.status is cluster.wanted:
            return delay
        unhealthy = cluster.wanted is Status.UP and cluster.was_up and not cluster.waiters
        soon = _UNHEALTHY_SECONDS if unhealthy else _UNDER_WAY_SECONDS
        return soon if delay is None else min(delay, soon)

    async def _ask_for_plan(self, lease: Lease, cluster: ClusterRecord) -> float | None:
        if cluster.wanted is not Status.UP:
            return None
        try:
            question = PlaceCluster(
                **cluster.ownership(),
                **dict(cluster.demand),
                cluster_id=cluster.id,
                providers=await self._providers.check(),
            )
            async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                if edit.cluster.deadline is None:
                    edit.cluster.deadline = now() + lifecycle.PLAN_WAIT
                elif now() > edit.cluster.deadline:
                    raise Refusal("unavailable", "The optimizer has not answered.")
                tx.send(question)
        except Refusal as refusal:
            async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                if edit.cluster.machine is None:
                    edit.give_up(refusal.problem)
        return _PLAN_AGAIN_SECONDS

    async def _advance(
        self, lease: Lease, cluster: ClusterRecord, machine: Machine, turns: list[Turn]
    ) -> bool:
        """False if nothing was done, because something else is wanted by now."""
        provider = self._providers.get(machine.cloud)
        await machines.look(provider, turns)
        async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
            if edit.cluster.wanted is not cluster.wanted:
                return False
            undelivered = await assignments.nodes_with_open(tx.db, cluster.id)
            stopped = any(lifecycle.stopped_itself(cluster, t.node, t.seen) for t in turns)
            # With work outstanding it is started again instead, to collect that work.
            if stopped and not (
                undelivered or edit.cluster.waiters or await store.open_jobs(tx.db, cluster.id)
            ):
                autostop.shut_down(edit, "a machine had stopped by itself")
                return False
            if edit.cluster.deadline is None and cluster.wanted is not Status.UP:
                grace = timedelta(seconds=self._providers.config.last_good().cancel_grace_seconds)
                edit.cluster.deadline = now() + grace + lifecycle.DRAIN_WAIT
            for turn in turns:
                if turn.error is None:
                    turn.node, holds_work = edit.nodes[turn.node.index], turn.node.id in undelivered
                    turn.step = lifecycle.decide(
                        edit.cluster, turn.node, turn.seen, undelivered=holds_work, now=now()
                    )
                    _save_intent(edit, provider, turn)
            installation = await store.installation_id(tx.db)
        await machines.act(provider, cluster, machine, installation, turns)
        return True


def _save_intent(edit: Edit, provider: Provider, turn: Turn) -> None:
    """Committed before the provider is called, so that a crash in the call forgets nothing."""
    if turn.step in (Step.LAUNCH, Step.START):
        turn.node.settles_at = now() + machines.longest_unseen(provider)
        if not edit.cluster.trouble:  # Retries get no more time.
            edit.cluster.deadline = now() + timedelta(seconds=provider.boot_seconds)
    elif turn.step in (Step.STOP, Step.TERMINATE) and turn.node.state is NodeState.RUNNING:
        edit.set_state(turn.node, NodeState.HALTING)


async def _record(edit: Edit, before: ClusterRecord, turns: list[Turn]) -> None:
    cluster = edit.cluster
    for turn in turns:
        node = edit.nodes[turn.node.index]
        if turn.settles_at:
            node.settles_at = turn.settles_at
        if turn.error or (turn.step is Step.WAIT and turn.seen is None):
            continue
        node.instance = turn.seen or node.instance
        if turn.step not in (Step.LAUNCH, Step.START):
            node.settles_at = None
        state = lifecycle.observed_state(before, node, turn.seen, turn.step)
        if state is not node.state or turn.step is Step.START:
            edit.set_state(node, state)
            if state is NodeState.GONE or (state is NodeState.STOPPED and turn.step is Step.STOP):
                await edit.abandon_work(node)
    failed = next((turn for turn in turns if turn.error), None)
    trouble = None
    if failed:
        trouble = f"node {failed.node.index}: {str(failed.error) or repr(failed.error)}"
        if trouble != cluster.trouble:
            edit.note(f"The provider failed on {trouble}")
    cluster.trouble = trouble
    error = failed.error if failed else None
    cause = lifecycle.why_hopeless(
        cluster, edit.nodes, rejected=isinstance(error, Rejected), now=now()
    )
    if cause and before.wanted is Status.UP:
        code: ProblemCode = "no-capacity" if isinstance(error, NoCapacity) else "provider-failed"
        detail = f"Could not start {cluster.name}: {cause}."
        hint = f"`skybus logs {cluster.name} --provision` shows each step."
        edit.give_up(Problem(code=code, detail=detail, hint=hint))
