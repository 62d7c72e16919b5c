"""A hundred checkpointing jobs, while spot machines are taken and the job-controller is killed."""

import os
import random
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from skybus_shared.contracts.base import Refusal
from tests.system.managing import SPOT
from tests.waiting import until

KEPT, CANCELLED, STEPS = 100, 15, 6
PREEMPTIONS, KILLS = 150, 10
SEEDS = [int(seed) for seed in os.environ.get("SKYBUS_TEST_SEEDS", "1").split(",")]
# Nodes of `sim` share this host, so a lock on it sees every live attempt of a job. No job can end
# before the file `calm` exists.
TASK = f"""{SPOT}
checkpoint_interval: 1
run: |
  exec 9>>$FOLDER/$SKYBUS_MANAGED_JOB_ID.lock
  flock -n 9 || echo $SKYBUS_MANAGED_JOB_ID >>$FOLDER/twice
  cd $SKYBUS_CHECKPOINT_DIR
  step=0 && [ -e state ] && read step copy <state
  [ $step = ${{copy:-0}} ] || echo $SKYBUS_MANAGED_JOB_ID >>$FOLDER/torn
  echo "from $step"
  while [ $step -lt {STEPS} ]; do
    step=$((step + 1))
    exec 3>state; printf '%s ' $step >&3; sleep 0.3; echo $step >&3; exec 3>&-
    sleep 2
  done
  until [ -e $FOLDER/calm ]; do sleep 2; done
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_ends_as_it_should_and_no_machine_is_left(jobs, bus, tmp_path, seed):
    dice = random.Random(seed)
    overrides = {"env": {"FOLDER": str(tmp_path)}}
    ids = [jobs.launch(TASK, overrides=overrides) for _ in range(KEPT + CANCELLED)]
    doomed, acknowledged = dice.sample(ids, CANCELLED), {}
    storm = ["preempt"] * PREEMPTIONS + ["kill"] * KILLS + doomed
    dice.shuffle(storm)
    for blow in storm:
        if blow == "kill":
            bus.kill("job-controller")
            bus.spawn("job-controller")
        elif blow == "preempt":
            victim = dice.choice(until(lambda: [m for m in bus.machines() if not m.reclaim_at]))
            with suppress(Refusal):  # Its job may have just given it back.
                jobs.preempt(notice=dice.choice([0, 0, 2]), names=[victim.id])
        else:
            jobs.cancel(blow)
            acknowledged[blow] = datetime.now(UTC)
    (tmp_path / "calm").touch()
    bus.start("job-controller")

    def count_unfinished():
        return len(jobs.call("GET", "/jobs", skip_finished=True, limit=len(ids))["items"])

    # Any one job may be last in a long backlog, so it is progress that has a time limit.
    while left := count_unfinished():
        until(lambda left=left: count_unfinished() < left)
    ended = {job: jobs.finish(job) for job in ids}
    assert {job: ended[job]["status"] for job in ids} == {
        job: "CANCELLED" if job in doomed else "SUCCEEDED" for job in ids
    }
    assert not (tmp_path / "twice").exists()
    assert not (tmp_path / "torn").exists()
    for job, moment in acknowledged.items():
        assert all(datetime.fromisoformat(a["started_at"]) < moment for a in jobs.attempts(job))
    assert bus.machines() == bus.node_homes() == []
    # The storm did strike running jobs, and they did go on from their checkpoints.
    recovered = [job for job in ids if ended[job]["recoveries"]]
    starts = [line for job in recovered for line in jobs.log(job).splitlines() if "from " in line]
    assert len(recovered) >= KEPT // 4
    assert sum(line != "from 0" for line in starts) >= len(recovered) // 4
