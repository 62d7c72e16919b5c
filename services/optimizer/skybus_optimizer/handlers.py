"""What the optimizer does with each command."""

from skybus_optimizer.ranking import rank
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.placement import PlaceCluster, UsePlan
from skybus_shared.runtime.transaction import Transaction


async def place_cluster(tx: Transaction, command: PlaceCluster) -> None:
    candidates, problem = [], None
    try:
        candidates = rank(
            command.resources, command.providers, command.num_nodes, ordered=command.ordered
        )
    except Refusal as refusal:
        problem = refusal.problem
    tx.send(
        UsePlan(
            **command.ownership(),
            cluster_id=command.cluster_id,
            candidates=candidates,
            problem=problem,
        )
    )
