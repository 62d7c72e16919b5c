"""Whether a job with a deadline runs on spot, runs on demand or waits. Pure."""

from dataclasses import dataclass
from enum import StrEnum
from math import sqrt

from skybus_jobs.spot_history import SpotHistory

__all__ = ["Choice", "Situation", "SpotHistory", "choose"]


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
    work_left: float
    restart: float
    step: float
    running: Choice
    starting_left: float
    spot_available: bool
    spot_price_ratio: float
    history: SpotHistory


def choose(situation: Situation) -> Choice:
    now = situation
    slack = now.time_left - now.work_left
    spare = slack - now.restart - now.step
    if now.spot_available and now.running is Choice.SPOT:
        too_late_to_move = slack < now.restart and now.starting_left < now.restart
        return Choice.SPOT if spare >= now.starting_left or too_late_to_move else Choice.ON_DEMAND
    if now.spot_available and spare >= now.restart and now.spot_price_ratio < 1:
        return Choice.SPOT
    reserve = 4 * sqrt(now.restart * max(now.work_left, 0))
    if now.running is not Choice.ON_DEMAND and spare >= reserve and now.spot_price_ratio < 1:
        return Choice.WAIT
    return Choice.ON_DEMAND
