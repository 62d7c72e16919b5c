"""When a wait for a service is over, and what it waits for until then."""

from skybus._errors import ConflictError, ServiceFailedError
from skybus._services import Service
from skybus._words import count


def is_ready(service: Service, earlier: Service) -> bool:
    """Raises if waiting is of no use. An update that had stopped `earlier` is old news."""
    name, update = service.name, service.update
    if service.uid != earlier.uid or service.status in ("SHUTTING_DOWN", "TERMINATED"):
        raise ConflictError(f"Service {name} was taken down.")
    if update and update.status == "STOPPED" and update != earlier.update:
        what = f"The change of service {name} to revision {update.to_revision} was stopped"
        raise _failure(what, update.reason, service, update.to_revision)
    is_changing = update is not None and update.status == "RUNNING"
    # An update may be the cure, so it has its chance.
    if service.status == "FAILED" and (not is_changing or _failed(service, service.revision)):
        what = f"Service {name} has failed"
        raise _failure(what, service.reason, service, service.revision)
    is_asleep = service.status == "NO_REPLICA" and service.target_replicas == 0
    return bool(service.endpoint) and not is_changing and (service.status == "READY" or is_asleep)


def waiting_for(service: Service) -> str:
    own = [each for each in service.replicas if each.revision == service.revision]
    ready = sum(each.status == "READY" for each in own)
    text = (
        f"Service {service.name} has {ready} of {count(service.target_replicas, 'replica')} ready"
    )
    if service.update and service.update.status == "RUNNING":
        text += f" at revision {service.revision}"
    reasons = (each.reason for each in own if each.status != "READY" and not each.ended_at)
    reason = service.reason or next(filter(None, reasons), None)
    return f"{text}: {reason}" if reason else text


def _failed(service: Service, revision: int) -> list[int]:
    own = (each for each in service.replicas if each.revision == revision)
    return [each.id for each in own if each.status.startswith("FAILED")]


def _failure(what: str, reason: str | None, service: Service, revision: int) -> ServiceFailedError:
    message = f"{what}: {reason.rstrip('.')}." if reason else f"{what}."
    if "skybus serve logs" in message:
        return ServiceFailedError(message)
    which = max(_failed(service, revision), default="--controller")
    flag = f" --workspace {service.workspace}" * (service.workspace != "default")
    hint = f"See `skybus serve logs {service.name} {which} --no-follow{flag}`."
    return ServiceFailedError(message, hint)
