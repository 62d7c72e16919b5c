"""What is agreed to, and what is metered."""

from datetime import UTC, datetime, timedelta

import pytest

from skybus import ConflictError, ProvisionError
from tests.long.renting.steps import SOLD_OUT, running, sim, task, wait_for_pauses
from tests.waiting import until


def test_a_stopped_machine_that_is_slow_to_vanish_is_not_metered_again(bus):
    sim(bus)
    bus.client.launch(task(), "slow")
    bus.client.stop("slow")
    [machine] = bus.machines()
    until(lambda: datetime.now(UTC) - machine.created_at > timedelta(seconds=0.5))
    sim(bus, listing_lag_seconds=0.5)
    bus.client.down("slow")
    assert [each.ended_by for each in bus.client.history("slow").usage] == ["stop"]


def test_what_one_launch_agreed_to_pay_does_not_carry_to_the_next(bus):
    bus.configure(sim={"enabled": True, "capacity": SOLD_OUT}, retry_until_up_seconds=3600)
    dear = task(gpus="H100:8", infra="sim/west")
    wait_for_pauses(bus, bus.client.launch(dear, "reused", retry_until_up=True, wait=False), 1)
    with pytest.raises(ConflictError, match="with other resources"):
        bus.client.launch(task(), "reused")
    bus.client.stop("reused")
    sim(bus)
    assert bus.client.launch(task(), "reused").cluster.hourly_price == 0.5


def test_nothing_paid_for_is_switched_on_without_agreement(bus):
    sim(bus)
    with pytest.raises(ProvisionError, match="no price was agreed to"):
        bus.client.launch(task(), "unasked", free_only=True)
    bus.client.launch(task(), "asked")
    with pytest.raises(ConflictError, match="cost money"):
        bus.client.launch(task(num_nodes=2), "asked", resize=True, free_only=True)
    assert bus.client.plan_launch(task(), "asked").added_nodes == 0
    bus.client.stop("asked")
    assert bus.client.plan_launch(task(num_nodes=3), "asked", resize=True).added_nodes == 3
    with pytest.raises(ConflictError, match="cost money"):
        bus.client.launch(task(), "asked", free_only=True)
    assert running(bus) == []


def test_running_time_is_recorded_with_its_price_and_matches_the_clouds_bill(bus):
    sim(bus)
    bus.client.launch(task(gpus="H100:8"), "metered")
    for change in bus.client.stop, bus.client.start, bus.client.down:
        change("metered")
    history = bus.client.history("metered")
    assert [(u.machine.hourly_price, u.ended_by) for u in history.usage] == [
        (48, "stop"),
        (48, "termination"),
    ]
    [machine] = [each for each in bus.machines(ended=True) if each.name == "metered"]
    assert abs((history.usage[0].started_at - machine.created_at).total_seconds()) < 0.001
    assert history.usage[1].ended_at == machine.ended_at
    assert history.cost == pytest.approx(machine.cost, abs=1e-6)

    def ours():
        return [e["type"] for e in bus.events("usage") if e["data"]["instance_id"] == machine.id]

    until(lambda: sorted(ours()) == ["skybus.usage.ended"] * 3 + ["skybus.usage.started"] * 3)


def test_a_cluster_that_starts_again_has_the_price_of_that_time(bus):
    sim(bus)
    bus.client.launch(task(use_spot=True), "repriced")
    bus.client.stop("repriced")
    deal = {"discounts": [{"infra": "sim", "percent": 20, "spot": True}], "refresh_hours": 0}
    bus.configure(sim={"enabled": True}, prices=deal)
    assert bus.client.start("repriced").cluster.hourly_price == 0.12
    machines = [each.machine for each in bus.client.history("repriced").usage]
    assert [(m.hourly_price, m.on_demand_price) for m in machines] == [(0.15, 0.5), (0.12, 0.4)]
