"""How many workers a pool wants, and which of them should go. Pure."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from skybus_jobs.pools import seating
from skybus_jobs.pools.records import Hand, Line, PoolState
from skybus_shared.contracts.pools import WorkerStatus

MAX_FAILURES = 3  # Of a revision that has never worked.
_STAYING = (
    *(WorkerStatus.PROVISIONING, WorkerStatus.STARTING),
    *(WorkerStatus.READY, WorkerStatus.NOT_READY),
)


def has_failed(state: PoolState) -> bool:
    return state.failures >= MAX_FAILURES and not state.has_worked


def staying(state: PoolState) -> list[Hand]:
    return [h for h in state.hands if h.status in _STAYING and h.revision == state.revision]


def to_drain(state: PoolState, busy: Mapping[str, int]) -> list[tuple[Hand, str]]:
    """Those over the pool's limit, and those of an old revision whose turn has come."""

    def usefulness(hand: Hand) -> tuple[int, bool, int]:
        return busy.get(hand.cluster_id, 0), hand.status is WorkerStatus.READY, -hand.number

    new = sorted(staying(state), key=usefulness, reverse=True)
    old = [h for h in state.hands if h.status in _STAYING and h.revision != state.revision]
    old = sorted(old, key=usefulness, reverse=True)
    size = _within_limits(state, state.size)
    missing = size - sum(hand.status is WorkerStatus.READY for hand in new)
    makes_room = any(hand.is_starved for hand in new)  # The old ones may have all the hardware.
    kept = max(missing - makes_room if state.mode == "rolling" else size * (missing > 0), 0)
    retired = [hand for place, hand in enumerate(old) if place >= kept or not hand.is_set_up]
    return [
        *((hand, "the pool was made smaller") for hand in new[state.scaling.max_workers :]),
        *((hand, "the pool was updated") for hand in retired),
    ]


def wanted(
    state: PoolState, nodes: int, busy: int, lines: Sequence[Line], jobs_per_node: int
) -> int:
    """The workers that are busy, and as many more as all that is queued would fill."""
    queued = sum(line.count for line in lines)
    # The first worker shows what one holds, well before it is up.
    if queued < state.scaling.queue_length_threshold or state.shape is None:
        return _within_limits(state, max(busy, bool(queued)))
    filled = sum(
        math.ceil(line.count / takes) if line.ask.writer else line.count / takes
        for line in lines
        if (takes := seating.fit_into_one(state.shape, nodes, line.ask, jobs_per_node))
    )
    return _within_limits(state, max(busy + math.ceil(round(filled, 6)), bool(queued)))


def to_launch(state: PoolState, now: datetime) -> tuple[int, datetime | None]:
    """How many to launch now, and when that may change. It notes a shortage in `state`."""
    scaling, have = state.scaling, len(staying(state))
    old = [h for h in state.hands if h.revision != state.revision and not h.released]
    have += len(old[1:]) if state.mode == "rolling" else 0
    state.short_since = (state.short_since or now) if state.size > have else None
    if state.short_since is None or has_failed(state):
        return 0, None
    if state.resume_at and state.resume_at > now:
        return 0, state.resume_at
    due = state.short_since + timedelta(seconds=scaling.upscale_delay_seconds)
    if due <= now or not have or old:
        return state.size - have, None
    return max(scaling.min_workers - have, 0), due


def to_remove(state: PoolState, now: datetime) -> tuple[list[Hand], datetime | None]:
    """The idle ones that it has no use for, and when there may be more."""
    delay, hands = timedelta(seconds=state.scaling.downscale_delay_seconds), staying(state)
    idle = sorted((h.idle_since + delay, h.number, h) for h in hands if h.idle_since)
    surplus = idle[: max(len(hands) - state.size, 0)]
    later = min((due for due, *_ in surplus if due > now), default=None)
    return [hand for due, _, hand in surplus if due <= now], later


def _within_limits(state: PoolState, count: int) -> int:
    return min(max(count, state.scaling.min_workers), state.scaling.max_workers)
