"""When a deadline counts as at risk. The task needs 600 seconds, and is due at 1,000."""

import pytest

from skybus_jobs.managed import lateness
from skybus_jobs.managed.graph import Tally
from skybus_jobs.managed.records import Memory, Stage, TaskRecord, Turn
from skybus_jobs.records import Attempt, Rank
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.managed import Blueprint, ManagedStatus
from tests.rules.managed import START, at, demand, step

STEP = step(demand=demand(estimate=600), deadline=1000.0)


def active(ran_at=None, *, saved=0, phase=Phase.RUN, **task):
    attempt = None
    if ran_at is not None:
        rank = Rank(
            node_id="n", runs=True, gpus=[], progress=Progress(phase=phase, ran_at=at(ran_at))
        )
        attempt = Attempt.begin("task", 1, "c", [rank], run_allowed=True)
    record = TaskRecord("task", "job", 0, 0, 0, "train", **task)
    return Turn(record, STEP, Memory(work_saved=saved), attempt)


def tally(stage, is_cancelled=False):
    return Tally(0, stage, ManagedStatus.PENDING, is_cancelled, 1)


CASES = {
    "waiting for another task": ([], [tally(Stage.WAITING)], 400, "had to be running"),
    "queued in a pool": ([], [tally(Stage.QUEUED)], 400, "had to be running"),
    "waiting for a cluster": ([active()], [], 400, "had to be running"),
    "recovering with most of it saved": ([active(saved=500)], [], 900, "had to be running"),
    "started in time": ([active(200)], [], 900, "overrun"),
    "started too late": ([active(450)], [], 450, "expected to end"),
    "started late from a checkpoint": ([active(700, saved=400)], [], 950, "overrun"),
    "saving its results": ([active(200, phase=Phase.SAVE)], [], 1000, "still saving"),
    "one of two is behind": ([active(200)], [tally(Stage.QUEUED)], 400, "had to be running"),
    "cancelled": ([active(cancelled="by ann")], [tally(Stage.WAITING, True)], None, None),
    "over": ([active(status=ManagedStatus.SUCCEEDED)], [tally(Stage.ENDED)], None, None),
}


@pytest.mark.parametrize(("turns", "tallies", "second", "words"), CASES.values(), ids=list(CASES))
def test_the_first_risk(turns, tallies, second, words):
    risk = lateness.first_risk(
        Blueprint(name="j", kind="task", steps=[STEP]), START, turns, tallies
    )
    if second is None:
        assert risk is None
    else:
        assert (risk.at, words in risk.why) == (at(second), True)
