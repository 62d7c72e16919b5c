"""The rules of a cluster's life. Pure: state and the time go in, a decision comes out."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from skybus_provisioner.providers.protocol import Instance
from skybus_provisioner.records import ClusterRecord, NodeRecord, NodeState, Waiter
from skybus_shared.contracts.base import Problem
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.clusters import ClusterStatus as Status

PLAN_WAIT = timedelta(minutes=10)
DRAIN_WAIT = timedelta(seconds=30)  # After the jobs' grace period.
# Past the deadline, a node that still has its link gets this much longer to deliver its output.
DRAIN_EXTENSION = timedelta(minutes=10)
LINK_WAIT = timedelta(seconds=15)  # For a launch or a start that finds its cluster unreachable.
_MEANWHILE = {Status.STOPPED: "stopped", Status.TERMINATED: "taken down", Status.UP: "started"}
_BILLING = (NodeState.RUNNING, NodeState.HALTING)


class Step(Enum):
    OBSERVE = auto()  # Only record what the provider says.
    WAIT = auto()
    LAUNCH = auto()
    START = auto()
    STOP = auto()
    TERMINATE = auto()


def needs_lookup(cluster: ClusterRecord, node: NodeRecord) -> bool:
    """A live link is proof enough that a machine runs."""
    return node.state is not NodeState.GONE and not (cluster.wanted is Status.UP and node.linked)


def decide(
    cluster: ClusterRecord,
    node: NodeRecord,
    seen: Instance | None,
    *,
    undelivered: bool,
    now: datetime,
) -> Step:
    """`undelivered`: the node holds an outcome or output that we do not have yet."""
    if seen is None:
        if node.settles_at and now < node.settles_at:
            return Step.WAIT
        never_existed = node.state is NodeState.NEW
        return Step.LAUNCH if never_existed and cluster.wanted is Status.UP else Step.OBSERVE
    if cluster.wanted is Status.UP:
        return Step.OBSERVE if seen.running else Step.START
    if undelivered and not _is_overdue(cluster, now - DRAIN_EXTENSION if node.linked else now):
        return Step.WAIT if seen.running else Step.START
    if cluster.wanted is Status.TERMINATED:
        return Step.TERMINATE
    # A node that stopped itself is stopped again, for the provider to clean up after it.
    return Step.OBSERVE if node.state is NodeState.STOPPED and not seen.running else Step.STOP


def observed_state(
    cluster: ClusterRecord, node: NodeRecord, seen: Instance | None, step: Step
) -> NodeState:
    """What a node is, given what the provider said after the step."""
    if seen is None:
        may_yet_launch = node.state is NodeState.NEW and cluster.wanted is not Status.TERMINATED
        return NodeState.NEW if may_yet_launch else NodeState.GONE
    if step is Step.TERMINATE or (step is Step.STOP and seen.running):
        return NodeState.HALTING
    return NodeState.RUNNING if seen.running else NodeState.STOPPED


def why_hopeless(
    cluster: ClusterRecord, nodes: Sequence[NodeRecord], *, rejected: bool, now: datetime
) -> str | None:
    """Why a launch or a start should be given up. Time alone is no cause: we may have been away."""
    starting = cluster.wanted is Status.UP and cluster.status is Status.INIT
    if not starting or (cluster.was_up and not cluster.waiters):
        return None
    if not cluster.was_up and any(node.state is NodeState.GONE for node in nodes):
        return "a machine vanished as it started"
    cause = cluster.trouble or next(filter(None, (node.link_error for node in nodes)), None)
    return cause if rejected or _is_overdue(cluster, now) else None


def _is_overdue(cluster: ClusterRecord, now: datetime) -> bool:
    return cluster.deadline is not None and now > cluster.deadline


def stopped_itself(cluster: ClusterRecord, node: NodeRecord, seen: Instance | None) -> bool:
    was_running = cluster.wanted is Status.UP and node.state is NodeState.RUNNING
    return was_running and seen is not None and not seen.running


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
    in_use = {"jobs_and_ssh": has_jobs or has_tunnels, "jobs": has_jobs, "none": False}
    if in_use[rule.wait_for]:
        return None
    return cluster.idle_since + timedelta(minutes=rule.idle_minutes)


def answer_to(waiter: Waiter, cluster: Cluster, now: datetime) -> tuple[bool, Problem | None]:
    """Whether the request has ended, and with what problem."""
    name = cluster.name
    if cluster.status is waiter.status:
        return True, waiter.problem
    if cluster.wanted is not waiter.status:
        detail = f"Cluster {name} was {_MEANWHILE[cluster.wanted]} meanwhile."
        return True, waiter.problem or Problem(code="conflict", detail=detail)
    if waiter.status is Status.UP and any(node.gone for node in cluster.nodes):
        hint = f"Run `skybus down {name}`, then launch again."
        detail = f"Cluster {name} is broken: {cluster.reason}."
        return True, Problem(code="conflict", detail=detail, hint=hint)
    if cluster.status is Status.UNREACHABLE and now > waiter.since + LINK_WAIT:
        hint = f"Try again once `skybus status {name}` shows it up."
        detail = f"Cluster {name} is unreachable: {cluster.reason}."
        return True, Problem(code="conflict", detail=detail, hint=hint)
    return False, None


def summarise(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> tuple[Status, str | None]:
    """The status that users see, and its reason."""
    if cluster.wanted is not Status.UP:
        return _on_the_way_down(cluster, nodes)
    if cluster.machine is None:
        return Status.INIT, "waiting for the optimizer's plan"
    for node in nodes:
        if node.state is NodeState.GONE:
            return Status.INIT, f"node {node.index} no longer exists"
    if any(node.state is not NodeState.RUNNING for node in nodes):
        return Status.INIT, _with_trouble("starting machines", cluster)
    unlinked = [node for node in nodes if not node.linked]
    if not unlinked:
        return Status.UP, None
    node = next((node for node in unlinked if node.link_error), unlinked[0])
    cause = f": {node.link_error}" if node.link_error else ""
    if cluster.status in (Status.UP, Status.UNREACHABLE):
        return Status.UNREACHABLE, f"no link to node {node.index}{cause}"
    return Status.INIT, f"starting the agent on node {node.index}{cause}"


def _on_the_way_down(
    cluster: ClusterRecord, nodes: Sequence[NodeRecord]
) -> tuple[Status, str | None]:
    if cluster.wanted is Status.TERMINATED:
        verb, arrived = "terminating", all(node.state is NodeState.GONE for node in nodes)
    else:
        # A node whose launch is unsettled may be running.
        verb = "stopping"
        arrived = not any(node.state in _BILLING or node.settles_at for node in nodes)
    if arrived:
        return cluster.wanted, cluster.why_wanted
    status = Status.AUTOSTOPPING if cluster.autostopped else Status.INIT
    doing = f"{verb}: {cluster.why_wanted}" if cluster.why_wanted else verb
    return status, _with_trouble(doing, cluster)


def _with_trouble(doing: str, cluster: ClusterRecord) -> str:
    return f"{doing}; retrying after: {cluster.trouble}" if cluster.trouble else doing
