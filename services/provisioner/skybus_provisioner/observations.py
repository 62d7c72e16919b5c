"""Writes down what a provider said of a node: its state, and the time that it has run."""

from skybus_provisioner import failover, holding, lifecycle, metering
from skybus_provisioner.editing import Edit
from skybus_provisioner.lifecycle import Step
from skybus_provisioner.machines import Turn
from skybus_provisioner.providers.protocol import Ending, Instance, Rejected, Throttled
from skybus_provisioner.records import NodeRecord, NodeState
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import ClusterStatus as Status
from skybus_shared.contracts.inventory import EndedBy


async def meter(edit: Edit, node: NodeRecord, seen: Instance) -> None:
    """The provider's own times are best: we may be hearing of a change long after it."""
    if seen.waiting and not (node.instance and node.instance.waiting == seen.waiting):
        edit.note(f"waiting: {seen.waiting}", node)
    # The first cause stands: a later one may only be that we are deleting it.
    cluster, node.instance = (
        edit.cluster,
        seen.model_copy(update={"fault": node.fault or seen.fault}),
    )
    assert cluster.machine is not None
    if seen.waiting or seen.fault:
        return
    # A stopped machine may show as running again while it is being deleted.
    is_ending = (
        node.state is NodeState.HALTING and lifecycle.wanted_of(cluster, node) is Status.TERMINATED
    )
    if seen.running and node.usage_id is None and not is_ending:
        await metering.runs(edit, node, seen.id, lifecycle.billed_from(node, seen, now()))
    elif not seen.running and node.rest_id is None:
        await metering.rests(edit, node, seen.id, seen.since or now())


async def record(edit: Edit, node: NodeRecord, turn: Turn, ending: Ending | None) -> None:
    node.settles_at = turn.settles_at or node.settles_at
    node.deletes += turn.step is Step.TERMINATE and turn.was_accepted
    if turn.error and turn.step is Step.LAUNCH:
        if isinstance(turn.error, Rejected | Throttled):
            node.called_at = node.settles_at = None
        else:
            node.failures += 1
    if turn.error or turn.step is Step.REPLACE or (turn.step is Step.WAIT and turn.seen is None):
        return
    if turn.seen:
        node.failures = 0
        await meter(edit, node, turn.seen)
    state = lifecycle.observed_state(node, turn.wanted, turn.seen, turn.step)
    if state is NodeState.GONE:
        await _record_end(edit, node, ending)
    if state is not node.state or turn.step is Step.START:
        edit.set_state(node, state)
        if state is NodeState.GONE or (state is NodeState.STOPPED and turn.step is Step.STOP):
            await edit.abandon_work(node)
    elif holding.may_be_starting(node):  # Its start came to nothing.
        node.state_since = now()


async def forget(edit: Edit, node: NodeRecord) -> None:
    """On the user's word. If its machine turns up again, the sweep removes it."""
    edit.note("could not be terminated, and is forgotten", node)
    await _record_end(edit, node, None)
    node.called_at = None
    edit.set_state(node, NodeState.GONE)
    await edit.abandon_work(node)


async def _record_end(edit: Edit, node: NodeRecord, ending: Ending | None) -> None:
    machine = edit.cluster.machine
    if node.deletes:
        node.called_at = None
    if node.state is NodeState.GONE:
        return
    was_taken = node.state is NodeState.RUNNING  # One that we end is HALTING first.
    if was_taken and machine and machine.use_spot:
        node.reclaim_at = min(node.reclaim_at or now(), now())
        failover.note_preemption(edit, "preempted")
    else:
        node.reclaim_at = None
    if ending and ending.started_at and node.instance is None:  # It came and went unseen.
        await metering.runs(edit, node, ending.id, ending.started_at)
    cause: EndedBy = "preemption" if node.reclaim_at else "loss" if was_taken else "termination"
    await metering.close(edit, node, ending.ended_at if ending else node.reclaim_at or now(), cause)
