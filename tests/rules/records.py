"""Clusters and nodes as the provisioner records them."""

from datetime import UTC, datetime, timedelta

from skybus_provisioner.records import ClusterRecord, NodeRecord, NodeState
from skybus_shared.contracts.clusters import ClusterStatus
from skybus_shared.contracts.placement import Demand, Machine

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SOON, AGO = NOW + timedelta(minutes=1), NOW - timedelta(minutes=1)
UP, STOPPED, GONE = ClusterStatus.UP, ClusterStatus.STOPPED, ClusterStatus.TERMINATED


def cluster(wanted=UP, **facts):
    machine = Machine(cloud="any", cpus=1, memory=1)
    return ClusterRecord(
        "c",
        "tester",
        "default",
        "name",
        NOW,
        Demand(resources=[]),
        NOW,
        machine=machine,
        wanted=wanted,
        **facts,
    )


def node(state="RUNNING", **facts):
    was_called = state not in ("NEW", "GONE") or "settles_at" in facts
    return NodeRecord(
        "n", "c", 0, NodeState(state), **{"called_at": AGO if was_called else None} | facts
    )
