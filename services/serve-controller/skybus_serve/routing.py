"""Which replicas get requests, and when one that is leaving has finished its last. Pure."""

from datetime import timedelta

from skybus_serve import autoscaling
from skybus_serve.records import MAX_FAILURES, Departure, Member, Turn
from skybus_serve.routes import Route, Target

_ROLL_CALL = timedelta(seconds=2)  # After a start, for every load balancer to be heard from.
_UNHEARD = timedelta(minutes=10)  # A load balancer that is cut off may still be sending requests.


def route(turn: Turn) -> None:
    state, revision, shown = turn.state, turn.record.current, turn.record.published
    targets, is_withheld = [], _withholds_new(turn)
    for member in state.members:
        takes = member.is_ready and (
            member.has_served or not is_withheld or member.revision != state.revision
        )
        member.has_served |= takes
        if member.place and member.has_served and (not member.departure or _may_drain(member)):
            weight = autoscaling.capacity(member.machine, revision.scaling)
            until = member.closes_at
            targets.append(
                Target(
                    id=member.id,
                    place=member.place,
                    weight=weight,
                    takes_requests=takes,
                    until=until,
                )
            )
    is_failing = state.failures >= MAX_FAILURES or revision.scaling.max_replicas == 0
    wanted = Route(
        **shown.ownership(),
        uid=shown.uid,
        name=shown.name,
        version=state.route.version if state.route else 0,
        port=None if state.is_removed else state.port,
        balancing=revision.balancing,
        secrets_id=revision.secrets_id,
        window_seconds=revision.scaling.window_seconds,
        is_hopeless=is_failing and not any(target.takes_requests for target in targets),
        targets=targets,
    )
    if wanted != state.route:
        state.route = wanted = wanted.model_copy(update={"version": wanted.version + 1})
    for member in state.members:
        if member.departure and member.departure.route_version is None:
            member.departure.route_version = wanted.version


def release_drained(turn: Turn) -> None:
    for member in turn.state.members:
        departure = member.departure
        if departure and not departure.is_released and _is_drained(turn, member, departure):
            departure.is_released = True
            turn.orders.append(member)


def _withholds_new(turn: Turn) -> bool:
    """A blue-green update moves all traffic at once. Until then the old replicas have it."""
    state = turn.state
    if not (state.update and state.is_updating and state.update.mode == "blue_green"):
        return False
    return any(m.is_ready and m.has_served and m.revision != state.revision for m in state.members)


def _may_drain(member: Member) -> bool:
    return bool(member.departure and member.departure.drains and not member.departure.is_released)


def _is_drained(turn: Turn, member: Member, departure: Departure) -> bool:
    scene = turn.scene
    if not (member.has_served and departure.drains):
        return True
    if departure.route_version is None or not turn.has_come(scene.since + _ROLL_CALL):
        return False
    if not scene.reports or any(each.version < departure.route_version for each in scene.reports):
        member.reason = f"{departure.why}; waiting for the load balancer to let it go"
        return turn.has_come(max(departure.at, scene.since) + _UNHEARD)
    seconds = turn.record.current.balancing.drain_seconds
    if not any(report.in_flight.get(member.id) for report in scene.reports):
        changes = [each.inherited_at for each in scene.reports if each.inherited_at]
        unseen = [moment for moment in changes if moment > (member.ready_at or moment)]
        if unseen:
            member.reason = f"{departure.why}; the last load balancer may have had requests for it"
        return all(turn.has_come(moment + timedelta(seconds=seconds)) for moment in unseen)
    member.reason = f"{departure.why}; finishing its requests"
    departure.closed_at = departure.closed_at or scene.now
    if not turn.has_come(departure.closed_at + timedelta(seconds=seconds)):
        return False
    turn.notes.append(f"Cutting off replica {member.id}'s last requests after {seconds:g} seconds")
    return True
