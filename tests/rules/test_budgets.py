"""What a budget allows, and what a cluster takes of it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_provisioner import holding, lifecycle
from skybus_provisioner.budgets import ceilings, rules
from skybus_provisioner.budgets.rules import Holder
from skybus_provisioner.records import Ceiling, Effort, Role, Ticket
from skybus_shared.contracts.budgets import BudgetTerms, BudgetUse
from tests.rules.records import AGO, GONE, NOW, SOON, STOPPED, cluster, node

quick = settings(derandomize=True, max_examples=200, deadline=None)


def terms(**limits):
    return BudgetTerms(scope="user", target="tester", **limits)


def use(dollars=0, hourly=0, gpus=0):
    return BudgetUse(dollars=str(dollars), hourly_dollars=str(hourly), gpus=str(gpus))


def ticket(gpus=0, hourly=0, priority=0, age=0):
    since = NOW - timedelta(seconds=age)
    amounts = {"gpus": str(gpus), "hourly_dollars": str(hourly)}
    return Ticket(budget_id="b", why="", **amounts, priority=priority, since=since)


PERIODS = {
    "a day is UTC's": ("day", "2031-03-01T00:30+02:00", "2031-02-28", "2031-03-01"),
    "a Sunday ends its week": ("week", "2031-01-05T23:59Z", "2030-12-30", "2031-01-06"),
    "a Monday begins one": ("week", "2031-01-06T00:00Z", "2031-01-06", "2031-01-13"),
    "December": ("month", "2030-12-31T23:59Z", "2030-12-01", "2031-01-01"),
    "a leap day": ("month", "2032-02-29T12:00Z", "2032-02-01", "2032-03-01"),
    "a quarter's last day": ("quarter", "2031-05-31T00:00Z", "2031-04-01", "2031-07-01"),
    "the last quarter": ("quarter", "2031-10-01T00:00Z", "2031-10-01", "2032-01-01"),
    "a year": ("year", "2031-07-31T00:00Z", "2031-01-01", "2032-01-01"),
}


@pytest.mark.parametrize(("period", "moment", "start", "end"), PERIODS.values(), ids=list(PERIODS))
def test_periods(period, moment, start, end):
    expected = tuple(datetime.fromisoformat(day).replace(tzinfo=UTC) for day in (start, end))
    assert rules.period_of(period, datetime.fromisoformat(moment)) == expected


STANDINGS = {
    "well under": (terms(dollars=100), use(79.99), "OK", None),
    "near": (terms(dollars=100), use(80), "WARNING", "$80.00 of $100.00 spent this month"),
    "spent": (terms(dollars=9, period="day"), use(9), "EXCEEDED", "$9.00 of $9.00 spent today"),
    "every GPU in use": (terms(gpus=8), use(gpus=8), "WARNING", "8 of 8 GPUs in use"),
    "a cap was lowered": (terms(gpus=10), use(gpus=20), "EXCEEDED", "20 of 10 GPUs in use"),
    "no GPUs allowed, none used": (terms(gpus=0), use(5, 5), "OK", None),
    "only the worst is named": (
        terms(gpus=1, hourly_dollars=2),
        use(hourly=3, gpus=1),
        "EXCEEDED",
        "$3.00 of $2.00 an hour in use",
    ),
}


@pytest.mark.parametrize(
    ("limits", "used", "status", "why"), STANDINGS.values(), ids=list(STANDINGS)
)
def test_standing(limits, used, status, why):
    assert rules.standing(limits, used) == (status, why)


NEWS = {
    "more of the same": (use(85), use(90), False),
    "the GPUs fill up": (use(), use(gpus=8), True),
    "dollars run low while the GPUs are busy": (use(79, gpus=8), use(80, gpus=8), True),
    "dollars run out while the GPUs are over": (use(99, gpus=9), use(100, gpus=9), True),
    "GPUs come free while dollars are low": (use(85, gpus=8), use(85), False),
    "all is well again": (use(gpus=8), use(), True),
}


@pytest.mark.parametrize(("before", "used", "is_news"), NEWS.values(), ids=list(NEWS))
def test_one_limit_hides_no_other(before, used, is_news):
    assert rules.is_news(terms(dollars=100, gpus=8), before, used) == is_news


FITS = {
    "the last GPU": (terms(gpus=8), use(gpus=7), ticket(1), True),
    "one too many": (terms(gpus=8), use(gpus=7), ticket(2), False),
    "tenths add up exactly": (terms(hourly_dollars="0.3"), use(hourly=0.1), ticket(0, 0.2), True),
    "too dear": (terms(hourly_dollars=10), use(hourly=9), ticket(0, 1.01), False),
    "no GPU, with the cap passed": (terms(gpus=1), use(gpus=4), ticket(0, 1), True),
    "free, with the dollars spent": (terms(dollars=5), use(6), ticket(8), True),
    "rented, with the dollars spent": (terms(dollars=5), use(5), ticket(0, 0.01), False),
    "rented, with a cent left": (terms(dollars=5), use(4.99), ticket(8, 48), True),
}


@pytest.mark.parametrize(("limits", "used", "asked", "fits"), FITS.values(), ids=list(FITS))
def test_room(limits, used, asked, fits):
    assert (rules.shortfall(limits, used, asked) is None) == fits


def test_the_queue_goes_by_priority_then_age_and_passes_what_does_not_fit():
    queue = {
        "new": ticket(1),
        "old": ticket(2, age=60),
        "large": ticket(8, age=90),
        "urgent": ticket(1, priority=1),
        "later": ticket(1, age=30),
    }
    admitted, used = rules.admit(terms(gpus=8), use(gpus=4), rules.in_turn(queue))
    assert (admitted, used.gpus) == (["urgent", "old", "later"], 8)


amounts = st.decimals(0, 16, places=1)


@quick
@given(amounts, amounts, st.lists(st.tuples(amounts, amounts), max_size=12))
def test_no_cap_is_passed_by_admitting_or_left_passed_by_stopping(gpus, hourly, asked):
    limits = terms(gpus=gpus, hourly_dollars=hourly, stop_running=True)
    queue = [(str(n), ticket(*each)) for n, each in enumerate(asked)]
    admitted, used = rules.admit(limits, use(), queue)
    assert used.gpus == sum(asked[int(n)][0] for n in admitted) <= gpus
    assert used.hourly_dollars == sum(asked[int(n)][1] for n in admitted) <= hourly
    stopped = rules.to_stop(limits, use(), [Holder(str(n), *each) for n, each in enumerate(asked)])
    assert sorted([*admitted, *stopped]) == sorted(dict(queue))


def test_spent_dollars_stop_only_what_costs_money_and_only_if_asked():
    holders = [Holder("own", Decimal(8), Decimal(0)), Holder("rented", Decimal(0), Decimal(1))]
    assert rules.to_stop(terms(dollars=5, stop_running=True), use(5), holders) == ["rented"]
    assert rules.to_stop(terms(dollars=5, stop_running=True), use(4), holders) == []
    assert rules.to_stop(terms(dollars=5), use(5), holders) == []


@pytest.mark.parametrize(
    ("spent", "rate", "hours"), [(0, 10, 8), (85, 10, 1.5), (100, 9, 24), (0, 0, 24)]
)
def test_it_looks_again_at_the_warning_the_limit_or_the_periods_end(spent, rate, hours):
    limits = terms(dollars=100, period="day")
    assert rules.seconds_to_news(limits, use(spent), Decimal(rate), NOW) == hours * 3600


OFF = node("STOPPED", state_since=NOW)
HELD = {
    "about to launch": (cluster(), [node("NEW")], 1),
    "about to start": (cluster(), [node("STOPPED")], 1),
    "stopping": (cluster(STOPPED), [node("HALTING")], 1),
    "stopped": (cluster(STOPPED), [OFF], 0),
    "cancelled during its start": (cluster(STOPPED), [replace(OFF, called_at=SOON)], 1),
    "between rounds of a start": (cluster(effort=Effort(resting=True)), [OFF], 0),
    "preempted": (cluster(), [node("GONE")], 0),
    "cancelled before its call": (cluster(GONE), [node("NEW")], 0),
    "cancelled during its call": (cluster(GONE), [node("NEW", called_at=AGO)], 1),
    "rolled back, not yet gone": (cluster(), [node(role=Role.RETIRED)], 1),
    "under a new key": (cluster(), [node("NEW", called_at=AGO, role=Role.RETIRED), node("NEW")], 1),
}


@pytest.mark.parametrize(("record", "nodes", "count"), HELD.values(), ids=list(HELD))
def test_nodes_that_count(record, nodes, count):
    assert holding.count(record, nodes) == count


SETTLED = {
    "only the gate gives room": (cluster(), OFF, 0),
    "room that the gate gave is kept": (cluster(held_nodes=1), OFF, 1),
    "stopped": (cluster(STOPPED, held_nodes=1), OFF, 0),
    "found running, and so past no gate": (cluster(), node(usage_id="u"), 1),
}


@pytest.mark.parametrize(("record", "only", "held"), SETTLED.values(), ids=list(SETTLED))
def test_what_is_held_after_a_change(record, only, held):
    before = record.held_nodes
    assert (holding.settle(record, [only]), record.held_nodes) == (held != before, held)


def test_a_cluster_that_waits_to_grow_still_watches_the_nodes_that_it_has():
    waiting, new = cluster(was_up=True, ticket=ticket(1)), node("NEW", role=Role.JOINING)
    assert lifecycle.next_look(waiting, [node(linked=True), new], NOW) == lifecycle.BUDGET_SECONDS
    assert lifecycle.next_look(waiting, [node(), new], NOW) == lifecycle.UNHEALTHY_SECONDS


def ceiling(age=0, rate=0, **used):
    return Ceiling(at=NOW - timedelta(seconds=age), used=use(**used), rate=str(rate))


AMPLE = {
    "far from the limit": (terms(gpus=100), ceiling(gpus=39), True),
    "twice as much would warn": (terms(gpus=100), ceiling(gpus=40), False),
    "never read": (terms(gpus=100), None, False),
    "read too long ago": (terms(gpus=100), ceiling(age=11), False),
    "read by a clock that is ahead": (terms(gpus=100), ceiling(age=-1), False),
    "the dollars will last": (terms(dollars=10), ceiling(dollars=3, rate=36), True),
    "they are going fast": (terms(dollars=10), ceiling(dollars=3, rate=360), False),
    "they will, once the machines are up": (
        terms(dollars=10),
        ceiling(dollars=3, hourly=360),
        False,
    ),
}


@pytest.mark.parametrize(("limits", "most", "is_ample"), AMPLE.values(), ids=list(AMPLE))
def test_only_a_budget_with_ample_room_goes_unread(limits, most, is_ample):
    assert ceilings.is_ample(limits, most, NOW) is is_ample


@quick
@given(st.integers(0, 50), st.integers(1, 100), st.lists(st.integers(0, 9), max_size=30))
def test_launches_that_a_ceiling_lets_through_all_fit(limit, warn_percent, asked):
    limits, most, held = terms(gpus=limit, warn_percent=warn_percent), ceiling(), 0
    for gpus in asked:
        more = ceilings.raised(most, ticket(gpus=gpus))
        if ceilings.is_ample(limits, more, NOW):
            assert rules.shortfall(limits, use(gpus=held), ticket(gpus=gpus)) is None
            most, held = more, held + gpus
    assert most.used.gpus == held
