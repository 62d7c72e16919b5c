"""How many replicas a service's traffic calls for. Pure."""

import math
from datetime import datetime, timedelta

from skybus_serve.records import State, Turn, Wish
from skybus_serve.routes import Report
from skybus_shared import accelerators
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.serving import ReplicaScaling, Traffic

_SLOW, _QUICK = 1.1, 0.5  # Of the target latency. In between, the size is left as it is.
_ROUNDING = 1e-9


def resize(turn: Turn) -> None:
    state, now, scaling = turn.state, turn.scene.now, turn.record.current.scaling
    _set_size(turn, within(state.size, scaling), "to keep within its limits")
    wished = wished_size(state, scaling, turn.scene.reports, now)
    if wished == state.size:
        state.wish = None
        return
    is_up = wished > state.size
    if state.size == 0:
        _set_size(turn, 1, "as a request has come")
    wish = state.wish if state.wish and state.wish.is_up == is_up else None
    # It shrinks only to the most that it needed at any time in the delay.
    size = max(wished, wish.size) if wish and not is_up else wished
    state.wish = Wish(is_up=is_up, since=wish.since if wish else now, size=size)
    delay = scaling.upscale_delay_seconds if is_up else scaling.downscale_delay_seconds
    if turn.has_come(state.wish.since + timedelta(seconds=delay)):
        _set_size(turn, within(size, scaling), f"at {_in_words(total(turn.scene.reports))}")
        state.wish = None


def wished_size(state: State, scaling: ReplicaScaling, reports: list[Report], now: datetime) -> int:
    """With no news of the traffic, or only part of it, nothing is taken away."""
    if not reports:
        return state.size
    traffic, needs = total(reports), [0]
    if any(each.held or each.in_flight or each.traffic.requests_per_second for each in reports):
        needs.append(1)
    if scaling.target_qps_per_replica:
        needs.append(_for_rate(state, scaling, traffic.requests_per_second))
    if scaling.target_concurrency_per_replica:
        needs.append(_ceil(traffic.in_flight / scaling.target_concurrency_per_replica))
    if scaling.target_latency_seconds:
        needs.append(_for_latency(state, scaling, traffic, now))
    if not all(report.is_whole for report in reports):
        needs.append(state.size)
    return within(max(needs), scaling)


def total(reports: list[Report]) -> Traffic:
    parts = [report.traffic for report in reports]
    return Traffic(
        requests_per_second=sum(part.requests_per_second for part in parts),
        errors_per_second=sum(part.errors_per_second for part in parts),
        in_flight=sum(part.in_flight for part in parts),
        latency_seconds=max(filter(None, (part.latency_seconds for part in parts)), default=None),
    )


def capacity(machine: Machine | None, scaling: ReplicaScaling) -> float:
    """Requests a second, where that differs by accelerator. One that is not listed is the least."""
    rates = scaling.target_qps_per_replica
    if not isinstance(rates, dict) or not rates:
        return 1
    for model, count in ((machine and machine.accelerators) or {}).items():
        for written in sorted(rates, key=lambda written: ":" not in written):
            name, _, amount = written.partition(":")
            if accelerators.key(name) == accelerators.key(model) and amount in ("", f"{count:g}"):
                return rates[written] * (1 if amount else count)
    return min(rates.values())


def _for_rate(state: State, scaling: ReplicaScaling, rate: float) -> int:
    if not isinstance(target := scaling.target_qps_per_replica, dict):
        return _ceil(rate / (target or 1))
    placed = [capacity(m.machine, scaling) for m in state.members if m.counts and m.machine]
    count = 0
    for each in sorted(placed, reverse=True):
        if rate > _ROUNDING:
            rate, count = rate - each, count + 1
    # The next machine is most likely of the kind that came last.
    return count + _ceil(max(rate, 0) / (placed[-1] if placed else capacity(None, scaling)))


def _for_latency(state: State, scaling: ReplicaScaling, traffic: Traffic, now: datetime) -> int:
    """Latency says nothing of how many would do, so each step waits for the last one's effect."""
    if traffic.latency_seconds is None:
        return state.size if traffic.in_flight else 0
    ratio = traffic.latency_seconds / (scaling.target_latency_seconds or 1)
    ready = sum(member.is_ready and member.counts for member in state.members)
    has_settled = now - (state.settled_at or now) >= timedelta(seconds=scaling.window_seconds)
    if ready < state.size or not has_settled:
        return state.size
    if ratio > _SLOW:
        return _ceil(state.size * min(ratio, 2))
    return state.size - (ratio < _QUICK)


def _set_size(turn: Turn, size: int, why: str) -> None:
    if size != turn.state.size:
        turn.notes.append(f"Scaling from {turn.state.size} to {size}, {why}")
        turn.state.size, turn.state.wish, turn.state.settled_at = size, None, turn.scene.now


def within(size: int, scaling: ReplicaScaling) -> int:
    return min(max(size, scaling.min_replicas), scaling.max_replicas)


def _ceil(value: float) -> int:
    return math.ceil(value - _ROUNDING)


def _in_words(traffic: Traffic) -> str:
    words = (
        f"{traffic.requests_per_second:.4g} requests a second, {traffic.in_flight:.3g} in flight"
    )
    return words + (f", {traffic.latency_seconds:.3g} s" if traffic.latency_seconds else "")
