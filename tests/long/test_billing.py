"""The ledger against the simulated cloud's own bill, and alerts, with their services killed."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest

from skybus import Task
from tests.system.alert_receivers import WebhookReceiver
from tests.system.deployment import wait_for_file
from tests.waiting import until

SUBSCRIBERS = "billing", "alerts"
SPOT = {"infra": "sim", "use_spot": True, "accelerators": "H100:8"}
FAULTS = {"create_timeout": 0.2, "ignored_delete": 0.2, "no_capacity": 0.1}
CENT = 0.01


def test_the_ledger_equals_the_bill_and_every_alert_arrives(bus, jobs, skybus, tmp_path):
    since, earlier = datetime.now(UTC), len(bus.machines(ended=True))
    with WebhookReceiver() as hook:
        cloud = {"enabled": True, "disk_price": 0.02, "faults": FAULTS, "seed": 3}
        bus.configure(sim=cloud, alerts=hook.config(), sweep_seconds=1)
        bus.start(*SUBSCRIBERS)
        hook.stop()
        bus.client.budgets.set("cap", workspace="default", gpus=16, action="warn")
        run = f"echo on; {wait_for_file(tmp_path / 'go')}; exit 3"
        ids = [
            jobs.launch(json.dumps({"name": name, "run": run, "resources": SPOT | labels}))
            for name, labels in (("a", {"labels": {"team": "vision"}}), ("b", {}))
        ]
        dev = Task.from_command("true", infra="sim", gpus="H100:8", num_nodes=2)
        bus.finish(bus.client.launch(dev, "dev", retry_until_up=True).job)

        def preempt(times, notice=0):
            for job in ids:
                jobs.await_output(job, "on\n", times=times)
            jobs.preempt(notice)

        preempt(1)
        bus.client.stop("dev")
        for name in SUBSCRIBERS:
            bus.kill(name)
        preempt(2, notice=0.5)
        bus.client.start("dev", retry_until_up=True)
        until(lambda: not bus.sql("SELECT 1 FROM provisioner.outbox"))
        bus.purge("SKYBUS_EVENTS", "skybus.evt.usage.*")  # As if they had expired unread.
        bus.start(*SUBSCRIBERS)
        for job in ids:
            jobs.await_output(job, "on\n", times=3)
        bus.kill("provisioner")  # So that it hears of these late.
        jobs.preempt()
        bus.start("provisioner")
        for job in ids:
            jobs.await_output(job, "on\n", times=4)
        (tmp_path / "go").touch()
        assert [jobs.finish(job)["status"] for job in ids] == ["FAILED"] * 2
        bus.client.stop("dev")
        bus.client.down("dev")
        bus.client.budgets.delete("cap")
        for name in SUBSCRIBERS:
            bus.kill(name)
        bus.start(*SUBSCRIBERS)

        assert hook.posts == []
        hook.start()
        alarming = "skybus.managed_job.failed", "skybus.budget.warning", "skybus.budget.exceeded"
        events = [*bus.events("managed_job"), *bus.events("budget")]
        due = {e["id"] for e in events if e["type"] in alarming and e["time"] > since.isoformat()}
        assert len(due) >= 4
        until(lambda: {event["id"] for event in hook.events()} >= due)

    machines = bus.machines(ended=True)[earlier:]
    assert [machine.status for machine in machines].count("PREEMPTED") == 6
    bill = sum(machine.cost for machine in machines)
    report = skybus.json("cost-report", "--since", since.isoformat())
    assert bill > 10 * CENT
    assert report["total"] == pytest.approx(bill, abs=CENT / 1000)
    assert sum(row["cost"] for row in report["rows"]) == pytest.approx(bill, abs=CENT / 1000)
    assert (report["totals"]["preemptions"], report["warnings"]) == (6, [])

    hours = skybus.json("cost-report", "--by", "hour", "--days", "31")
    assert sum(row["cost"] for row in hours["rows"]) > bill - CENT / 1000

    lines = skybus("cost-report", "--since", since.isoformat(), "-o", "csv").out
    billed = dict.fromkeys((machine.id for machine in machines), 0)
    for line in csv.DictReader(io.StringIO(lines)):
        billed[line["ResourceId"]] += float(line["BilledCost"])
    assert billed == pytest.approx({m.id: m.cost for m in machines}, abs=CENT / 1000)

    by_job = {row.group["job"]: row for row in bus.client.costs.report("job", since=since).rows}
    assert set(by_job) == {*map(str, ids), "dev/1", None}
    first = by_job[str(ids[0])]
    own = [machine for machine in machines if machine.name.startswith("a-")]
    assert float(first.cost) == pytest.approx(sum(machine.cost for machine in own), abs=1e-5)
    on_demand = 48 * sum((m.ended_at - m.created_at).total_seconds() for m in own) / 3600
    assert float(first.cost - first.disk_cost + first.spot_savings) == pytest.approx(
        on_demand, 1e-4
    )
    labelled = bus.client.costs.report(since=since, where={"label:team": "vision"})
    assert (first.job_name, labelled.total) == ("a", first.cost)
    table = skybus("cost-report", "--since", since.isoformat(), "--by", "span").out
    assert {line.split()[0] for line in table.splitlines()} == {
        *("SPAN", "running", "stopped", "preempted", "Total:")
    }


# Hours of 2020 at a dollar, all changed at one moment. Forty have labels that fill a message.
OLD_USAGE = """
    INSERT INTO provisioner.usage SELECT made.*
    FROM (SELECT usage AS one FROM provisioner.usage LIMIT 1) AS model,
    generate_series(1, 600) AS n, jsonb_populate_record(one, jsonb_build_object(
        'id', 'old-' || n, 'changed_at', now(), 'state', 'running',
        'started_at', '2020-01-01T00:00Z', 'ended_at', '2020-01-01T01:00Z',
        'machine', jsonb_build_object('cloud', 'sim', 'cpus', 1, 'memory', 1, 'hourly_price', 1),
        'labels', (
            SELECT jsonb_object_agg(k, md5(n || '-' || k))
            FROM generate_series(1, CASE WHEN n BETWEEN 60 AND 99 THEN 2000 ELSE 1 END) AS k
        )
    )) AS made
"""


def test_history_of_many_pages_is_read_and_exported_whole(bus, jobs):
    bus.client.launch(Task.from_command("", infra="sim"), "model")
    bus.client.down("model")
    bus.sql(OLD_USAGE)
    bus.start("billing")
    year = {"since": "2020-01-01", "until": "2021-01-01"}
    until(lambda: bus.client.costs.report(**year).total == 600)
    assert b"".join(bus.client.costs.export(**year)).count(b"\r\n") == 1 + 600
