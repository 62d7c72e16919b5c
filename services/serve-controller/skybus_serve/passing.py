"""One pass over a service: its replicas, its size, its route, and what users see of it. Pure."""

from skybus_serve import autoscaling, life, routing, staffing, updating
from skybus_serve.records import MAX_FAILURES, Member, Record, Scene, Turn
from skybus_shared import fit
from skybus_shared.contracts.serving import ModelService, Replica, ServiceStatus

_FAILED_SHOWN = 5


def advance(record: Record, scene: Scene) -> Turn:
    turn, state = Turn(record, scene), record.state
    for member in list(state.members):
        life.review(turn, member)
    if state.is_removed:
        for member in state.members:
            turn.dismiss(member, "its service was taken down", drains=False)
    else:
        updating.stop_if_failing(turn)
        autoscaling.resize(turn)
        if state.size == 0 and not state.has_given_up:  # Its next wake is a fresh start.
            life.forgive(turn)
        staffing.staff(turn)
        updating.finish(turn)
    routing.release_drained(turn)
    routing.route(turn)
    return turn


def show(record: Record) -> ModelService:
    """The price and the traffic are left as they were."""
    state, revision = record.state, record.current
    ready = sum(member.is_ready for member in state.members)
    status, reason = _standing(record, ready)
    failed = [member for member in state.past if member.status.startswith("FAILED")]
    members = sorted([*state.members, *failed[-_FAILED_SHOWN:]], key=lambda member: member.id)
    return record.published.model_copy(
        update={
            "revision": state.revision,
            "revisions": sorted(record.revisions),
            "status": status,
            "reason": reason,
            "endpoint": None if state.is_removed else state.endpoint,
            "metrics_url": state.metrics_url,
            "resources": fit.spell_demand(revision.mould.demand),
            "scaling": revision.scaling,
            "load_balancing_policy": revision.balancing.policy,
            "update": state.update,
            "target_replicas": 0 if state.is_removed else staffing.target(record),
            "ready_replicas": ready,
            "replicas": [_replica(member) for member in members],
        }
    )


def _replica(member: Member) -> Replica:
    place, endpoint = member.place, None
    if place and place.address and not member.ended_at:
        host = f"[{place.address}]" if ":" in place.address else place.address
        endpoint = f"http://{host}:{place.port}"
    return Replica.model_validate(dict(member) | {"endpoint": endpoint})


def _standing(record: Record, ready: int) -> tuple[ServiceStatus, str | None]:
    state = record.state
    waiting = (m for m in state.members if m.reason and (state.is_removed or not m.departure))
    told = next((f"replica {member.id}: {member.reason}" for member in waiting), None)
    if state.is_removed:
        is_over = not state.members
        return (ServiceStatus.TERMINATED, None) if is_over else (ServiceStatus.SHUTTING_DOWN, told)
    failure = state.failure if state.failures else None
    if failure and state.has_given_up:
        failure = f"no more replicas are launched until it is updated or scaled, after {failure}"
    elif failure and state.resume_at and not told:
        failure = f"trying again from {state.resume_at:%H:%M:%S} UTC, after {failure}"
    shut = state.endpoint_error or (None if state.endpoint else "waiting for the load balancer")
    if ready:
        return ServiceStatus.READY, shut or failure
    if state.failures >= MAX_FAILURES:
        return ServiceStatus.FAILED, failure
    if state.size:
        return ServiceStatus.REPLICA_INIT, state.endpoint_error or failure or told
    return ServiceStatus.NO_REPLICA, shut
