"""The rules of a volume's life. Pure."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from skybus_provisioner.providers.protocol import Fault, Rejected, Unfinished
from skybus_provisioner.providers.volumes import FoundVolume
from skybus_provisioner.volumes.records import VolumeRecord, VolumeWaiter
from skybus_shared.contracts.base import Owned, Problem, ProblemCode, Refusal
from skybus_shared.contracts.volumes import MAX_USERS_SHOWN, Volume, VolumeOrder
from skybus_shared.contracts.volumes import VolumeStatus as Status
from skybus_shared.fit import is_named

CREATE_WAIT = timedelta(minutes=10)
DELETE_WAIT = timedelta(minutes=2)  # Then it counts as trouble, though the deleting goes on.


class Step(Enum):
    WAIT = auto()
    OBSERVE = auto()
    CREATE = auto()
    DELETE = auto()


def may_exist(volume: VolumeRecord) -> bool:
    """Whether its provider has anything to tell that matters."""
    if volume.order.terms.use_existing:
        return volume.request is not None and volume.deleting_since is None
    return volume.called_at is not None


def decide(volume: VolumeRecord, seen: FoundVolume | None, now: datetime) -> Step:
    if volume.deleting_since:
        if may_exist(volume) and seen:
            return Step.DELETE
        is_unsettled = volume.settles_at is not None and now < volume.settles_at
        return Step.WAIT if is_unsettled else Step.OBSERVE
    # One that has been ready is never made again: an empty one would take its place unnoticed.
    is_unmade = not (seen or volume.found or volume.order.terms.use_existing)
    return Step.CREATE if is_unmade else Step.OBSERVE


def observe(volume: VolumeRecord, step: Step, seen: FoundVolume | None, now: datetime) -> None:
    """With what the provider said after the step."""
    volume.trouble, volume.awaiting = None, None
    if seen:
        volume.settles_at = None
    if step is Step.WAIT:
        volume.awaiting = "making sure that it was never made"
    elif volume.deleting_since:
        if seen and may_exist(volume):
            _wait(volume, seen.remark or "waiting for it to go", now)
        else:
            volume.gone = True
    elif volume.found:
        volume.found, volume.is_missing = seen or volume.found, not (seen and seen.is_ready)
    elif seen and seen.is_ready:
        volume.found = seen
    elif seen and seen.is_broken:
        fail(volume, Rejected(seen.remark or "its provider gave up on it", scope="zone"), now)
    elif seen is None and volume.order.terms.use_existing:
        path = volume.order.terms.config.host_path
        cause = f"there is no folder {path}" if path else "its provider has none by that name"
        fail(volume, Rejected(cause), now, "not-found")
    else:
        _wait(volume, (seen and seen.remark) or "waiting for its provider", now)


def require_unowned(adopted: VolumeRecord, alike: Iterable[VolumeRecord]) -> None:
    """`alike` are the listed volumes whose resource is, or holds, the one to be adopted."""
    assert adopted.request is not None
    for other in alike:
        assert other.request is not None
        terms = other.request.terms
        if terms.use_existing or terms.type != adopted.request.terms.type:
            continue
        if terms.config.host_path and not (
            terms.config.cleanup_on_deletion and other.request.region == adopted.request.region
        ):
            continue
        is_near = other.workspace == adopted.workspace
        whose = f"volume {other.name}" if is_near else "another workspace's volume"
        raise Rejected(f"it belongs to {whose}, and would be destroyed with that")


def suffer(volume: VolumeRecord, error: Exception, now: datetime) -> None:
    cause = str(error) or "there was no answer"
    if isinstance(error, Unfinished):
        _wait(volume, cause, now)
    elif volume.deleting_since:
        volume.trouble, volume.gone = cause, volume.purge
    elif volume.found is None and isinstance(error, Rejected):
        fail(volume, error, now)
    elif volume.found is None:
        volume.trouble = cause
        _wait(volume, cause, now)


def _wait(volume: VolumeRecord, why: str, now: datetime) -> None:
    volume.awaiting = why
    if volume.deleting_since:
        if now > volume.deleting_since + DELETE_WAIT:
            volume.trouble, volume.gone = why, volume.purge
    elif volume.begun_at and volume.found is None and now > volume.begun_at + CREATE_WAIT:
        fail(volume, Rejected(why, scope="zone"), now)


def fail(
    volume: VolumeRecord, error: Rejected, now: datetime, code: ProblemCode = "provider-failed"
) -> None:
    verb = "adopt" if volume.order.terms.use_existing else "make"
    cause = f"not {verb} volume {volume.name}: {str(error).rstrip('.')}"
    code = code if error.kind == "rejection" else "no-capacity"
    give_up(volume, Problem(code=code, detail=f"Could {cause}."), now)
    volume.fault = error.as_fault().model_copy(update={"reason": f"could {cause}"})


def give_up(volume: VolumeRecord, problem: Problem, now: datetime) -> None:
    volume.problem = problem
    volume.fault = Fault(reason=problem.detail.rstrip("."), kind="rejection", scope="cloud")
    discard(volume, now)


def discard(volume: VolumeRecord, now: datetime) -> None:
    if volume.deleting_since is None:
        volume.deleting_since, volume.trouble, volume.awaiting = now, None, None


def answer_to(waiter: VolumeWaiter, volume: VolumeRecord) -> tuple[bool, Problem | None]:
    """Whether the request has ended, and with what problem."""
    name = volume.name
    if waiter.deletes:
        if volume.gone or not volume.trouble:
            return volume.gone, None
        hint = "Skybus goes on trying. `--purge` forgets it, and leaves it with its provider."
        detail = f"Volume {name} is not deleted yet: {volume.trouble}."
        return True, Problem(code="provider-failed", detail=detail, hint=hint)
    if volume.problem:
        return volume.gone or volume.trouble is not None, volume.problem
    if volume.deleting_since:
        return True, Problem(code="conflict", detail=f"Volume {name} was deleted meanwhile.")
    if volume.is_missing:
        hint = f"Bring it back, or run `skybus volumes delete {name}`."
        return True, Problem(code="conflict", detail=f"Volume {name} has been lost.", hint=hint)
    return volume.found is not None, None


def new(asker: Owned, order: VolumeOrder, volume_id: str, now: datetime) -> VolumeRecord:
    return VolumeRecord(
        **asker.ownership(), id=volume_id, order=order, created_at=now, begun_at=now
    )


def require_same(volume: VolumeRecord, shown: Volume, order: VolumeOrder) -> None:
    name = order.name
    if volume.cluster_id:
        raise Refusal("conflict", f"Volume {name} exists, and goes with cluster {volume.cluster}.")
    if volume.order != order and (key := difference(shown, volume.order, order)):
        hint = f"A volume cannot be changed. Use another name, or `skybus volumes delete {name}`."
        raise Refusal("conflict", f"Volume {name} exists, and differs in its {key}.", hint)


def difference(volume: Volume, had: VolumeOrder, asked: VolumeOrder) -> str | None:
    """What an order asks of an existing volume that it is not. What it leaves out fits."""
    for key in "cloud", "region", "zone":
        if not is_named(getattr(asked, key), getattr(volume, key), getattr(had, key)):
            return key
    if asked.terms.use_existing:  # The rest is then the provider's to say.
        return "type" if asked.terms.type not in (None, volume.type) else None
    config = dict(had.terms.config) | {"access_mode": volume.access_mode}
    facts = {"type": volume.type, "size": volume.size, "labels": volume.labels} | config
    written = {key: getattr(asked.terms, key) for key in ("type", "size", "labels")}
    written |= dict(asked.terms.config)
    return next((key for key, new in written.items() if new not in (None, {}, facts[key])), None)


def public(volume: VolumeRecord, users: Sequence[str], version: int) -> Volume:
    request, found = volume.request, volume.found
    terms, place = (request.terms, request) if request else (volume.order.terms, volume.order)
    status, reason = _summarise(volume, in_use=bool(users))
    return Volume(
        **volume.ownership(),
        id=volume.id,
        name=volume.name,
        version=version,
        status=status,
        reason=reason,
        type=terms.type,
        cloud=volume.cloud or volume.order.cloud,
        region=place.region,
        zone=place.zone,
        size=(found and found.size) or terms.size,
        access_mode=(found and found.access_mode) or volume.access_mode or terms.config.access_mode,
        use_existing=terms.use_existing,
        labels=terms.labels,
        resource=found.id if found else None,
        cluster=None if volume.lasts else volume.cluster,
        used_by=[] if volume.deleting_since else list(dict.fromkeys(users))[:MAX_USERS_SHOWN],
        hourly_price=volume.hourly_price,
        created_at=volume.created_at,
        last_used_at=volume.last_used_at,
    )


def _summarise(volume: VolumeRecord, *, in_use: bool) -> tuple[Status, str | None]:
    doing = f"retrying after: {volume.trouble}" if volume.trouble else volume.awaiting
    if volume.gone:
        purged = volume.trouble and f"it was forgotten, after: {volume.trouble}"
        return Status.DELETED, purged or (volume.fault.reason if volume.fault else None)
    if volume.deleting_since:
        return Status.DELETING, doing
    if volume.found is None:
        return Status.CREATING, doing
    if volume.is_missing:
        is_there = not volume.found.is_ready
        return Status.NOT_READY, (is_there and volume.found.remark) or "its provider has lost it"
    return Status.IN_USE if in_use else Status.READY, volume.found.remark
