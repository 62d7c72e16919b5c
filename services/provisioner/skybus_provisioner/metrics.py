"""The provisioner's metrics of launches, the fleet, transfers and budgets."""

from collections import Counter as Tally
from itertools import product

import sqlalchemy as sa
from prometheus_client import Counter, Gauge, Histogram

from skybus_provisioner.budgets import store
from skybus_provisioner.tables import budgets
from skybus_shared.runtime.service import Service

PHASES = Histogram(
    "skybus_launch_phase_seconds",
    "Time to get a first plan, then a machine, and then a link to its agent.",
    ["cloud", "phase"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800),
)
FAILOVERS = Counter("skybus_failovers", "Tries that failed.", ["cloud", "cause"])
PREEMPTIONS = Counter("skybus_preemptions", "Spot machines that were taken back.", ["cloud"])
REFUSALS = Counter("skybus_budget_refusals", "Launches that a budget had no room for.", ["action"])
TRANSFERS = Counter(
    "skybus_transfer_bytes",
    "Files moved between the object store and nodes.",
    ["kind", "direction", "route"],
)
_CLUSTERS = Gauge("skybus_clusters", "Clusters that exist.", ["cloud", "status"])
_NODES = Gauge("skybus_nodes", "Nodes that run.", ["cloud", "pricing"])
_GPUS = Gauge("skybus_gpus", "GPUs of the nodes that run.", ["cloud", "gpu"])
_USED = Gauge("skybus_budget_used_ratio", "How much of a limit is used.", ["budget", "limit"])

_CLUSTER_COUNTS = sa.text("""
    SELECT coalesce(machine ->> 'cloud', 'none'), status, count(*) FROM clusters
    WHERE status <> 'TERMINATED' GROUP BY 1, 2
""")
_NODE_COUNTS = sa.text("""
    SELECT machine ->> 'cloud', (machine -> 'use_spot')::bool, machine -> 'accelerators', count(*)
    FROM usage WHERE ended_at IS NULL AND state = 'running' GROUP BY 1, 2, 3
""").columns(sa.column("a"), sa.column("b"), sa.column("c", sa.JSON), sa.column("d"))


def start_at_zero(clouds: list[str]) -> None:
    """A series that first appears with a count shows no increase."""
    for action in "refuse", "queue":
        REFUSALS.labels(action)
    for route in "link", "direct":
        TRANSFERS.labels("upload", "to_node", route)
        for kind, direction in product(("checkpoint", "artifacts"), ("to_node", "from_node")):
            TRANSFERS.labels(kind, direction, route)
    for cloud in clouds:
        PREEMPTIONS.labels(cloud)
        for cause in "capacity", "quota", "rejection", "failure":
            FAILOVERS.labels(cloud, cause)
        for phase in "plan", "provision", "link":
            PHASES.labels(cloud, phase)


async def set_gauges(service: Service) -> None:
    values: Tally[tuple[Gauge, str, str]] = Tally()
    async with service.connection() as db:
        for cloud, status, count in await db.execute(_CLUSTER_COUNTS):
            values[_CLUSTERS, cloud, status] = count
        for cloud, is_spot, accelerators, count in await db.execute(_NODE_COUNTS):
            values[_NODES, cloud, "spot" if is_spot else "on_demand"] += count
            for model, each in (accelerators or {}).items():
                values[_GPUS, cloud, model] += each * count
        stored = list(await db.scalars(sa.select(budgets.c.published)))
        for budget, reading in await store.read_all(db, stored):
            for name, amount in reading.used:
                if limit := getattr(budget, name):
                    values[_USED, budget.name, name] = amount / limit
    for gauge in _CLUSTERS, _NODES, _GPUS, _USED:
        gauge.clear()
    for (gauge, *labels), value in values.items():
        gauge.labels(*labels).set(value)
