"""Billing on a real Postgres and NATS, with a script in the provisioner's place."""

import asyncio
import csv
import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
import sqlalchemy as sa
from prometheus_client import REGISTRY

from skybus_billing import metrics, queries, store, totals
from skybus_billing.app import build_app
from skybus_gateway import focus
from skybus_shared.contracts.costs import GetCostReport, ListCharges, Selection
from skybus_shared.contracts.inventory import Stint, Usage, UsageEvent
from skybus_shared.contracts.placement import Machine
from tests.waiting import eventually

ASKER = {"owner": "ada", "workspace": "default"}
START = datetime(2020, 1, 31, 20, tzinfo=UTC)
SPOT = Machine(
    cloud="aws",
    use_spot=True,
    rented=True,
    hourly_price=0.1,
    on_demand_price=0.3,
    disk_hourly_price=0.01,
    accelerators={"L4": 4},
    cpus=1,
    memory=1,
)


def at(hours):
    return START + timedelta(hours=hours)


def usage(name, start, end, **facts):
    usual = ASKER | dict.fromkeys(("id", "cluster_id", "cluster", "node_id", "instance_id"), name)
    usual |= {"state": "running", "managed_by": None, "job_name": None, "labels": {}}
    usual |= {"node_index": 0, "machine": SPOT, "hourly_price": 0, "ended_by": "termination"}
    return Usage(**usual | facts, started_at=at(start), ended_at=end and at(end))


def stint(node, job, start, end, gpus=0):
    times = {"started_at": at(start), "ended_at": end and at(end)}
    return Stint(attempt_id=f"{job}", node_id=node, job_id=job, job_name=None, gpus=gpus, **times)


class Ledger:
    def __init__(self, service):
        self.service = service

    async def hold(self, *intervals, stints=()):
        async with self.service.connection() as db:
            await db.execute(sa.text("TRUNCATE spans, stints, totals"))
            await store.add_usage(db, intervals)
            await store.add_stints(db, stints)

    async def report(self, *by, limit=100, **chosen):
        query = GetCostReport(**ASKER, selection=selection(**chosen), by=by, limit=limit)
        return await self.service.bus.ask(query)

    async def costs(self, by, **chosen):
        return {row.group[by]: str(row.cost) for row in (await self.report(by, **chosen)).rows}

    async def export(self, **chosen):
        query = ListCharges(**ASKER, selection=selection(**chosen), after=None)
        text, page = focus.header(), await self.service.bus.ask(query)
        while page.next:
            text += focus.rows(page)
            page = await self.service.bus.ask(query.model_copy(update={"after": page.next}))
        return list(csv.DictReader(io.StringIO(text.decode(), newline="")))


def selection(since=0, until=100, everyones=False, **where):
    times = {"since": at(since), "until": at(until)}
    pairs = [(name, value) for name, values in where.items() for value in values.split("|")]
    return Selection(**times, all_users=everyones, all_workspaces=everyones, where=pairs)


@pytest.fixture
async def ledger(settings, jetstream):
    service = build_app(settings())
    async with service.running():
        yield Ledger(service)


async def test_spans_add_up_by_every_dimension(ledger):
    own = Machine(cloud="ssh", hourly_price=2, cpus=1, memory=1)
    await ledger.hold(
        usage("dev", 0, 2, ended_by="stop", labels={"team": "vision"}),
        usage("dev-rest", 2, 12, cluster="dev", state="stopped", labels={"team": "vision"}),
        usage("train", 3, 6, managed_by="job 7", job_name="train", ended_by="preemption"),
        usage("web", 0, None, managed_by="service web", machine=own, owner="bo"),
        usage("lab", 0, 1, managed_by="pool lab", workspace="other"),
    )
    expected = {
        "span": {"running": "200.33", "preempted": "0.33", "stopped": "0.1"},
        "user": {"bo": "200", "ada": "0.76"},
        "workspace": {"default": "200.65", "other": "0.11"},
        "job": {None: "200.43", "7": "0.33"},
        "service": {"web": "200", None: "0.76"},
        "pool": {None: "200.65", "lab": "0.11"},
        "cloud": {"ssh": "200", "aws": "0.76"},
        "pricing": {"own": "200", "spot": "0.76"},
        "label:team": {None: "200.44", "vision": "0.32"},
        "month": {"2020-01": "8.46", "2020-02": "192.3"},
    }
    assert {by: await ledger.costs(by, everyones=True) for by in expected} == expected
    mine = await ledger.report("cluster", limit=1)
    assert (mine.total, len(mine.rows), mine.rows_left_out) == (Decimal("0.65"), 1, 1)
    assert [float(amount) for _, amount in mine.totals] == [0.65, 0.15, 1, 5, 10, 20, 1]
    cut = await ledger.report("day", since=1, until=5)
    assert [(str(row.cost), row.preemptions) for row in cut.rows] == [("0.24", 0), ("0.12", 0)]
    hours = {"2020-01-31T21": "0.11", "2020-01-31T22": "0.01", "2020-01-31T23": "0.06"}
    assert await ledger.costs("hour", since=1, until=3.5) == hours
    assert await ledger.costs("cluster", hour="2020-02-01T01") == {"train": "0.11", "dev": "0.01"}
    rates = [(await ledger.report("job", until=end)).hourly_price for end in (1, 5, 7, 13)]
    assert list(map(str, rates)) == ["0.11", "0.12", "0.01", "0"]
    rows = (await ledger.report("cluster", until=5, cluster="dev|train")).rows
    assert {row.group["cluster"]: str(row.hourly_price) for row in rows} == {
        "dev": "0.01",
        "train": "0.11",
    }
    others = {"user": "ada|bo", "workspace": "default|other"}
    assert await ledger.costs("cluster", **others) == {"train": "0.33", "dev": "0.32"}
    assert await ledger.costs("cluster", **{"label:team": "vision"}) == {"dev": "0.32"}
    assert await ledger.costs("cluster", **{"label:') OR true --": "' OR ''='"}) == {}


async def test_events_that_repeat_and_overtake_change_nothing(ledger):
    await ledger.hold()
    ended = [usage(f"node-{n}", 0, n) for n in range(1, 11)]
    begun = [each.model_copy(update={"ended_at": None, "ended_by": None}) for each in ended]
    events = [UsageEvent.of(each) for each in 2 * (begun + ended)]
    random.Random(1).shuffle(events)
    for event in (*events, *events):
        async with ledger.service.transaction() as tx:
            tx.send(event)

    async def all_handled():
        async with ledger.service.connection() as db:
            handled = set(await db.scalars(sa.text("SELECT id FROM inbox")))
        return handled >= {event.id for event in events}

    await eventually(all_handled)
    report = await ledger.report("cloud")
    assert report.total == Decimal("0.11") * 55
    assert "provisioner is not answering" in report.warnings[0]


async def test_a_comparison_touches_only_the_rows_that_differ(ledger):
    same, wrong = usage("same", 0, 1, labels={"team": "vision"}), usage("wrong", 0, 1)
    await ledger.hold(same, wrong)
    stamps = sa.text("SELECT id, xmin::text || xmax::text FROM spans")
    async with ledger.service.connection() as db:
        before = set(await db.execute(stamps))
        await store.add_usage(db, [same, usage("wrong", 0, 2), usage("new", 0, 1)])
        assert {row.id for row in set(await db.execute(stamps)) - before} == {"wrong", "new"}
    assert await ledger.costs("cluster") == {"same": "0.11", "wrong": "0.22", "new": "0.11"}


async def test_jobs_share_a_node_by_their_gpus_and_leave_the_rest_idle(ledger, monkeypatch):
    monkeypatch.setattr(queries, "_CHARGES_AT_ONCE", 3)
    chance = random.Random(2)
    for _ in range(10):
        times = [sorted(chance.sample(range(-2, 32), 2)) for _ in range(8)]
        jobs = [(n, *times[n - 1], chance.choice([0, 1, 1, 3])) for n in range(1, 9)]
        await ledger.hold(
            usage("w", 0, 30, managed_by="pool lab"),
            usage("w-rest", 30, 40, node_id="w", state="stopped", managed_by="pool lab"),
            stints=[stint("w", n, start, end or -0.5, gpus) for n, start, end, gpus in jobs],
        )
        owed = Counter({None: Fraction("0.1")})
        for hour in range(30):
            there = {str(n): gpus or Fraction("0.1") for n, a, b, gpus in jobs if a <= hour < b}
            for job, weight in (there or {None: 1}).items():
                owed[job] += Fraction("0.11") * weight / (sum(there.values()) or 1)
        report = await ledger.report("job")
        assert report.total == Decimal("3.4")
        found = {row.group["job"]: float(row.cost) for row in report.rows}
        assert found == pytest.approx({job: float(cost) for job, cost in owed.items()}, abs=1e-8)
        exported = Counter()
        for line in await ledger.export():
            exported[line["x_Job"].removeprefix("job ") or None] += float(line["BilledCost"])
        assert exported == pytest.approx(found, abs=1e-8)
        assert float((await ledger.report("day", job="1")).total) == found.get("1", 0)
        some = {job: float(cost) for job, cost in (await ledger.costs("job", job="2|5")).items()}
        assert some == {job: cost for job, cost in found.items() if job in ("2", "5")}


async def test_a_csv_keeps_users_text_as_text(ledger):
    names = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1", '=HYPERLINK("x"),\r\n"', "naïve, 名"]
    await ledger.hold(
        *(
            usage(str(n), 3, 5, managed_by="job 1", job_name=name, owner=name, labels={name: name})
            for n, name in enumerate(names)
        )
    )
    lines = await ledger.export(everyones=True)
    assert len(lines) == len(names) * 2 * 2  # Two days, of a machine and its disk.
    for column in "x_JobName", "x_User":
        assert [line[column] for line in lines[::4]] == [*(f"'{n}" for n in names[:-1]), names[-1]]
    assert lines[0]["Tags"] == '{"=1+1": "=1+1"}'
    shown = "ChargePeriodStart", "ChargePeriodEnd", "BillingPeriodEnd", "BilledCost", "ListCost"
    assert [[line[column] for column in shown] for line in lines[1:3]] == [
        ["2020-01-31T23:00:00Z", "2020-02-01T00:00:00Z", "2020-02-01T00:00:00Z", "0.01", "0.01"],
        ["2020-02-01T00:00:00Z", "2020-02-01T01:00:00Z", "2020-03-01T00:00:00Z", "0.1", "0.3"],
    ]


async def gauges(service):
    await metrics.set_gauges(service)
    labels = {"cloud": "aws", "workspace": "default", "pricing": "spot"}
    return (
        REGISTRY.get_sample_value("skybus_spend_dollars", labels),
        REGISTRY.get_sample_value("skybus_spend_dollars_per_hour", labels),
        REGISTRY.get_sample_value("skybus_spot_savings_dollars", {"cloud": "aws"}),
    )


async def test_the_gauges_count_each_span_once_through_totals_repeats_and_corrections(ledger):
    service = ledger.service
    await ledger.hold(usage("first", 0, 2), usage("open", 0, None))
    await totals.add_ended_spans(service)
    assert (await gauges(service))[1] == pytest.approx(0.11)
    for news, hours in [
        (usage("open", 0, 3), 5),
        (usage("first", 0, 2), 5),
        (usage("first", 0, None), 5),
        (usage("first", 0, 1), 4),
    ]:
        async with service.connection() as db:
            await store.add_interval(db, news)
        expected = pytest.approx((0.11 * hours, 0, 0.2 * hours))
        assert await gauges(service) == expected
        await asyncio.gather(totals.add_ended_spans(service), totals.add_ended_spans(service))
        assert await gauges(service) == expected


async def test_a_scrape_reads_no_span_that_is_in_the_totals(ledger):
    def rows_read(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        below = sum(map(rows_read, plan.get("Plans", ())))
        return own * (plan.get("Relation Name") == "spans") + below

    await ledger.hold(usage("old", 0, 1), usage("open", 0, None))
    copies = """
        INSERT INTO spans SELECT copy.* FROM spans, generate_series(1, 2500) AS n,
            jsonb_populate_record(spans, jsonb_build_object('id', n)) AS copy
        WHERE spans.id = 'old'
    """
    async with ledger.service.connection() as db:
        await db.execute(sa.text(copies))
    await totals.add_ended_spans(ledger.service)
    async with ledger.service.connection() as db:
        await db.execute(sa.text("ANALYZE spans"))
        [found] = await db.scalar(sa.text(f"EXPLAIN (ANALYZE, FORMAT JSON) {totals.UP_TO_NOW}"))
        assert float(await db.scalar(sa.text("SELECT spent FROM totals"))) == pytest.approx(275.11)
    assert rows_read(found["Plan"]) == 1
