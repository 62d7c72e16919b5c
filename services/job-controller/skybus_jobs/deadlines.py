"""Whether a job with a deadline runs on spot, runs on demand or waits. Pure.

Safety rests on `_spare` alone: no choice may use more slack than that, whatever spot does. The
estimates only pick among safe choices, so a wrong one costs money and never the deadline.
"""

from dataclasses import dataclass
from enum import StrEnum
from math import inf, sqrt

from skybus_jobs.spot_history import SpotHistory

__all__ = ["Choice", "Situation", "SpotHistory", "choose"]

# Chosen on synthetic traces of many kinds and time scales, where the cost is flat around them.
_PRIOR_SPACING = 3  # Between useful spells, in geometric means of the work and the restart.
_SCARCITY_WEIGHT = 3
_NEGLIGIBLE_PRICE = 1 / 8
_RISKY_RESTARTS = 4  # A spell that outlasts this many has about paid for itself.

_NEVER_NEGATIVE = ("work", "work_left", "restart", "step", "starting_left", "spot_price_ratio")


class Choice(StrEnum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"
    WAIT = "wait"


@dataclass(frozen=True)
class Situation:
    """All times are in seconds."""

    elapsed: float
    time_left: float
    work: float
    """The whole estimate."""
    work_left: float
    """What a new machine would have to do, so it includes work that is not saved yet."""
    restart: float
    """How long any start takes: billed, without progress."""
    step: float
    """How long until the policy is surely asked again."""
    running: Choice
    """WAIT if the job has no machine, as just after a preemption."""
    starting_left: float
    spot_available: bool
    spot_price_ratio: float
    """The spot price divided by the on-demand price."""
    history: SpotHistory

    def __post_init__(self) -> None:
        for name in _NEVER_NEGATIVE:
            if not 0 <= getattr(self, name) < inf:
                raise ValueError(f"{name} must be finite and at least 0, not {getattr(self, name)}")


def choose(situation: Situation) -> Choice:
    if situation.spot_available:
        if situation.running is Choice.SPOT:
            return Choice.SPOT if _may_stay_on_spot(situation) else Choice.ON_DEMAND
        if _spare(situation) >= situation.restart and _spot_pays(situation):
            return Choice.SPOT
    if situation.running is not Choice.ON_DEMAND and _spare(situation) >= 0:
        return Choice.WAIT if _waiting_pays(situation) else Choice.ON_DEMAND
    return Choice.ON_DEMAND


def _spare(now: Situation) -> float:
    """The slack that would remain if the next step were lost and on-demand then started."""
    return now.time_left - now.work_left - now.step - now.restart


def _may_stay_on_spot(now: Situation) -> bool:
    if now.time_left < now.work_left + now.restart:  # Too late for on-demand to be in time.
        return now.starting_left < now.restart
    return _spare(now) >= now.starting_left


def _spot_pays(now: Situation) -> bool:
    """Whether the present spell should save more than it costs to move there, and back."""
    history, discount = now.history, 1 - now.spot_price_ratio
    unwatched = max(0.0, now.elapsed - (history.last_seen or 0.0))
    if history.available and unwatched <= now.step:
        age = guess = history.age(now.elapsed)
    else:
        # Only trying will tell. Hope grows with the time since the last look, so a try is sure
        # to come, and rarer tries mostly land in the longer spells.
        age, guess = 0.0, unwatched
    lasts = _time_to_end(history.spells, age, now.restart + guess, _RISKY_RESTARTS * now.restart)
    cost = now.restart * now.spot_price_ratio
    if now.running is Choice.ON_DEMAND:
        lasts = min(lasts, now.work_left)
        given_up = now.restart - now.starting_left
        cost += given_up + (now.restart + given_up) * _price_of_slack(now)
    return discount > 0 and lasts * discount >= cost


def _waiting_pays(now: Situation) -> bool:
    """Sitting out an outage spends slack, and saves one on-demand start."""
    age = 0.0 if now.history.available else now.history.age(now.elapsed)
    lasts = _time_to_end(now.history.outages, age, now.restart + age, inf)
    return now.spot_price_ratio < 1 and lasts * _price_of_slack(now) <= now.restart


def _price_of_slack(now: Situation) -> float:
    """What a second of slack is worth, in seconds of on-demand.

    Each spell of spot yet to come takes two restarts to use. Slack well beyond that is free, as
    it is worth nothing at the deadline; the price climbs as those restarts come to need it all.
    """
    if now.restart == 0 or now.work_left == 0:
        return 0.0
    history, round_trip, work = now.history, 2 * now.restart, max(now.work, now.work_left)
    useful = sum(spell * (1 - now.spot_price_ratio) > round_trip for spell in history.spells)
    watched = sum(history.spells) + sum(history.outages) + history.age(now.elapsed)
    # The prior counts as one job's length of watching.
    rate = (useful + sqrt(work / now.restart) / _PRIOR_SPACING) / (watched + work)
    scarcity = rate * now.work_left * round_trip / (_spare(now) + now.restart)
    return max(0.0, _SCARCITY_WEIGHT * scarcity**2 - _NEGLIGIBLE_PRICE)


def _time_to_end(lengths: tuple[float, ...], age: float, guess: float, horizon: float) -> float:
    """Time survived per ending, among the spells that reached this age, over the next `horizon`.

    The guess counts as one more spell.
    """
    survived, endings = guess, 1
    for length in lengths:
        if length > age:
            survived += min(length - age, horizon)
            endings += length - age <= horizon
    return survived / endings
