"""Puts a task with a deadline to the policy, from what has been measured of it. Pure."""

from datetime import datetime, timedelta

from skybus_jobs import deadlines
from skybus_jobs.deadlines import Choice, Situation
from skybus_jobs.managed import expanding
from skybus_jobs.managed.records import Scene, Turn
from skybus_shared.contracts.managed import Step

_USUAL_SPOT_RATIO = 1 / 3
_START_MARGIN = 1.5


class Race:
    def __init__(self, turn: Turn, scene: Scene, deadline: datetime) -> None:
        self._turn, self._memory, self._now = turn, turn.memory, scene.now
        self._elapsed = (scene.now - scene.job.begun_at).total_seconds()
        self._time_left = (deadline - scene.now).total_seconds()
        self._work = estimate_of(turn.step)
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

    def choose(self, running: Choice) -> Choice:
        """Spot is known only by trying, so it is taken to be there whenever a try is due."""
        memory = self._memory
        if memory.has_no_spot:
            return Choice.ON_DEMAND
        choice = deadlines.choose(self._situation(running))
        if not self._has_overrun():
            return choice
        # Nobody knows how much is left, so no time is spent on moving or on waiting.
        if running is not Choice.WAIT:
            return running
        return Choice.ON_DEMAND if choice is Choice.WAIT else choice

    @property
    def is_pressed(self) -> bool:
        """Whether there is no more time to wait for a spot machine that is on its way."""
        return self._spare() < 0

    @property
    def can_risk_spot(self) -> bool:
        """Whether a start on spot could come to nothing, and on-demand still be in time."""
        return self._spare() >= self._restart()

    def _situation(self, running: Choice) -> Situation:
        memory, step = self._memory, self.step.total_seconds()
        if running is Choice.SPOT:
            # The policy stays on spot once a restart would be late. So our margins, with one for a
            # late look, count as time until the next look: they bring the move forward instead.
            restart = self._start() + step
            step += self._restart() - restart + step
        else:  # Going onto spot also stakes the work between two checkpoints.
            restart = self._restart() + memory.longest_gap
        spot, on_demand = memory.spot_price, memory.on_demand_price
        return Situation(
            elapsed=self._elapsed,
            time_left=self._time_left,
            work=self._work,
            work_left=self._work_left(),
            restart=restart,
            step=step,
            running=running,
            starting_left=0,
            spot_available=memory.try_spot_at is None or memory.try_spot_at <= self._now,
            spot_price_ratio=spot / on_demand if spot and on_demand else _USUAL_SPOT_RATIO,
            history=memory.spot_history,
        )

    def _spare(self) -> float:
        return self._time_left - self._work_left() - self._restart() - self.step.total_seconds()

    def _has_overrun(self) -> bool:
        ranks = self._turn.attempt.progress if self._turn.attempt else []
        ran_at = max((rank.ran_at for rank in ranks if rank.ran_at), default=self._now)
        return self._memory.work_saved + (self._now - ran_at).total_seconds() > self._work

    def _work_left(self) -> float:
        """For a new machine."""
        done = self._memory.work_saved + work_saved_by(self._turn)
        return max(self._work - done, self.step.total_seconds())

    def _start(self) -> float:
        """From asking for a cluster to `run`: as measured, or else a guess."""
        return self._memory.longest_start or min(max(self._work / 10, 5), 600)

    def _restart(self) -> float:
        margin = _START_MARGIN if self._memory.longest_start else 1
        return self._start() * margin + self.step.total_seconds()


def estimate_of(step: Step) -> float:
    demand = step.demand
    return max(r.estimated_duration or demand.estimated_duration or 0 for r in demand.resources)


def work_saved_by(turn: Turn) -> float:
    """The seconds of `run` that the present attempt has stored. Each node's own clock is used."""
    ranks = turn.attempt.progress if turn.attempt else []
    spans = [rank.saved_at - rank.ran_at for rank in ranks if rank.saved_at and rank.ran_at]
    return max(min(spans).total_seconds(), 0) if spans else 0
