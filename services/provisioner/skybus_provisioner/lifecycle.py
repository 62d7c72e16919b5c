"""The rules of a cluster's life. Pure: state and the time go in, a decision comes out."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Literal, NamedTuple, get_args

from skybus_provisioner import hooks
from skybus_provisioner.providers.protocol import Instance, Rejected, Unfinished
from skybus_provisioner.records import ClusterRecord, NodeRecord, NodeState, Role, Waiter
from skybus_shared.contracts.base import Problem
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.placement import Scope

PLAN_WAIT = timedelta(minutes=10)
DRAIN_WAIT = timedelta(seconds=30)  # After the jobs' grace period.
# Past the deadline, a node that still has its link gets this much longer to deliver its output.
DRAIN_EXTENSION = timedelta(minutes=10)
LINK_WAIT = timedelta(seconds=15)  # For a launch or a start that finds its cluster unreachable.
PURGE_WAIT = timedelta(seconds=15)  # For a clean-up that says it is getting there.
UNDER_WAY_SECONDS = 2
QUEUED_SECONDS = 0.25, 10  # At first, and at the longest.
UNHEALTHY_SECONDS = 30
BUDGET_SECONDS = 300  # A budget calls its queue, so this is only in case it does not.
MAX_FAILED_LAUNCHES = 3  # Of one node in one place, with no word on why.
_DELETES_WHILE_ENDING = 600  # Twenty minutes or more, which bare metal can take.
_MEANWHILE = {Status.STOPPED: "stopped", Status.TERMINATED: "taken down", Status.UP: "started"}
_BILLING = (NodeState.QUEUED, NodeState.RUNNING, NodeState.HALTING)


class Step(Enum):
    OBSERVE = auto()  # Only record what the provider says.
    WAIT = auto()
    LAUNCH = auto()
    REPLACE = auto()  # Its launch came to nothing. Under a new key, a late machine cannot hide.
    START = auto()
    STOP = auto()
    TERMINATE = auto()
    DISCARD = auto()  # Terminate a machine that has ended by itself, which is how it is recorded.


class Setback(NamedTuple):
    """Why a try has failed."""

    kind: Literal["capacity", "quota", "rejection", "failure"]
    scope: Scope
    reason: str


def with_role(nodes: Sequence[NodeRecord], role: Role) -> list[NodeRecord]:
    return [node for node in nodes if node.role is role]


def wanted_of(cluster: ClusterRecord, node: NodeRecord) -> Status:
    if node.role is Role.RETIRED:
        return Status.TERMINATED
    return Status.STOPPED if cluster.effort.resting else cluster.wanted


def needs_a_turn(cluster: ClusterRecord, node: NodeRecord, now: datetime) -> bool:
    """A live link is proof enough that a machine runs."""
    wanted = wanted_of(cluster, node)
    if node.state is NodeState.GONE:
        return wanted is Status.TERMINATED and not node.is_cleared
    is_due = node.reclaim_at is not None and node.reclaim_at <= now
    return is_due or not (wanted is Status.UP and node.linked)


def is_due_to_launch(cluster: ClusterRecord, node: NodeRecord) -> bool:
    return node.called_at is None and wanted_of(cluster, node) is Status.UP


def decide(
    cluster: ClusterRecord,
    node: NodeRecord,
    seen: Instance | None,
    *,
    undelivered: bool,
    now: datetime,
) -> Step:
    """`undelivered`: it holds an outcome or output that we lack. `now`: when the lookup began."""
    wanted = wanted_of(cluster, node)
    if seen is None:
        if node.called_at is None:
            return Step.LAUNCH if wanted is Status.UP else Step.OBSERVE
        if node.settles_at and now < node.settles_at and node.state is not NodeState.HALTING:
            return Step.WAIT
        if wanted is Status.UP and node.linked and not node.reclaim_at:
            return Step.WAIT  # The link has come up since the lookup.
        if wanted is Status.TERMINATED and not node.deletes:
            return Step.TERMINATE  # For its disk, say, which may have outlived it.
        is_unmade = node.state is NodeState.NEW and wanted is not Status.TERMINATED
        return Step.REPLACE if is_unmade else Step.OBSERVE
    if seen.fault and wanted is Status.TERMINATED:
        return Step.TERMINATE
    if seen.fault:
        return Step.DISCARD if seen.fault.discard else Step.OBSERVE
    if wanted is Status.UP:
        return Step.OBSERVE if seen.running else Step.START
    is_draining = undelivered and wanted is cluster.wanted
    extension = DRAIN_EXTENSION + hooks.longest(cluster) if node.linked else timedelta()
    if is_draining and not _is_overdue(cluster, now - extension):
        return Step.WAIT if seen.running else Step.START
    if wanted is Status.TERMINATED:
        return Step.TERMINATE
    # A node that stopped itself is stopped again, for the provider to clean up after it.
    return Step.OBSERVE if node.state is NodeState.STOPPED and not seen.running else Step.STOP


def observed_state(
    node: NodeRecord, wanted: Status, seen: Instance | None, step: Step
) -> NodeState:
    """What a node is, given what the provider said after the step."""
    if seen is None:
        may_yet_launch = node.state is NodeState.NEW and wanted is not Status.TERMINATED
        return NodeState.NEW if may_yet_launch else NodeState.GONE
    if step is Step.TERMINATE or (step is Step.STOP and seen.running):
        return NodeState.HALTING
    if seen.fault:
        return NodeState.GONE
    if seen.waiting:
        return NodeState.QUEUED
    return NodeState.RUNNING if seen.running else NodeState.STOPPED


def billed_from(node: NodeRecord, seen: Instance, now: datetime) -> datetime:
    """When a machine that is seen to run began to. Time stopped or in a queue is not billed."""
    asked_at = None if node.state in (NodeState.STOPPED, NodeState.QUEUED) else node.called_at
    return min(seen.since or asked_at or now, now)


def on_trial(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> list[NodeRecord]:
    """The nodes of the try that is under way. They come up together, or not at all."""
    if cluster.wanted is not Status.UP or cluster.effort.resting:
        return []
    is_starting = cluster.status is Status.INIT and (
        not cluster.was_up or cluster.waiters or cluster.effort.is_trying
    )
    return with_role(nodes, Role.JOINING) or (with_role(nodes, Role.MEMBER) if is_starting else [])


def setback_of(
    cluster: ClusterRecord,
    trial: Sequence[NodeRecord],
    refusals: Sequence[Rejected],
    now: datetime,
) -> Setback | None:
    """Why a try should be given up. Time alone is no cause: we may have been away."""
    if not trial:
        return None
    if refusals:
        widest = max(refusals, key=lambda error: get_args(Scope).index(error.scope))
        return Setback(widest.kind, widest.scope, str(widest))
    are_new = not cluster.was_up or trial[0].role is Role.JOINING
    if gone := next((node for node in trial if node.state is NodeState.GONE), None):
        if are_new and gone.fault:
            return Setback(gone.fault.kind, gone.fault.scope, gone.fault.reason)
        if are_new:
            return Setback("capacity", "zone", "a machine was taken away as it started")
        if cluster.effort.is_trying:
            return Setback("rejection", "zone", loss_of(gone))
    if any(node.failures >= MAX_FAILED_LAUNCHES for node in trial):
        return Setback("failure", "zone", cluster.trouble or "the provider kept failing")
    if any(node.state is NodeState.QUEUED for node in trial):
        return None  # Its provider says when that has gone on too long.
    cause = cluster.trouble or next(filter(None, (node.link_error for node in trial)), None)
    return Setback("failure", "zone", cause) if cause and _is_overdue(cluster, now) else None


def is_failure(
    cluster: ClusterRecord, error: Exception | None, now: datetime, node: NodeRecord | None = None
) -> bool:
    """A call that is only unfinished is none, until it has been so for too long."""
    if not isinstance(error, Unfinished):
        return error is not None
    is_hurried = cluster.effort.purge and not (node and _is_ending(node))
    patience = PURGE_WAIT if is_hurried else timedelta(seconds=error.patience)
    return now - (cluster.effort.awaiting_since or now) > patience


def lingers(node: NodeRecord) -> bool:
    usual = _DELETES_WHILE_ENDING if _is_ending(node) else 1
    return node.state is NodeState.HALTING and node.deletes > usual


def _is_ending(node: NodeRecord) -> bool:
    return node.instance is not None and node.instance.ending


def _is_overdue(cluster: ClusterRecord, now: datetime) -> bool:
    return cluster.deadline is not None and now > cluster.deadline


def stopped_itself(cluster: ClusterRecord, node: NodeRecord, seen: Instance | None) -> bool:
    was_running = wanted_of(cluster, node) is Status.UP and node.state is NodeState.RUNNING
    is_stopped = seen is not None and not (seen.running or seen.fault)
    return was_running and node.role is Role.MEMBER and is_stopped


def is_resizing(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> bool:
    others = [node for node in nodes if node.role is not Role.MEMBER and not node.is_cleared]
    return bool(others) or len(with_role(nodes, Role.MEMBER)) != cluster.demand.num_nodes


def next_look(cluster: ClusterRecord, nodes: Sequence[NodeRecord], now: datetime) -> float | None:
    """The seconds until something will have changed that no message tells of."""
    moving = [
        node
        for node in nodes
        if needs_a_turn(cluster, node, now)
        and (wanted_of(cluster, node) is not Status.STOPPED or may_be_billing(node))
    ]
    moments = [*(node.reclaim_at for node in nodes), *(node.settles_at for node in moving)]
    waits = [(moment - now).total_seconds() for moment in moments if moment and moment > now]
    if (retry_at := cluster.effort.retry_at) and (retry_at > now or not moving):
        waits.append(max((retry_at - now).total_seconds(), 0))
    if cluster.ticket:
        waits.append(BUDGET_SECONDS)
        moving = [node for node in moving if may_be_billing(node)]
    if moving and all(node.state is NodeState.QUEUED for node in moving):
        waited = min((now - (node.called_at or now)).total_seconds() for node in moving)
        waits.append(min(max(waited / 2, QUEUED_SECONDS[0]), QUEUED_SECONDS[1]))
    elif moving:
        is_at_work = cluster.was_up and not cluster.waiters
        is_unwell = is_at_work and all(_is_just_unlinked(cluster, node) for node in moving)
        waits.append(UNHEALTHY_SECONDS if is_unwell else UNDER_WAY_SECONDS)
    return min(waits, default=None)


def _is_just_unlinked(cluster: ClusterRecord, node: NodeRecord) -> bool:
    is_staying = wanted_of(cluster, node) is Status.UP and node.role is Role.MEMBER
    return is_staying and node.reclaim_at is None


def autostop_at(
    cluster: ClusterRecord, nodes: Sequence[NodeRecord], *, has_jobs: bool
) -> datetime | None:
    """None while the cluster is in use. Ill health does not put it off."""
    rule = cluster.autostop
    if rule is None or cluster.wanted is not Status.UP or not cluster.was_up:
        return None
    if any(waiter.status is Status.UP for waiter in cluster.waiters):
        return None
    has_tunnels = any(node.tunnels for node in nodes)
    has_jobs |= any(node.state is NodeState.RUNNING and node.unknown_jobs != 0 for node in nodes)
    in_use = {"jobs_and_ssh": has_jobs or has_tunnels, "jobs": has_jobs, "none": False}
    if in_use[rule.wait_for]:
        return None
    return cluster.idle_since + timedelta(minutes=rule.idle_minutes)


def answer_to(
    waiter: Waiter, cluster: Cluster, waited: timedelta, *, resizing: bool = False
) -> tuple[bool, Problem | None]:
    """Whether the request has ended, and with what problem. It has `waited` in this status."""
    name = cluster.name
    if cluster.status is waiter.status and not (waiter.resizes and resizing):
        return True, waiter.problem
    if cluster.wanted is not waiter.status:
        detail = f"Cluster {name} was {_MEANWHILE[cluster.wanted]} meanwhile."
        return True, waiter.problem or Problem(code="conflict", detail=detail)
    if waiter.status is Status.UP and any(node.gone for node in cluster.nodes):
        hint = f"Run `skybus down {name}`, then launch again."
        detail = f"Cluster {name} is broken: {cluster.reason}."
        return True, Problem(code="conflict", detail=detail, hint=hint)
    if cluster.status is Status.UNREACHABLE and waited > LINK_WAIT:
        hint = f"Try again once `skybus status {name}` shows it up."
        detail = f"Cluster {name} is unreachable: {cluster.reason}."
        return True, Problem(code="conflict", detail=detail, hint=hint)
    return False, None


def summarise(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> tuple[Status, str | None]:
    """The status that users see, and its reason."""
    if cluster.wanted is not Status.UP:
        return _on_the_way_down(cluster, nodes)
    members, effort = with_role(nodes, Role.MEMBER), cluster.effort
    if effort.resting or (effort.retry_at and not members):
        return Status.INIT, _waiting(cluster)
    if cluster.machine is None:
        return Status.INIT, effort.awaiting or "waiting for the optimizer's plan"
    if not members:
        return Status.INIT, _with_trouble("clearing away the last try", cluster)
    for node in members:
        if node.state is NodeState.GONE:
            return Status.INIT, loss_of(node)
    if any(node.state is not NodeState.RUNNING for node in members):
        doing = _queued(cluster, members) or "starting machines"
        return Status.INIT, _with_trouble(doing, cluster)
    unlinked = [node for node in members if not node.linked]
    if not unlinked:
        return Status.UP, _while_up(cluster, nodes)
    node = next((node for node in unlinked if node.link_error), unlinked[0])
    cause = f": {node.link_error}" if node.link_error else ""
    if cluster.status in (Status.UP, Status.UNREACHABLE):
        return Status.UNREACHABLE, f"no link to node {node.index}{cause}"
    return Status.INIT, f"starting the agent on node {node.index}{cause}"


def _queued(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> str | None:
    if cluster.ticket:
        return cluster.ticket.why
    for node in nodes:
        if node.state is NodeState.QUEUED and node.instance:
            return f"node {node.index} is waiting: {node.instance.waiting}"
    return None


def notice_of(node: NodeRecord) -> str:
    assert node.instance is not None
    return f"{node.instance.notice_means} at {node.reclaim_at:%H:%M:%S} UTC"


def loss_of(node: NodeRecord) -> str:
    if node.fault:
        return f"node {node.index} has ended: {node.fault.reason}"
    return f"node {node.index} {'was preempted' if node.reclaim_at else 'no longer exists'}"


def _while_up(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> str | None:
    for node in with_role(nodes, Role.MEMBER):
        if node.reclaim_at:
            return f"node {node.index} {notice_of(node)}"
    if cluster.effort.retry_at:
        return _waiting(cluster)
    if len(with_role(nodes, Role.MEMBER)) < cluster.demand.num_nodes:
        growing = f"growing to {cluster.demand.num_nodes} nodes", _queued(cluster, nodes)
        return _with_trouble("; ".join(filter(None, growing)), cluster)
    if is_resizing(cluster, nodes):
        return _with_trouble("removing nodes", cluster)
    if busy := next((node for node in nodes if node.unknown_jobs), None):
        return f"node {busy.index} runs jobs that the restored backup lacks: {busy.unknown_jobs}"
    return cluster.ports.error and f"its ports are not open: {cluster.ports.error}"


def _waiting(cluster: ClusterRecord) -> str:
    effort = cluster.effort
    return f"{effort.why_waiting}; trying again at {effort.retry_at:%H:%M:%S} UTC"


def _on_the_way_down(
    cluster: ClusterRecord, nodes: Sequence[NodeRecord]
) -> tuple[Status, str | None]:
    if cluster.wanted is Status.TERMINATED:
        verb = "terminating"
        has_more = cluster.groundwork or cluster.uses_volumes
        arrived = all(node.is_cleared for node in nodes) and not has_more
    else:
        verb, arrived = "stopping", not any(map(may_be_billing, nodes))
    if arrived:
        return cluster.wanted, cluster.why_wanted
    status = Status.AUTOSTOPPING if cluster.autostopped else Status.INIT
    doing = f"{verb}: {cluster.why_wanted}" if cluster.why_wanted else verb
    can_purge = cluster.trouble and cluster.wanted is Status.TERMINATED
    return status, _with_trouble(doing, cluster) + "; `down --purge` gives up" * bool(can_purge)


def may_be_billing(node: NodeRecord) -> bool:
    return node.state in _BILLING or (node.state is NodeState.NEW and node.called_at is not None)


def _with_trouble(doing: str, cluster: ClusterRecord) -> str:
    if cluster.trouble:
        return f"{doing}; retrying after: {cluster.trouble}"
    return "; ".join(filter(None, (doing, cluster.effort.awaiting)))
