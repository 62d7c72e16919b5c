"""Brings a cluster's machines to the state that is wanted: look, decide, act, record."""

from datetime import timedelta

from skybus_provisioner import (
    assignments,
    autostop,
    failover,
    groundwork,
    lifecycle,
    machines,
    managed,
    metering,
    observations,
    ports,
    repricing,
    restored,
    store,
)
from skybus_provisioner.buckets import claiming
from skybus_provisioner.budgets import gate
from skybus_provisioner.editing import Edit, editing
from skybus_provisioner.lifecycle import Step
from skybus_provisioner.machines import Turn
from skybus_provisioner.metering import Endings
from skybus_provisioner.providers.protocol import Provider, Rejected, Throttled, Unfinished
from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import CLUSTER, ClusterRecord, NodeRecord, NodeState
from skybus_provisioner.volumes import mounting
from skybus_shared.contracts.base import Owned, Refusal, now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.placement import PlaceCluster
from skybus_shared.link import images
from skybus_shared.link.images import Login
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.leases import Lease, Retry
from skybus_shared.runtime.sealing import fetch_secrets
from skybus_shared.runtime.service import Service

_PLAN_AGAIN_SECONDS = 30
_CATCH_UP_SECONDS = 10
_LONGEST_THROTTLE_SECONDS = 300
_SWITCH_ON = Step.LAUNCH, Step.START


class ClusterReconciler:
    def __init__(self, service: Service, providers: Providers) -> None:
        self._service = service
        self._providers = providers
        self._installation: str | None = None

    async def __call__(self, lease: Lease) -> float | None:
        with self._service.tracing.span("reconcile cluster", lease.traceparent):
            async with self._service.connection() as db:
                before, nodes = await store.load(db, lease.key)
            if before.wanted is Status.TERMINATED and groundwork.unused(before, nodes):
                return await groundwork.clear(self._service, self._providers, lease)
            if before.machine is None:
                return await self._ask_for_plan(lease, before)
            turns = [Turn(node) for node in nodes if lifecycle.needs_a_turn(before, node, now())]
            if autostop.may_fire(before, nodes):
                await self._service.catch_up(within=_CATCH_UP_SECONDS)
            if turns and not await self._advance(lease, before, nodes, turns):
                return 0
            endings = await self._ask_for_endings(before, turns)
            if before.autostop and before.wanted is Status.UP:
                await autostop.resync_jobs(self._service, lease, before)
            async with lease.transaction() as tx, editing(tx, before.id) as edit:
                config = self._providers.config.last_good()
                await _record(edit, turns, endings, config)
                ends_in = managed.end_if_silent(edit, turns, config.jobs.silence_seconds)
                has_jobs = bool(edit.cluster.autostop and await store.open_jobs(tx.db, before.id))
                idle_in = autostop.apply(edit, has_jobs=has_jobs)
            if edit.cluster.status is Status.TERMINATED and turns and _frees_room(before):
                async with self._service.transaction() as tx:
                    await managed.call_waiting(tx)
            are_open = await ports.open_missing(self._service, self._providers, lease, edit)
            clear_in = None
            if groundwork.unused(edit.cluster, edit.nodes):
                clear_in = await groundwork.clear(self._service, self._providers, lease)
        asked = (turn.error.retry_after for turn in turns if isinstance(turn.error, Throttled))
        if pause := max(asked, default=0):
            return min(pause, _LONGEST_THROTTLE_SECONDS)
        if edit.cluster.trouble:
            if any(turn.was_accepted and not turn.node.deletes for turn in turns):
                lease.failures = 0  # It is getting somewhere, so the pauses start short again.
            raise Retry(edit.cluster.trouble)
        ports_in = None if are_open else ports.RETRY_SECONDS
        look_in = lifecycle.next_look(edit.cluster, edit.nodes, now())
        delays = idle_in, ends_in, ports_in, clear_in, look_in
        return min((delay for delay in delays if delay is not None), default=None)

    async def _ask_for_plan(self, lease: Lease, cluster: ClusterRecord) -> float | None:
        if cluster.wanted is not Status.UP:
            return None
        if (retry_at := cluster.effort.retry_at) and retry_at > now():
            return (retry_at - now()).total_seconds()
        # A mistake in config.yaml stops a new launch, but not one that is under way.
        is_new = not (cluster.effort.question or cluster.managed_by)
        if not (
            is_new or self._providers.config.is_known()
        ):  # Nor, then, is its workspace's account.
            raise Retry("config.yaml cannot be read")
        try:
            demand = cluster.demand
            if demand.volumes or cluster.uses_volumes:
                async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                    cluster = edit.cluster
                    if cluster.machine or cluster.wanted is not Status.UP:
                        return 0
                    pinned = await mounting.claim(edit)
                if pinned is None:
                    return _PLAN_AGAIN_SECONDS
                demand = pinned
            providers = await self._providers.check(
                cluster.tenant,
                demand.concerns(),
                strict=is_new,
                afresh=cluster.effort.looks_again,
            )
            async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                has_changed = edit.cluster.effort != cluster.effort
                if edit.cluster.machine or has_changed or edit.cluster.demand != cluster.demand:
                    return 0
                edit.change_effort(retry_at=None, why_waiting=None)
                if (located := await claiming.whereabouts(edit)) is None:
                    return _PLAN_AGAIN_SECONDS
                if edit.cluster.deadline is None:
                    edit.cluster.deadline = now() + lifecycle.PLAN_WAIT
                elif now() > edit.cluster.deadline and not cluster.effort.retry_until_up:
                    raise Refusal("unavailable", "The optimizer has not answered.")
                question = PlaceCluster(
                    **cluster.ownership(),
                    **cluster.effort.model_dump(include={"question", "free_only", "tried"}),
                    cluster_id=cluster.id,
                    demand=demand.with_buckets_at(located),
                    providers=providers,
                )
                tx.send(question)
        except Refusal as refusal:
            problem, is_shared = refusal.problem, self._service.settings.is_shared
            async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
                if edit.cluster.machine is None:
                    edit.give_up(problem.for_anyone() if is_shared else problem)
        return _PLAN_AGAIN_SECONDS

    async def _advance(
        self, lease: Lease, cluster: ClusterRecord, nodes: list[NodeRecord], turns: list[Turn]
    ) -> bool:
        """False if nothing was done, because something else is wanted by now."""
        assert cluster.machine is not None
        provider = await self._provider_of(cluster)
        looked_at = now()  # A machine not found by then may have been found a moment later.
        await machines.look(provider, cluster.machine, turns)
        installation = await self._installation_id()
        unmade = [turn for turn in turns if lifecycle.is_due_to_launch(cluster, turn.node)]
        login = await self._login(cluster) if unmade else None
        await machines.choose_sites(provider, cluster, nodes, installation, unmade)
        repriced = await repricing.if_due(self._service.bus, self._providers, cluster)
        async with lease.transaction() as tx, editing(tx, cluster.id) as edit:
            if edit.cluster.wanted is not cluster.wanted or restored.follow_machines(edit, turns):
                return False
            edit.cluster.machine = repriced or edit.cluster.machine
            undelivered = await assignments.nodes_with_open(tx.db, cluster.id)
            stopped = any(lifecycle.stopped_itself(cluster, t.node, t.seen) for t in turns)
            # With work outstanding it is started again instead, to collect that work.
            if stopped and not (
                undelivered or edit.cluster.waiters or await store.open_jobs(tx.db, cluster.id)
            ):
                autostop.shut_down(edit, "a machine had stopped by itself")
                return False
            edit.cluster.stops += stopped and cluster.managed_by is not None
            if edit.cluster.deadline is None and cluster.wanted is not Status.UP:
                grace = timedelta(seconds=self._providers.config.last_good().cancel_grace_seconds)
                edit.cluster.deadline = now() + grace + lifecycle.DRAIN_WAIT
            by_id = {node.id: node for node in edit.nodes}
            for turn in (turn for turn in turns if turn.error is None):
                node = turn.node = by_id[turn.node.id]
                if turn.seen:
                    await observations.meter(edit, node, turn.seen)
                turn.wanted = lifecycle.wanted_of(edit.cluster, node)
                turn.step = lifecycle.decide(
                    edit.cluster, node, turn.seen, undelivered=node.id in undelivered, now=looked_at
                )
            starting = [t for t in turns if t.step in _SWITCH_ON and t.wanted is Status.UP]
            if starting and (why := self._providers.why_barred(cluster.workspace, cluster.machine)):
                for turn in starting:
                    turn.step, turn.error = Step.WAIT, Rejected(why, scope="zone")
            elif starting and not await gate.admit(edit):
                if edit.cluster.ticket is None:
                    return False
                for turn in starting:
                    turn.step = Step.WAIT
            elif starting and mounting.are_due(edit.cluster):
                if (obstacle := await mounting.gather(edit, provider)) is None:
                    return False  # Their sites are chosen anew, to be where the volumes are.
                for turn in starting:
                    turn.step, turn.error = Step.WAIT, obstacle
            for turn in (turn for turn in turns if turn.error is None):
                _save_intent(edit, provider, turn)
        await machines.act(provider, cluster, installation, turns, login)
        return True

    async def _ask_for_endings(self, cluster: ClusterRecord, turns: list[Turn]) -> Endings:
        if not (turns and cluster.machine):  # Its provider may no longer be installed.
            return {}
        return await metering.ask_for_endings(
            await self._provider_of(cluster), cluster.machine, turns
        )

    async def _installation_id(self) -> str:
        if self._installation is None:
            async with self._service.connection() as db:
                self._installation = await store.installation_id(db)
        return self._installation

    async def _provider_of(self, cluster: ClusterRecord) -> Provider:
        assert cluster.machine is not None
        return await self._providers.holding(cluster.machine.cloud, cluster.tenant, cluster.account)

    async def _login(self, cluster: ClusterRecord) -> Login | None:
        if cluster.registry is None:
            return None
        asker, secrets_id = Owned(**cluster.ownership()), cluster.registry.secrets_id
        try:
            secrets = await fetch_secrets(self._service.bus, asker, secrets_id)
        except Refusal as refusal:
            if refusal.problem.code == "unavailable":
                raise Retry(refusal.problem.detail) from None
            return None  # Its job has ended. If the image needs them, the pull says so.
        return images.login_in(cluster.registry.envs | secrets)


async def wake_on_news(service: Service, providers: Providers) -> None:
    keys = await providers.changed_keys()
    async with service.transaction() as tx:
        for cluster_id in await store.clusters_of(tx.db, keys):
            tx.wake(CLUSTER, cluster_id)


def _frees_room(cluster: ClusterRecord) -> bool:
    return cluster.was_up and cluster.machine is not None and not cluster.machine.rented


def _save_intent(edit: Edit, provider: Provider, turn: Turn) -> None:
    """Committed before the provider is called, so that a crash in the call forgets nothing."""
    node = turn.node
    if node.state is NodeState.QUEUED and turn.wanted is Status.UP:
        edit.cluster.deadline = now() + timedelta(seconds=provider.boot_seconds)
    if turn.step in _SWITCH_ON:
        node.site = turn.site or node.site
        groundwork.remember(edit, provider, node)
        node.called_at, node.settles_at = now(), now() + machines.longest_unseen(provider)
        if not edit.cluster.trouble:  # Retries get no more time.
            edit.cluster.deadline = now() + timedelta(seconds=provider.boot_seconds)
    elif turn.step is Step.REPLACE:
        failover.replace_key(edit, node)
    elif turn.step in (Step.STOP, Step.TERMINATE) and turn.seen:
        was_on = node.state is NodeState.RUNNING or turn.seen.running
        if (was_on or turn.step is Step.TERMINATE) and node.state is not NodeState.HALTING:
            edit.set_state(node, NodeState.HALTING)


async def _record(edit: Edit, turns: list[Turn], endings: Endings, config: Config) -> None:
    cluster, by_id = edit.cluster, {node.id: node for node in edit.nodes}
    for turn in turns:
        node = by_id[turn.node.id]
        await observations.record(edit, node, turn, endings.get(node.id))
        has_failed = lifecycle.is_failure(cluster, turn.error, now(), node)
        if cluster.effort.purge and (has_failed or lifecycle.lingers(node)):
            await observations.forget(edit, node)
            turn.error = None
    trial = lifecycle.on_trial(cluster, edit.nodes)
    on_trial = {node.id for node in trial}
    refused = [t.error for t in turns if isinstance(t.error, Rejected) and t.node.id in on_trial]
    edit.wait_for(next((str(t.error) for t in turns if isinstance(t.error, Unfinished)), None))
    failed = next((t for t in turns if lifecycle.is_failure(cluster, t.error, now(), t.node)), None)
    trouble = None
    if failed:
        trouble = f"node {failed.node.index}: {str(failed.error) or repr(failed.error)}"
    elif stuck := next((node for node in edit.nodes if lifecycle.lingers(node)), None):
        trouble = f"node {stuck.index}: its delete was accepted, but it is still there"
    if trouble and trouble != cluster.trouble and not refused:
        edit.note(f"Trouble with {trouble}")
    cluster.trouble = trouble
    if trouble and trial and cluster.deadline is None:  # It has not got as far as a launch.
        cluster.deadline = now() + lifecycle.PLAN_WAIT
    if setback := lifecycle.setback_of(cluster, trial, refused, now()):
        obtained = len(trial) - len(refused) if refused else 0
        failover.fail_try(edit, trial, setback, obtained, config)
    failover.carry_on(edit, config)
