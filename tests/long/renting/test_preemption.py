"""Spot machines that are taken back."""

from datetime import UTC, datetime

import pytest

from tests.long.renting.steps import sim, task
from tests.waiting import until


@pytest.mark.parametrize("notice", [False, True])
def test_a_preemption_is_recorded_and_steers_the_next_launch(bus, notice):
    spot = task("echo on; sleep 1000", gpus="L4", use_spot=True)
    bus.configure(sim={"enabled": True}, shortages={"preemption_seconds": 3600})
    try:
        job = bus.client.launch(spot, "spot").job
        until(lambda: bus.output(job))
        if notice:
            bus.client.sim.preempt(notice_seconds=3600)
            until(lambda: "will be preempted at" in (bus.client.cluster("spot").reason or ""))
            until(lambda: bus.client.plan(spot).tasks[0].choice.zone == "east-b")
            assert bus.status(job) == "RUNNING"
        bus.client.sim.preempt(["spot"])
        ended = bus.finish(job)[0]
        assert (ended.status, "was preempted" in ended.reason) == ("FAILED_DRIVER", True)
        assert bus.client.cluster("spot").reason == "node 0 was preempted"
        [interval] = bus.client.history("spot").usage
        assert (interval.ended_by, interval.machine.hourly_price) == ("preemption", 0.24)
        assert interval.ended_at <= datetime.now(UTC)
        until(lambda: bus.client.plan(spot).tasks[0].choice.zone == "east-b")
    finally:
        bus.sql("UPDATE optimizer.shortages SET expires_at = now()")


def test_a_machine_goes_when_its_notice_runs_out(bus):
    sim(bus)
    bus.client.launch(task(use_spot=True), "warned")
    bus.client.sim.preempt(notice_seconds=0.5)
    until(lambda: bus.client.cluster("warned").reason == "node 0 was preempted")
