"""Asking before a change that has no plan, and may cost money."""

from skybus._cli import session
from skybus._cli.fleets import agrees_to_more
from skybus._errors import UnavailableError
from skybus._resources import Machine
from skybus._services import Service
from skybus._words import count_between, dollars


def agrees_to_scale(workspace: str | None, name: str, fewest: int | None, most: int | None) -> bool:
    """A limit that is None stays as it is."""
    if (service := _look_at(workspace, name)) is None:
        return False
    before = service.scaling
    fewest = before.min_replicas if fewest is None else fewest
    most = before.max_replicas if most is None else most
    if fewest > most or (fewest <= before.min_replicas and most <= before.max_replicas):
        return False
    question = f"Grow service {name} to {count_between(fewest, most, 'replica')}"
    size = most + service.scaling.num_overprovision
    return agrees_to_more(question, _machines(service), service.hourly_price, size)


def agrees_to_roll_back(workspace: str | None, name: str) -> bool:
    if (service := _look_at(workspace, name)) is None:
        return False
    question = f"Roll back service {name}, and pay for the replicas that this launches"
    if service.hourly_price:
        question += f" (it costs {dollars(service.hourly_price)} an hour now)"
    return agrees_to_more(question, _machines(service), service.hourly_price, None)


def _look_at(workspace: str | None, name: str) -> Service | None:
    """A controller that is away holds up no change: it goes ahead, if it is free."""
    try:
        return session.connect(workspace, retry_for=0).serve.get(name)
    except UnavailableError:
        return None


def _machines(service: Service) -> list[Machine]:
    return [each.machine for each in service.replicas if each.machine and not each.ended_at]
