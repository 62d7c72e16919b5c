"""A job that only runs has no timer, and still hears what NATS has lost."""

from tests.system.deployment import wait_for_file
from tests.system.managing import SPOT
from tests.waiting import until

IMPATIENT = """
import sys
from skybus_jobs.managed import comparing
from skybus_standalone import run
comparing.SECONDS = 0.3
sys.exit(run.main(sys.argv[1:]))
"""


def run_until_settled(bus, jobs, command):
    job = jobs.launch(f"{SPOT}run: {f'echo began; {command}'!r}")
    jobs.await_output(job, "began")
    settled = "SELECT 1 FROM jobs.managed_jobs WHERE id = $1 AND status = 'RUNNING'"
    until(lambda: bus.sql(f"{settled} AND resync_at IS NULL", job))
    until(lambda: not bus.sql("SELECT 1 FROM jobs.leases WHERE key = $1", jobs.job(job)["uid"]))
    return job


def lose_the_news(bus):
    until(lambda: not bus.sql("SELECT 1 FROM provisioner.assignments WHERE NOT done"))
    until(lambda: not bus.sql("SELECT 1 FROM provisioner.outbox"))
    bus.purge("SKYBUS_COMMANDS", "skybus.cmd.job-controller.*")
    bus.purge("SKYBUS_EVENTS", "skybus.evt.cluster.*")
    bus.spawn("job-controller", program=["-c", IMPATIENT])
    bus.start("job-controller")


def test_an_outcome_that_nats_has_lost_is_learnt_and_frees_the_cluster(bus, jobs, tmp_path):
    job = run_until_settled(bus, jobs, wait_for_file(tmp_path / "go"))
    bus.kill("job-controller")
    (tmp_path / "go").touch()
    lose_the_news(bus)

    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert len(jobs.attempts(job)) == 1
    assert not bus.machines()


def test_a_preemption_that_nats_has_lost_is_recovered_from(bus, jobs, tmp_path):
    job = run_until_settled(bus, jobs, wait_for_file(tmp_path / "go"))
    bus.kill("job-controller")
    jobs.preempt()
    lose_the_news(bus)
    (tmp_path / "go").touch()

    assert jobs.finish(job)["status"] == "SUCCEEDED"
    assert [each["outcome"] for each in jobs.attempts(job)] == ["preempted", "succeeded"]
