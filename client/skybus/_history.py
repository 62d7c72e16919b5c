"""What the server tells about the places that a cluster tried, and the time that it ran."""

from dataclasses import dataclass
from datetime import datetime

from skybus._resources import Cluster, Machine


@dataclass(frozen=True)
class Try:
    purpose: str  # launch, start or resize
    machine: Machine
    num_nodes: int
    started_at: datetime
    ended_at: datetime | None
    outcome: str | None  # up, capacity, quota, rejection, failure or cancelled
    reason: str | None


@dataclass(frozen=True)
class Usage:
    """A stretch of time in which one node ran."""

    node_id: str
    node_index: int
    instance_id: str
    machine: Machine  # With the price of that time.
    started_at: datetime
    ended_at: datetime | None
    ended_by: str | None  # stop, termination, preemption or loss


@dataclass(frozen=True)
class ClusterHistory:
    name: str
    cluster: Cluster  # The one that has the name, or else had it last.
    tries: list[Try]
    usage: list[Usage]
    cost: float  # Dollars, for all the time that its nodes have run.
