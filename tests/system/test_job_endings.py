"""What follows the end of a job, and what must wait for it."""

from skybus import Task
from skybus_provisioner.providers.protocol import CLUSTER_TAG, INSTALLATION_TAG, OWNER_TAG
from tests.system.managing import SPOT
from tests.waiting import until


def test_an_outcome_stands_while_its_clean_up_fails_and_is_seen_to(jobs, bus):
    bus.configure(sim={"enabled": True, "faults": {"ignored_delete": 1}})
    job = jobs.launch(f"{SPOT}setup: echo prepared\nrun: echo worked")
    until(lambda: any("it is still there" in (each.reason or "") for each in bus.client.status()))
    ended = jobs.job(job)
    assert (ended["status"], ended["cleaning_up"]) == ("SUCCEEDED", True)
    jobs.cancel(job)
    bus.configure(sim={"enabled": True})
    cleared = jobs.finish(job)
    assert (cleared["status"], cleared["ended_at"]) == ("SUCCEEDED", ended["ended_at"])
    assert not bus.machines()
    assert "prepared\nworked\n" in jobs.log(job)


def test_a_managed_job_rents_one_machine_which_is_tagged_as_its_owners(jobs, bus):
    earlier = len(bus.machines(ended=True))
    job = bus.user("ann").client.jobs.launch(Task.from_yaml(f"{SPOT}run: 'true'")).managed_job.id
    assert jobs.finish(job)["status"] == "SUCCEEDED"
    [machine], [attempt] = bus.machines(ended=True)[earlier:], jobs.attempts(job)
    [(installation,)] = bus.sql("SELECT id FROM provisioner.installation")
    tags = {INSTALLATION_TAG: installation, OWNER_TAG: "ann", CLUSTER_TAG: attempt["cluster"]}
    assert machine.tags.items() >= tags.items()


def test_a_cancelled_jobs_gpu_is_handed_on_only_once_its_processes_are_gone(bus):
    bus.launch("one-gpu", gpus="H100")
    holder = bus.submit("one-gpu", "trap '' TERM; echo $$; sleep 1000", gpus="H100")
    pid = int(until(lambda: bus.output(holder)))
    heir = bus.submit("one-gpu", f"kill -0 {pid} 2>/dev/null || echo alone", gpus="H100")
    bus.client.cancel("one-gpu", [holder.id], wait=False)
    assert bus.finish(heir)[1] == b"alone\n"


def test_a_job_on_a_cluster_is_ended_at_its_max_duration(bus):
    ended, _ = bus.finish(bus.launch("timed", "max_duration: 0.2\nrun: sleep 1000"))
    assert (ended.status, "max_duration" in ended.reason) == ("FAILED", True)
