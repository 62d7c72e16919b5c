"""Puts a task with a deadline to the policy, from what has been measured of it. Pure."""

from datetime import datetime, timedelta

from skybus_jobs import deadlines
from skybus_jobs.deadlines import Choice, Situation
from skybus_jobs.managed import expanding
from skybus_jobs.managed.records import Scene, Turn

_USUAL_SPOT_RATIO = 1 / 3
_START_MARGIN = 1.5


class Race:
    def __init__(self, turn: Turn, scene: Scene, deadline: datetime) -> None:
        self._turn, self._memory, self._now = turn, turn.memory, scene.now
        self._elapsed = (scene.now - scene.job.begun_at).total_seconds()
        self._time_left = (deadline - scene.now).total_seconds()
        demand = turn.step.demand
        self._work = max(
            each.estimated_duration or demand.estimated_duration or 0 for each in demand.resources
        )
        # Between looks, and also a job's time to checkpoint before it is moved.
        self.step = timedelta(seconds=min(max(self._work / 100, 0.5), 60))

    @classmethod
    def of(cls, turn: Turn, scene: Scene) -> "Race | None":
        deadline = expanding.deadline_of(turn.step, scene.job.begun_at)
        return cls(turn, scene, deadline) if deadline else None

    def saw_spot(self, *, available: bool) -> None:
        memory = self._memory
        memory.spot_history = memory.spot_history.seen(self._elapsed, available)
        memory.try_spot_at = None if available else self._now + 3 * self.step

    def lost_spot(self) -> None:
        """Another zone may well have some, so the next try is not put off."""
        self._memory.spot_history = self._memory.spot_history.seen(self._elapsed, False)

    def choose(self, running: Choice, *, spot_available: bool | None = None) -> Choice:
        """Spot is known only by trying, so it is taken to be there whenever a try is due."""
        memory = self._memory
        if memory.has_no_spot:
            return Choice.ON_DEMAND
        if spot_available is None:
            spot_available = memory.try_spot_at is None or memory.try_spot_at <= self._now
        prices = memory.spot_price, memory.on_demand_price
        situation = Situation(
            elapsed=self._elapsed,
            time_left=self._time_left,
            work=self._work,
            work_left=self._work_left(),
            restart=self._restart(running),
            step=self.step.total_seconds(),
            running=running,
            starting_left=0,
            spot_available=spot_available,
            spot_price_ratio=prices[0] / prices[1]
            if prices[0] and prices[1]
            else _USUAL_SPOT_RATIO,
            history=memory.spot_history,
        )
        return deadlines.choose(situation)

    @property
    def is_pressed(self) -> bool:
        """Whether there is no more time to wait for a spot machine that is on its way."""
        needed = self._work_left() + self._restart(Choice.SPOT) + self.step.total_seconds()
        return self._time_left < needed

    def _work_left(self) -> float:
        """For a new machine. A job that has outrun its estimate is taken to be nearly done."""
        done = self._memory.work_saved + work_saved_by(self._turn)
        return max(self._work - done, self.step.total_seconds())

    def _restart(self, running: Choice) -> float:
        """Going onto spot also stakes the work between two checkpoints. On it, that is counted."""
        memory = self._memory
        guess = min(max(self._work / 10, 5), 600)
        start = memory.longest_start * _START_MARGIN or guess
        stake = 0 if running is Choice.SPOT else memory.longest_gap
        return start + self.step.total_seconds() + stake


def work_saved_by(turn: Turn) -> float:
    """The seconds of `run` that the present attempt has stored. Each node's own clock is used."""
    ranks = turn.attempt.progress if turn.attempt else []
    spans = [rank.saved_at - rank.ran_at for rank in ranks if rank.saved_at and rank.ran_at]
    return max(min(spans).total_seconds(), 0) if spans else 0
