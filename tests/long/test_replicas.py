"""With two of each service and three NATS servers, any one process may be killed."""

import json

import pytest

from skybus_provisioner.records import LINK
from skybus_serve.records import SERVICE
from skybus_shared.runtime import topology
from tests.long.replicated import Replicated
from tests.long.steady_work import SteadyWork
from tests.system.alert_receivers import WebhookReceiver
from tests.waiting import until

BY_TURNS = "job-controller", "log-aggregator", "load-balancer", "optimizer", "billing", "alerts"


def numbers_in(file):
    return sorted(map(int, file.read_text().split()))


def every_line(folder, name):
    count = int((folder / f"{name}.lines").read_text())
    return b"".join(b"line %d\n" % number for number in range(1, count + 1))


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_doubled_though_one_process_of_each_kind_is_killed(
    tmp_path, server_folder
):
    with Replicated(server_folder("replicas")) as bus, WebhookReceiver() as hook:
        bus.start_all()
        until(lambda: len(bus.copies(topology.COMMANDS)) == 3)
        seeds = {file.read_text() for file in bus.folder.glob("homes/*/providers/ssh-seed")}
        assert len(seeds) == 1
        alerts = hook.config(rules=[{"when": "managed_job.succeeded"}])
        with SteadyWork(bus, tmp_path, alerts=alerts) as work:
            work.await_progress()
            node = bus.client.cluster("sturdy").nodes[0].id
            agent = bus.agent("sturdy").pid

            bus.leader_of(topology.COMMANDS).kill()
            work.await_progress()
            # Several at a time, so that their leases and messages time out together.
            linked = bus.holder("provisioner", LINK, node)
            for name in linked, bus.holder("serve", SERVICE), bus.gateway_with_most_callers():
                bus.kill(name)
            until(lambda: bus.holder("provisioner", LINK, node) != linked)
            work.await_progress()
            # These take their messages and requests by turns, so neither replica is idle.
            for kind in BY_TURNS:
                bus.kill(f"{kind}.a")
            work.await_progress()

        plain = bus.client.job("sturdy", work.counter.id)
        assert (plain.status, plain.attempt, bus.agent("sturdy").pid) == ("SUCCEEDED", 1, agent)
        assert work.followed == every_line(tmp_path, "plain")
        managed = bus.client.jobs.wait(work.managed_counter)
        assert (managed.status, managed.recoveries) == ("SUCCEEDED", 0)
        # It is followed, since a killed log-aggregator's chunks may still be on their way.
        assert work.managing.log(managed.id, follow=True).encode() == every_line(
            tmp_path, "managed"
        )
        assert [f.read_text() for f in tmp_path.glob("*.starts")] == ["started\n"] * 2

        assert numbers_in(tmp_path / "submissions") == list(range(len(work.submitted)))
        queue = {job.id: job.status for job in bus.client.queue("sturdy")}
        assert queue == dict.fromkeys([plain.id, *work.submitted], "SUCCEEDED")
        assert numbers_in(tmp_path / "managed") == list(range(len(work.managed)))
        everyone = [managed.id, *work.managed]
        assert {job.id for job in bus.client.jobs.queue()} == set(everyone)

        def alerted():
            return sorted(event["data"]["id"] for event in hook.events("skybus.managed_job."))

        until(lambda: len(alerted()) >= len(everyone))
        assert alerted() == everyone

        assert [replica["id"] for replica in work.serving.live("web")] == [1]
        until(lambda: not bus.machines())
        bus.client.costs.report()
        used = bus.sql("SELECT id, ended_at FROM provisioner.usage ORDER BY id")
        assert bus.sql("SELECT id, ended_at FROM billing.spans ORDER BY id") == used
        events = [json.loads(message.data)["id"] for message in bus.stream(topology.EVENTS)]
        assert work.told == events[: len(work.told)]
        assert len(set(events)) == len(events)
        assert not bus.stream(topology.DEAD_LETTERS)
