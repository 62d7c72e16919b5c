"""Services and their replicas, as tables."""

from collections.abc import Sequence

from skybus._cli import cells
from skybus._cli.console import console
from skybus._services import Replica, Service, ServiceTraffic, ServiceUpdate


def show_services(services: Sequence[Service], *, verbose: bool = False) -> None:
    header = "SERVICE", "USER", "STATUS", "READY", "REPLICAS", "REVISION", "ENDPOINT", "TRAFFIC"
    more = "$/HOUR", "RESOURCES", "BALANCING", "REVISIONS", "CREATED", "DETAILS"
    rows = [
        (
            service.name,
            service.owner if verbose else None,
            service.status,
            f"{service.ready_replicas}/{service.target_replicas}",
            _limits(service) if verbose else None,
            service.revision,
            service.endpoint,
            _traffic(service.traffic),
            f"{service.hourly_price:.2f}" if service.hourly_price else None,
            service.resources if verbose else None,
            service.load_balancing_policy if verbose else None,
            ", ".join(map(str, service.revisions)) if verbose else None,
            cells.ago(service.created_at),
            "; ".join(filter(None, (service.reason, _update(service.update)))),
        )
        for service in services
    ]
    console.table((*header, *more), rows)


def show_replicas(services: Sequence[Service], *, verbose: bool, limit: int | None) -> None:
    """At most `limit` of each service."""
    header = "SERVICE", "REPLICA", "STATUS", "REVISION", "INFRA", "RESOURCES", "CLUSTER"
    rows = [
        (
            service.name,
            replica.id,
            replica.status,
            replica.revision,
            replica.machine and cells.infra(replica.machine),
            replica.machine and cells.hardware(replica.machine),
            replica.cluster if verbose else None,
            replica.endpoint if verbose else None,
            cells.ago(replica.created_at),
            replica.reason,
        )
        for service in services
        for replica in _most_telling(service.replicas, limit)
    ]
    console.table((*header, "ENDPOINT", "LAUNCHED", "DETAILS"), rows)


def _most_telling(replicas: Sequence[Replica], limit: int | None) -> list[Replica]:
    """Trouble is never hidden behind replicas that are well, nor they behind old ones."""

    def dullness(replica: Replica) -> tuple[bool, bool, int]:
        return replica.status == "TERMINATED", replica.status == "READY", -replica.id

    return sorted(sorted(replicas, key=dullness)[:limit], key=lambda replica: replica.id)


def _limits(service: Service) -> str:
    scaling = service.scaling
    span = "-".join(map(str, sorted({scaling.min_replicas, scaling.max_replicas})))
    return f"{span} + {scaling.num_overprovision} spare" if scaling.num_overprovision else span


def _traffic(traffic: ServiceTraffic) -> str:
    parts = []
    if traffic.requests_per_second:
        parts.append(f"{_amount(traffic.requests_per_second)} req/s")
    if traffic.errors_per_second:
        parts.append(f"{_amount(traffic.errors_per_second)} errors/s")
    if traffic.in_flight >= 0.5:
        parts.append(f"{traffic.in_flight:.0f} in flight")
    if traffic.latency_seconds is not None:
        parts.append(f"p95 {_amount(traffic.latency_seconds * 1000)} ms")
    return ", ".join(parts)


def _amount(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{number:.2g}"


def _update(update: ServiceUpdate | None) -> str | None:
    if update is None or update.status == "SUCCEEDED":
        return None
    change = f"{update.mode} update from revision {update.from_revision} to {update.to_revision}"
    state = f"{change} {'is running' if update.status == 'RUNNING' else 'was stopped'}"
    return f"{state}: {update.reason}" if update.reason else state
