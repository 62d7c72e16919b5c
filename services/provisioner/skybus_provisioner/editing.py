"""Changes a cluster. Whatever the change, its status, event and answers follow from here."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, Literal

import sqlalchemy as sa

from skybus_provisioner import (
    assignments,
    history,
    holding,
    hooks,
    lifecycle,
    metrics,
    store,
    tables,
)
from skybus_provisioner.budgets.store import drop_ceilings, wake_binding
from skybus_provisioner.records import (
    BUCKET_HOLDER,
    CLUSTER,
    LINK,
    ClusterRecord,
    Effort,
    NodeRecord,
    NodeState,
    Role,
    Waiter,
)
from skybus_provisioner.volumes import releasing
from skybus_shared.contracts.base import Command, Problem, new_id, now
from skybus_shared.contracts.clusters import CLUSTER_SIGNAL, Cluster, ClusterEvent, Node, Note
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.inventory import Try
from skybus_shared.contracts.requests import AnswerRequest
from skybus_shared.runtime import telemetry
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.transaction import Transaction

_ADD = {
    table: Prepared(sa.insert(table).inline())
    for table in (tables.clusters, tables.nodes, tables.notes)
}
_CHANGE = {
    table: Prepared(sa.update(table).where(table.c.id == sa.bindparam("row")))
    for table in (tables.clusters, tables.nodes)
}


class Edit:
    def __init__(self, tx: Transaction, cluster: ClusterRecord, nodes: list[NodeRecord]) -> None:
        self.cluster = cluster
        self.nodes = nodes
        self.tx = tx
        self.moves_budgets = False
        self._saved: dict[str, dict[str, Any]] = {}
        self._notes: list[tuple[int | None, Note]] = []
        self._warnings: dict[str, list[str]] = {}  # For the requests that joined in this edit.
        self._history: list[Callable[[], Awaitable[None]]] = []

    @property
    def members(self) -> list[NodeRecord]:
        return sorted(lifecycle.with_role(self.nodes, Role.MEMBER), key=lambda node: node.index)

    def running_node(self, node_id: str) -> NodeRecord | None:
        running = (node for node in self.nodes if node.state is NodeState.RUNNING)
        return next((node for node in running if node.id == node_id), None)

    def add_node(self, index: int, role: Role) -> NodeRecord:
        self.nodes.append(NodeRecord(new_id(), self.cluster.id, index, role=role))
        self.wake()
        return self.nodes[-1]

    def retire(self, nodes: list[NodeRecord]) -> None:
        for node in nodes:
            node.role = Role.RETIRED
            self.wake()

    def change_effort(self, **changes: object) -> None:
        self.cluster.effort = self.cluster.effort.model_copy(update=changes)

    def want_size(self, num_nodes: int) -> None:
        self.cluster.demand = self.cluster.demand.model_copy(update={"num_nodes": num_nodes})

    def wait_for(self, what: str | None) -> None:
        if what and what != self.cluster.effort.awaiting:
            self.note(what[:1].upper() + what[1:])
        since = (self.cluster.effort.awaiting_since or now()) if what else None
        self.change_effort(awaiting=what, awaiting_since=since)

    def begin_try(self, purpose: Literal["launch", "start", "resize"], num_nodes: int) -> None:
        cluster = self.cluster
        assert cluster.machine is not None
        begun = Try(purpose=purpose, machine=cluster.machine, num_nodes=num_nodes, started_at=now())
        self._history.append(partial(history.begin_try, self.tx, cluster.id, begun))
        self.change_effort(is_trying=True)
        cluster.deadline = None

    def end_try(self, outcome: str, reason: str | None = None) -> None:
        if self.cluster.effort.is_trying:
            self._history.append(
                partial(history.end_try, self.tx, self.cluster.id, outcome, reason)
            )
            self.change_effort(is_trying=False)

    def call_off(self, why: str | None) -> None:
        """Ends the search for machines. A cluster that has been up keeps the size that it has."""
        self.end_try("cancelled", why)
        self.retire(lifecycle.with_role(self.nodes, Role.JOINING))
        effort = self.cluster.effort
        self.cluster.effort = Effort(free_only=effort.free_only, question=effort.question + 1)
        if self.cluster.was_up:
            self.want_size(len(self.members))

    def remember(self) -> None:
        self._saved = {vars(row)["id"]: dict(vars(row)) for row in (self.cluster, *self.nodes)}

    def note(self, text: str, node: NodeRecord | None = None) -> None:
        text = f"Node {node.index}: {text}" if node else text
        self._notes.append((node.index if node else None, Note(time=now(), text=text)))

    def want(self, status: Status, why: str | None = None, *, autostop: bool = False) -> None:
        cluster = self.cluster
        if cluster.wanted in (status, Status.TERMINATED):
            return
        cluster.wanted, cluster.why_wanted, cluster.autostopped = status, why, autostop
        cluster.deadline = cluster.trouble = None
        cluster.stops += status is Status.STOPPED
        doing = {Status.UP: "Starting", Status.STOPPED: "Stopping"}.get(status, "Terminating")
        self.note(f"{doing} {cluster.name}" + (f": {why}" if why else ""))
        if status is not Status.UP:
            self.call_off(why)
        elif self.members:
            self.begin_try("start", len(self.members))
            self.moves_budgets = True  # If its machines are not off yet, it passes no gate.
        self.tell_agents()
        self.wake()

    def give_up(self, problem: Problem) -> None:
        """Goes back to where the cluster was before this launch or start."""
        back = Status.STOPPED if self.cluster.was_up else Status.TERMINATED
        self.cluster.waiters = [
            waiter.model_copy(update={"problem": problem, "status": back})
            for waiter in self.cluster.waiters
        ]
        if back is Status.TERMINATED:
            self.cluster.problem = problem
        self.want(back, problem.detail.rstrip("."))

    def answer_at(
        self,
        status: Status,
        command: Command,
        warnings: list[str] | None = None,
        *,
        resizes: bool = False,
    ) -> None:
        if command.request_id:
            waiter = Waiter(
                **command.ownership(),
                request_id=command.request_id,
                status=status,
                since=now(),
                traceparent=telemetry.traceparent(),
                resizes=resizes,
            )
            self.cluster.waiters = [*self.cluster.waiters, waiter]
            self.warn(waiter, warnings or [])
            if self.cluster.status is Status.UNREACHABLE:
                self.wake()

    def warn(self, waiter: Waiter, warnings: list[str]) -> None:
        self._warnings.setdefault(waiter.request_id, []).extend(warnings)

    def warn_all(self, *warnings: str) -> None:
        for waiter in self.cluster.waiters:
            self.warn(waiter, list(warnings))

    def time(self, phase: str, since: datetime) -> None:
        assert self.cluster.machine is not None
        times = metrics.PHASES.labels(self.cluster.machine.cloud, phase)
        self.tx.after_commit.append(partial(times.observe, (now() - since).total_seconds()))

    def mark_active(self, until: datetime | None = None) -> None:
        """Idleness counts from the end of the last work."""
        if self.cluster.autostop and self.cluster.autostop.wait_for != "none":
            self.cluster.idle_since = max(self.cluster.idle_since, min(until or now(), now()))
            self.wake()

    def set_state(self, node: NodeRecord, state: NodeState) -> None:
        if state is NodeState.RUNNING and node.called_at and self.cluster.effort.is_trying:
            self.time("provision", node.called_at)
        node.state, node.linked, node.link_error, node.tunnels = state, False, None, 0
        node.state_since = now()
        self.tx.wake(LINK, node.id)
        if state not in (NodeState.HALTING, NodeState.QUEUED) and node.instance:
            has_news = state is NodeState.RUNNING and node.instance.remark
            self.note(_fate(node) + (f" {node.instance.remark}" if has_news else ""), node)

    async def abandon_work(self, node: NodeRecord) -> None:
        reason = f"node {node.index} was {_fate(node)} before it reported an outcome"
        await assignments.abandon(self.tx, node, lifecycle.loss_of(node) if node.fault else reason)

    def tell_agents(self) -> None:
        self.cluster.desired_version += 1
        for node in self.nodes:
            if node.state is NodeState.RUNNING:
                self.tx.wake(LINK, node.id)

    def wake(self) -> None:
        self.tx.wake(CLUSTER, self.cluster.id)

    async def save(self) -> Cluster:
        cluster = self.cluster
        self._admit_joiners()
        await self._run_hooks()
        admitted = cluster.held_nodes
        if holding.settle(cluster, self.nodes) or self.moves_budgets:
            if cluster.held_nodes > admitted:  # They were switched on behind our back.
                await drop_ceilings(self.tx.db, cluster.ownership())
            await wake_binding(self.tx, cluster.ownership())
        for note in await releasing.settle(self.tx, cluster, self.nodes):
            self.note(note)
        status, reason = lifecycle.summarise(cluster, self.nodes)
        if status is Status.UP and cluster.status is Status.INIT:
            if not lifecycle.with_role(self.nodes, Role.JOINING):
                self._succeed()
            if cluster.uses_volumes:
                await releasing.keep_lasting(self.tx, cluster)
            cluster.was_up, cluster.idle_since = True, max(cluster.idle_since, now())
            self.note(f"{cluster.name} is up")
        elif status is not cluster.status and status in (Status.STOPPED, Status.TERMINATED):
            self.note(f"{cluster.name} is {status.lower()}")
        may_hold_buckets = cluster.demand.buckets or not cluster.managed_by
        if status is not cluster.status and status is Status.TERMINATED and may_hold_buckets:
            self.tx.wake(BUCKET_HOLDER, cluster.holder.key)
        if status is not cluster.status and cluster.autostop:
            self.wake()
        if status is not cluster.status:
            cluster.status, cluster.status_since = status, now()
        published = self._publish(reason)
        self._answer_waiters(published)
        await self._write(tables.clusters, cluster)
        for node in self.nodes:
            await self._write(tables.nodes, node)
        for write in self._history:
            await write()
        if self._notes:
            rows = [
                {"cluster_id": cluster.id, "node_index": index, **note.model_dump()}
                for index, note in self._notes
            ]
            await _ADD[tables.notes].run(self.tx.db, *rows)
            self.tx.signal(CLUSTER_SIGNAL, cluster.workspace)
        return published

    async def _run_hooks(self) -> None:
        cluster, saved = self.cluster, self._saved
        if not cluster.was_up:
            return
        linked = [node for node in self.members if node.linked]
        warned = [node for node in linked if node.reclaim_at and not saved[node.id]["reclaim_at"]]
        await hooks.run(self.tx, cluster, warned, "preemption")
        if cluster.wanted not in (Status.UP, saved[cluster.id]["wanted"]):
            event = "stop" if cluster.wanted is Status.STOPPED else "down"
            await hooks.run(self.tx, cluster, linked, event)

    def _admit_joiners(self) -> None:
        joining = lifecycle.with_role(self.nodes, Role.JOINING)
        if joining and all(node.linked for node in joining):
            for node in joining:
                node.role = Role.MEMBER
            self.note(f"{self.cluster.name} has {len(self.members)} nodes")
            self._succeed()

    def _succeed(self) -> None:
        if self.cluster.effort.is_trying:
            self.time("link", max(node.state_since for node in self.members))
        self.end_try("up")
        self.change_effort(tried=[], rounds=0)
        if len(self.members) < self.cluster.demand.num_nodes:
            self.wake()
        else:
            self.change_effort(retry_until_up=False)

    def _publish(self, reason: str | None) -> Cluster:
        cluster, before = self.cluster, self.cluster.published
        price = cluster.machine.hourly_price if cluster.machine else 0
        current = Cluster(
            **cluster.ownership(),
            id=cluster.id,
            name=cluster.name,
            version=before.version if before else 0,
            status=cluster.status,
            wanted=cluster.wanted,
            reason=reason,
            num_nodes=len(self.members) or cluster.demand.num_nodes,
            machine=cluster.machine,
            hourly_price=round(price * sum(bool(node.usage_id) for node in self.nodes), 6),
            nodes=[_public(node) for node in self.members],
            ports=cluster.resources.ports if cluster.resources else [],
            volumes=cluster.demand.volumes,
            autostop=cluster.autostop,
            stops=cluster.stops,
            created_at=cluster.created_at,
            managed_by=cluster.managed_by,
            problem=cluster.problem,
            waits_for_capacity=cluster.effort.rounds > 0,
            cost=round(cluster.cost, 8),
        )
        if current != before:
            current = cluster.published = current.model_copy(
                update={"version": current.version + 1}
            )
            arrived = before and before.status is not current.status != Status.INIT
            verb = current.status.lower() if arrived else "changed" if before else "created"
            self.tx.send(ClusterEvent.of(verb, current))
        return current

    def _answer_waiters(self, published: Cluster) -> None:
        notes = [note for _, note in self._notes]
        resizing = lifecycle.is_resizing(self.cluster, self.nodes)
        remaining = []
        for waiter in self.cluster.waiters:
            waited = now() - max(waiter.since, self.cluster.status_since)
            done, problem = lifecycle.answer_to(waiter, published, waited, resizing=resizing)
            if done and (self.cluster.effort.resting or (waiter.resizes and resizing)):
                self.wake()
            warnings = self._warnings.get(waiter.request_id)
            if done or notes or warnings is not None:
                answer = AnswerRequest.to(
                    waiter,
                    waiter.request_id,
                    done=done,
                    problem=problem,
                    notes=[] if waiter.problem else notes,  # The problem says it all.
                    warnings=warnings or [],
                    cluster=published,
                )
                self.tx.send(answer, traceparent=waiter.traceparent)
            if not done:
                remaining.append(waiter)
        self.cluster.waiters = remaining

    async def _write(self, table: sa.Table, record: ClusterRecord | NodeRecord) -> None:
        saved = self._saved.get(record.id)
        if saved is None:
            await _ADD[table].run(self.tx.db, vars(record))
        elif changed := {key: new for key, new in vars(record).items() if new != saved[key]}:
            await _CHANGE[table].run(self.tx.db, {"row": record.id, **changed})


@asynccontextmanager
async def editing(tx: Transaction, cluster_id: str) -> AsyncIterator[Edit]:
    edit = Edit(tx, *await store.load(tx.db, cluster_id, lock=True))
    edit.remember()
    yield edit
    await edit.save()


def _public(node: NodeRecord) -> Node:
    instance = node.instance if node.state is NodeState.RUNNING else None
    address, gpus = (instance.address, instance.gpus) if instance else (None, [])
    gone = node.state is NodeState.GONE
    return Node(
        id=node.id,
        index=node.index,
        running=instance is not None,
        address=address,
        gpus=gpus,
        gone=gone,
        reclaim_at=node.reclaim_at,
    )


def _fate(node: NodeRecord) -> str:
    if node.state is NodeState.GONE and node.fault and node.called_at:
        return f"ended: {node.fault.reason}"
    return "preempted" if node.state is NodeState.GONE and node.reclaim_at else node.state.lower()
