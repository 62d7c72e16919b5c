"""Whether a job's estimates still fit before its deadlines. Pure."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from skybus_jobs.managed import expanding
from skybus_jobs.managed.graph import Tally
from skybus_jobs.managed.racing import estimate_of
from skybus_jobs.managed.records import Stage, Turn
from skybus_shared.contracts.attempts import Phase
from skybus_shared.contracts.managed import Blueprint, Step


class Risk(NamedTuple):
    at: datetime  # From when the deadline is at risk, if nothing changes.
    why: str


def first_risk(
    blueprint: Blueprint, begun_at: datetime, turns: Sequence[Turn], tallies: Sequence[Tally]
) -> Risk | None:
    return min(_risks(blueprint, begun_at, turns, tallies), default=None)


def _risks(
    blueprint: Blueprint, begun_at: datetime, turns: Sequence[Turn], tallies: Sequence[Tally]
) -> Iterator[Risk]:
    for tally in tallies:
        step = blueprint.steps[tally.step]
        deadline = expanding.deadline_of(step, begun_at)
        if deadline and tally.stage in (Stage.WAITING, Stage.QUEUED) and not tally.is_cancelled:
            yield _not_running(step, deadline, estimate_of(step))
    for turn in turns:
        deadline = expanding.deadline_of(turn.step, begun_at)
        if deadline and not (turn.task.status.is_final or turn.task.cancelled):
            yield _of_active(turn, deadline)


def _of_active(turn: Turn, deadline: datetime) -> Risk:
    step, ranks = turn.step, turn.attempt.progress if turn.attempt else []
    left = max(estimate_of(step) - turn.memory.work_saved, 0)
    ran_at = max((rank.ran_at for rank in ranks if rank.ran_at), default=None)
    if ran_at is None:
        return _not_running(step, deadline, left)
    if all(rank.phase is Phase.SAVE or rank.outcome for rank in ranks):
        return _risk(deadline, step, "is still saving its results", deadline)
    end = ran_at + timedelta(seconds=left)
    if end > deadline:
        return _risk(ran_at, step, f"is expected to end at {_spell(end)}", deadline)
    # One that overruns is taken to need as long again as it has overrun.
    return _risk(end + (deadline - end) / 2, step, "has overrun its estimated_duration", deadline)


def _not_running(step: Step, deadline: datetime, left: float) -> Risk:
    latest = deadline - timedelta(seconds=left)
    return _risk(latest, step, f"had to be running by {_spell(latest)}", deadline)


def _risk(at: datetime, step: Step, what: str, deadline: datetime) -> Risk:
    who = f"task {step.name}" if step.name else "it"
    return Risk(at, f"{who} {what}, and is due at {_spell(deadline)}")


def _spell(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
