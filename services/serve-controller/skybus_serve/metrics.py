"""Prometheus metrics of services and their replicas. The load balancer has those of traffic."""

from collections import Counter as Tally
from datetime import datetime
from functools import partial

import sqlalchemy as sa
from prometheus_client import Counter, Gauge, Histogram

from skybus_serve.records import Member
from skybus_serve.tables import services
from skybus_shared.contracts.serving import ModelService, ReplicaStatus, ServiceStatus
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.named_series import Labels, show_only, with_names
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.transaction import Transaction

_NAMED = ["workspace", "service"]
_FATES = [
    ReplicaStatus.TERMINATED,
    ReplicaStatus.PREEMPTED,
    *(status for status in ReplicaStatus if status.startswith("FAILED")),
]

_SERVICES = Gauge("skybus_serve_services", "Services that exist.", ["status"])
_REPLICAS = Gauge("skybus_serve_replicas", "Replicas that exist.", [*_NAMED, "status"])
_TARGET = Gauge("skybus_serve_target_replicas", "Replicas that are wanted, with spares.", _NAMED)
_PRICE = Gauge("skybus_serve_dollars_per_hour", "What a service's replicas cost.", _NAMED)
_ENDED = Counter(
    "skybus_serve_replicas_ended", "Replicas that are gone, by their fate.", ["status"]
)
_START = Histogram(
    "skybus_serve_replica_start_seconds",
    "From asking for a replica until it is first ready.",
    buckets=(1, 3, 10, 30, 60, 120, 300, 600, 1200, 3600),
)
_LISTING = sa.select(services.c.published).order_by(*services.c["workspace", "name"])


def serve(service: Service, config: LiveFile[Config]) -> None:
    for fate in _FATES:  # Prometheus sees no increase in a series that first appears with a count.
        _ENDED.labels(fate)
    service.before_scrape(partial(_read_gauges, service, config))


def note_replicas(tx: Transaction, members: list[Member], passed_at: datetime) -> None:
    """`members` are those that there were before this pass."""
    for member in members:
        if member.ready_at == passed_at:
            seconds = (passed_at - member.created_at).total_seconds()
            tx.after_commit.append(partial(_START.observe, seconds))
        if member.ended_at:
            tx.after_commit.append(_ENDED.labels(member.status).inc)


async def _read_gauges(service: Service, config: LiveFile[Config]) -> None:
    async with service.connection() as db:
        live: list[ModelService] = list(await db.scalars(_LISTING))
    statuses = Tally[Labels]({(s,): 0 for s in ServiceStatus if s is not ServiceStatus.TERMINATED})
    replicas, targets = Tally[Labels](), Tally[Labels]()
    prices: dict[Labels, float] = {}
    for name, each in with_names(live, lambda s: s.name, config.last_good().metrics.max_named):
        labels = each.workspace, name
        statuses[each.status,] += 1
        replicas[*labels, ReplicaStatus.READY] += 0
        replicas.update((*labels, one.status) for one in each.replicas if not one.ended_at)
        targets[labels] += each.target_replicas
        prices[labels] = prices.get(labels, 0) + each.hourly_price
    show_only(_SERVICES, statuses)
    show_only(_REPLICAS, replicas)
    show_only(_TARGET, targets)
    show_only(_PRICE, prices)
