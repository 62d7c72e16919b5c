"""Spot machines that are taken back."""

from tests.infra.clouds.journeys.steps import WHERE, task, the_machine
from tests.infra.scenarios import RESUMING, reason_of
from tests.system.managing import Managing
from tests.waiting import until


def test_a_managed_job_recovers_from_one_cloud_onto_the_other(bus, aws, gcp):
    jobs = Managing(bus)
    job = jobs.launch(
        f"resources: {{cpus: 2, use_spot: true}}\nrun: |\n  {WHERE}"
        + RESUMING.replace("\n", "\n  ")
    )
    jobs.await_output(job, "training")
    first = the_machine(aws)
    aws.double.sold_out |= set(aws.double.regions)
    aws.give_notice(first)
    until(lambda: jobs.attempts(job)[0]["ended_at"])
    aws.double.preempt(first)
    assert (jobs.finish(job)["status"], jobs.job(job)["recoveries"]) == ("SUCCEEDED", 1)
    assert '"cloud": "aws"' in jobs.log(job, attempt=1)
    assert '"cloud": "gcp"' in jobs.log(job, attempt=2)
    assert "resumed from step 2" in jobs.log(job, attempt=2)


def test_a_job_is_warned_of_preemption_while_the_server_is_away(cloud, bus):
    script = "trap 'echo warned; touch ~/warned' USR1; echo on; while :; do sleep 0.1; done"
    job = bus.launch("spot", task(cloud, script, "cpus: 2, use_spot: true"))
    until(lambda: b"on" in bus.output(job))
    machine = the_machine(cloud)
    bus.kill("provisioner")
    cloud.give_notice(machine)
    until(lambda: cloud.double.vm(machine).run("ls /home/ubuntu | grep warned || true"))
    bus.start("provisioner")
    until(lambda: "will be preempted at" in reason_of(bus, "spot"))
    until(lambda: b"warned" in bus.output(job))
    cloud.double.preempt(machine)
    assert bus.finish(job)[0].status == "FAILED_DRIVER"
    assert [each.ended_by for each in bus.client.history("spot").usage] == ["preemption"]
