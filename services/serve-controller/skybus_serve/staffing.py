"""Which replicas to launch, and which to let go. Pure."""

import math
from collections import Counter
from datetime import timedelta

from skybus_serve import autoscaling
from skybus_serve.records import MAX_FAILURES, Market, Member, Record, Turn
from skybus_shared import fit
from skybus_shared.contracts.base import new_id
from skybus_shared.contracts.clusters import cluster_name
from skybus_shared.contracts.placement import Spread
from skybus_shared.contracts.serving import ReplicaStatus, Revision

_SURGE = 0.25  # The share of its replicas that a rolling update starts at a time.
_PLACING = timedelta(seconds=5)
_SHUNNED_FOR = timedelta(hours=1)


def target(record: Record) -> int:
    """With the spares. A service that is asleep has none."""
    size = record.state.size
    return size + record.current.scaling.num_overprovision if size else 0


def staff(turn: Turn) -> None:
    state = turn.state
    own = [m for m in state.members if m.counts and m.revision == state.revision]
    wanted = _wanted(turn, turn.record.current, state.size, own)
    state.is_spot_short &= _ready_on_spot(own) < wanted.get("spot", 0)
    # Until the new revision has a ready replica, the old one is the service.
    is_awaited = state.is_updating and state.size and not any(member.is_ready for member in own)
    caretaker = state.fallback if is_awaited else None
    _retire_old(turn, own, caretaker)
    _retire_surplus(turn, own, wanted)
    _retire_failing(turn)
    _launch(turn, [member for member in own if member.counts], wanted)
    if caretaker and state.old_failures < MAX_FAILURES:
        _keep_up(turn, caretaker)


def _wanted(turn: Turn, revision: Revision, size: int, own: list[Member]) -> dict[Market, int]:
    total = size + revision.scaling.num_overprovision if size else 0
    if _first_market(revision) == "as_written":
        return {"as_written": total}
    base = min(revision.scaling.base_ondemand_fallback_replicas, total)
    missing = max(total - base - _ready_on_spot(own), 0)
    # Spot replicas that are merely starting get no stand-ins, or each would be paid for twice.
    is_covered = turn.state.is_spot_short and revision.scaling.dynamic_ondemand_fallback
    cover = min(missing, max(size - base, 0)) if is_covered else 0
    return {"spot": total - base, "on_demand": base + cover}


def _ready_on_spot(members: list[Member]) -> int:
    return sum(member.is_ready and member.market == "spot" for member in members)


def _first_market(revision: Revision) -> Market:
    spot, scaling = [each.use_spot for each in revision.mould.demand.resources], revision.scaling
    falls_back = scaling.base_ondemand_fallback_replicas or scaling.dynamic_ondemand_fallback
    return "spot" if all(spot) or (any(spot) and falls_back) else "as_written"


def _retire_old(turn: Turn, own: list[Member], caretaker: int | None) -> None:
    state, ready = turn.state, sum(member.is_ready for member in own)
    old = [m for m in state.members if m.counts and m.revision != state.revision]
    serving = _best_first(turn, [member for member in old if member.has_served])
    is_rolling = state.update is None or state.update.mode == "rolling"
    if ready >= state.size:
        serving = []
    elif ready and is_rolling:
        serving = serving[: target(turn.record) - ready]
    kept = {member.id for member in serving}
    for member in old:
        if member.id not in kept and member.revision != caretaker:
            turn.dismiss(member, f"revision {state.revision} takes its place")


def _retire_surplus(turn: Turn, own: list[Member], wanted: dict[Market, int]) -> None:
    ready, seen = sum(member.is_ready for member in own), Counter[Market]()
    surplus = []
    for member in _best_first(turn, own):
        seen[member.market] += 1
        if seen[member.market] > wanted.get(member.market, 0):
            surplus.append(member)
    for member in reversed(surplus):
        if not member.is_ready or ready > turn.state.size:
            ready -= member.is_ready
            turn.dismiss(member, "it is no longer needed")


def _retire_failing(turn: Turn) -> None:
    """Those that are about to be preempted, or are out of contact."""
    members = turn.state.members
    is_covered = sum(m.is_ready and m.counts for m in members) >= turn.state.size
    for member in (each for each in members if not (each.counts or each.departure)):
        if member.closes_at is None:
            if is_covered:
                turn.dismiss(member, member.reason or "it is out of contact")
        elif is_covered or not member.is_ready or turn.has_come(member.closes_at):
            turn.dismiss(member, member.reason or "it will be preempted", ReplicaStatus.PREEMPTED)


def _best_first(turn: Turn, members: list[Member]) -> list[Member]:
    """What is ready and strong, in a zone of its own, and has run the longest."""
    scaling, crowding, seen = turn.record.current.scaling, {}, Counter[str | None]()
    for member in sorted(members, key=lambda member: (not member.is_ready, member.id)):
        seen[place := _spot_place(member)] += 1
        crowding[member.id] = seen[place] if place else 0

    def rank(member: Member) -> tuple[object, ...]:
        progress = not member.is_ready, member.running_at is None, member.is_starved
        capacity = autoscaling.capacity(member.machine, scaling)
        return *progress, -capacity, crowding[member.id], member.id

    return sorted(members, key=rank)


def _launch(turn: Turn, own: list[Member], wanted: dict[Market, int]) -> None:
    state = turn.state
    if state.has_given_up:
        return
    if (markets := _vacancies(turn, own, wanted)) and turn.has_come(state.resume_at):
        for market in markets[: _room(turn, own, len(markets))]:
            _hire(turn, state.revision, market)


def _keep_up(turn: Turn, number: int) -> None:
    state, revision = turn.state, turn.record.revisions[number]
    old = [m for m in state.members if m.counts and m.revision != state.revision]
    size = autoscaling.within(max(state.size, state.size_before), revision.scaling)
    if sum(not member.is_starved for member in old) < size:
        for market in _vacancies(turn, old, _wanted(turn, revision, size, old)):
            _hire(turn, number, market)


def _vacancies(turn: Turn, own: list[Member], wanted: dict[Market, int]) -> list[Market]:
    have = Counter(member.market for member in own)
    short = {market: count - have[market] for market, count in wanted.items()}
    if short.get("spot", 0) > 0:
        # To spread them, it must be known where the last ones went.
        placing = (m.created_at + _PLACING for m in own if m.spread and _is_being_placed(m))
        if not all(map(turn.has_come, (turn.state.spot_resume_at, *placing))):
            short["spot"] = 0
    return [market for market, count in short.items() for _ in range(count)]


def _is_being_placed(member: Member) -> bool:
    return member.machine is None and not member.is_starved


def _room(turn: Turn, own: list[Member], needed: int) -> int:
    state, total = turn.state, target(turn.record)
    starting = sum(member.ready_at is None and not member.is_starved for member in own)
    if state.failed_at and not any(m.is_ready and m.created_at > state.failed_at for m in own):
        return max(1 - starting, 0)  # One is enough to find out whether the fault is over.
    old = sum(m.counts and m.revision != state.revision for m in state.members)
    if not (old and state.update and state.update.mode == "rolling"):
        return needed
    missing = total - old - sum(member.is_ready for member in own)
    return max(max(math.ceil(total * _SURGE), missing) - starting, 0)


def _hire(turn: Turn, revision: int, market: Market) -> None:
    state, cluster_id = turn.state, new_id()
    state.last_id += 1
    member = Member(
        id=state.last_id,
        revision=revision,
        recipe=revision,
        market=market,
        spread=_spread(turn, revision) if market != "on_demand" else None,
        cluster_id=cluster_id,
        cluster=cluster_name(turn.record.published.name, state.last_id, cluster_id),
        job_uid=new_id(),
        created_at=turn.scene.now,
    )
    state.members.append(member)
    turn.orders.append(member)
    words = {"spot": " on spot", "on_demand": " on demand", "as_written": ""}[market]
    turn.notes.append(
        f"Launching replica {member.id} of revision {revision}{words}, as cluster {member.cluster}"
    )


def _spread(turn: Turn, number: int) -> Spread | None:
    state, revision = turn.state, turn.record.revisions[number]
    if not any(each.use_spot for each in revision.mould.demand.resources):
        return None
    recent = turn.scene.now - _SHUNNED_FOR
    state.preempted = {place: at for place, at in state.preempted.items() if at > recent}
    peers = [m for m in state.members if m.counts and m.revision == number and m.spread]
    return Spread(
        taken=Counter(filter(None, map(_spot_place, peers))),
        ahead=sum(peer.machine is None for peer in peers),
        shunned=sorted(state.preempted) if revision.scaling.spot_placer else [],
    )


def _spot_place(member: Member) -> str | None:
    return fit.spell_place(member.machine) if member.machine and member.machine.use_spot else None
