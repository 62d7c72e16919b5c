"""How much of its budgets a cluster takes up. Pure."""

from collections.abc import Sequence
from decimal import Decimal

from skybus_provisioner import lifecycle
from skybus_provisioner.records import ClusterRecord, NodeRecord, NodeState
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.money import exact


def count(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> int:
    """The nodes that are on, may be on, or are meant to come on. A new key is the same node."""
    return len(
        {
            node.index
            for node in nodes
            if lifecycle.may_be_billing(node)
            or may_be_starting(node)
            or (
                node.state is not NodeState.GONE
                and lifecycle.wanted_of(cluster, node) is ClusterStatus.UP
            )
        }
    )


def may_be_starting(node: NodeRecord) -> bool:
    """Its provider has been asked to start it, and has not been heard from since."""
    was_called = node.called_at is not None and node.called_at > node.state_since
    return node.state is NodeState.STOPPED and was_called


def of_nodes(cluster: ClusterRecord, nodes: int) -> tuple[Decimal, Decimal]:
    """Their GPUs, and their price."""
    if cluster.machine is None:
        return Decimal(0), Decimal(0)
    gpus = sum((cluster.machine.accelerators or {}).values())
    return exact(gpus) * nodes, exact(cluster.machine.hourly_price) * nodes


def hold(cluster: ClusterRecord, nodes: int) -> None:
    cluster.held_nodes, cluster.ticket = nodes, None
    cluster.held_gpus, cluster.held_price = of_nodes(cluster, nodes)


def settle(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> bool:
    """Gives back what it no longer needs, and says if anything changed.

    Only the gate adds to it, except for machines that were switched on behind our back.
    """
    needed, running = count(cluster, nodes), len({node.index for node in nodes if node.usage_id})
    held = max(min(needed, cluster.held_nodes), running)
    if held != cluster.held_nodes or (cluster.ticket and needed == held):
        hold(cluster, held)
        return True
    return False
