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
            or (
                node.state is not NodeState.GONE
                and lifecycle.wanted_of(cluster, node) is ClusterStatus.UP
            )
        }
    )


def of_nodes(cluster: ClusterRecord, nodes: int) -> tuple[Decimal, Decimal]:
    """Their GPUs, and their price."""
    if cluster.machine is None:
        return Decimal(0), Decimal(0)
    gpus = sum((cluster.machine.accelerators or {}).values())
    return exact(gpus) * nodes, exact(cluster.machine.hourly_price) * nodes


def hold(cluster: ClusterRecord, nodes: int) -> None:
    cluster.held_nodes, cluster.ticket = nodes, None
    cluster.held_gpus, cluster.held_price = of_nodes(cluster, nodes)


def let_go(cluster: ClusterRecord, nodes: Sequence[NodeRecord]) -> bool:
    """Gives back what it no longer needs, and says if there was any. Only the gate adds to it."""
    needed = count(cluster, nodes)
    if needed < cluster.held_nodes or (cluster.ticket and needed == cluster.held_nodes):
        hold(cluster, needed)
        return True
    return False
