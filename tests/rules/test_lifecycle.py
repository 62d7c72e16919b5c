"""The rules of a cluster's life."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from skybus_provisioner import lifecycle, machines
from skybus_provisioner.lifecycle import Step
from skybus_provisioner.providers.protocol import (
    Fault,
    Instance,
    NoCapacity,
    QuotaExceeded,
    Rejected,
    Unfinished,
)
from skybus_provisioner.records import Effort, Role, Waiter
from skybus_shared.contracts.clusters import AutostopRule, ClusterStatus
from tests.rules.records import AGO, GONE, NOW, SOON, STOPPED, UP, cluster, node

ON = Instance(id="i", running=True, address=None, shared_host=False, halt_command=None)
OFF = ON.model_copy(update={"running": False})
ENDED = OFF.model_copy(update={"fault": Fault(reason="it crashed")})
SPENT = OFF.model_copy(update={"fault": Fault(reason="it was outbid", discard=True)})


STEPS = {
    "new": (cluster(), node("NEW"), None, False, Step.LAUNCH),
    "crashed just after launching": (
        cluster(),
        node("NEW", settles_at=SOON),
        ON,
        False,
        Step.OBSERVE,
    ),
    "launched but not listed yet": (
        cluster(),
        node("NEW", settles_at=SOON),
        None,
        False,
        Step.WAIT,
    ),
    "the launch never took": (cluster(), node("NEW", settles_at=AGO), None, False, Step.REPLACE),
    "and its key is cleared": (
        cluster(),
        node("NEW", settles_at=AGO, role=Role.RETIRED),
        None,
        False,
        Step.TERMINATE,
    ),
    "rolled back": (cluster(), node(role=Role.RETIRED), ON, False, Step.TERMINATE),
    "listed once, and then not": (cluster(), node(settles_at=SOON), None, False, Step.WAIT),
    "linked since the lookup": (cluster(), node(linked=True), None, False, Step.WAIT),
    "deleted, and gone by now": (
        cluster(GONE),
        node("HALTING", deletes=1),
        None,
        False,
        Step.OBSERVE,
    ),
    "a lost node's disk": (cluster(GONE), node("GONE", called_at=AGO), None, False, Step.TERMINATE),
    "stopped between tries": (cluster(effort=Effort(resting=True)), node(), ON, False, Step.STOP),
    "downed while the listing lags": (
        cluster(GONE),
        node("NEW", settles_at=SOON),
        None,
        False,
        Step.WAIT,
    ),
    "downed before any launch": (cluster(GONE), node("NEW"), None, False, Step.OBSERVE),
    "vanished, and not replaced": (cluster(), node(), None, True, Step.OBSERVE),
    "start": (cluster(), node("STOPPED"), OFF, False, Step.START),
    "stop": (cluster(STOPPED), node(), ON, False, Step.STOP),
    "stopped itself": (cluster(STOPPED), node(), OFF, False, Step.STOP),
    "stopped already": (cluster(STOPPED), node("STOPPED"), OFF, False, Step.OBSERVE),
    "output is drained first": (cluster(GONE, deadline=SOON), node(), ON, True, Step.WAIT),
    "even from a stopped node": (cluster(GONE, deadline=SOON), node(), OFF, True, Step.START),
    "but not for ever": (cluster(GONE, deadline=AGO), node(), ON, True, Step.TERMINATE),
    "a live link gets longer": (
        cluster(GONE, deadline=AGO),
        node(linked=True),
        ON,
        True,
        Step.WAIT,
    ),
    "ended, and kept to be looked at": (cluster(), node(), ENDED, False, Step.OBSERVE),
    "ended, and would go on costing": (cluster(), node(), SPENT, True, Step.DISCARD),
    "ended as its cluster was downed": (cluster(GONE), node(), SPENT, False, Step.TERMINATE),
    "a delete that did not take": (cluster(GONE), node("HALTING"), ON, False, Step.TERMINATE),
}


@pytest.mark.parametrize(
    ("cluster", "node", "seen", "undelivered", "step"), STEPS.values(), ids=list(STEPS)
)
def test_next_step(cluster, node, seen, undelivered, step):
    assert lifecycle.decide(cluster, node, seen, undelivered=undelivered, now=NOW) is step


STATUSES = {
    "all linked": (cluster(), [node(linked=True)], "UP"),
    "no link yet": (cluster(), [node(linked=True), node()], "INIT"),
    "a dead link is not a dead node": (
        cluster(status=UP),
        [node(link_error="reset")],
        "UNREACHABLE",
    ),
    "a dead node": (cluster(status=UP), [node(linked=True), node("GONE")], "INIT"),
    "still stopping": (cluster(STOPPED), [node("STOPPED"), node("HALTING")], "INIT"),
    "a launch that may have taken": (cluster(STOPPED), [node("NEW", settles_at=SOON)], "INIT"),
    "autostop": (cluster(STOPPED, autostopped=True), [node()], "AUTOSTOPPING"),
    "stopped": (cluster(STOPPED), [node("STOPPED")], "STOPPED"),
    "not forgotten until it is gone": (cluster(GONE), [node("GONE"), node("STOPPED")], "INIT"),
    "or until its key is cleared": (cluster(GONE), [node("GONE", called_at=AGO)], "INIT"),
    "rolling back": (cluster(), [node(role=Role.RETIRED, linked=True)], "INIT"),
    "in use while it grows": (cluster(), [node(linked=True), node("NEW", role=Role.JOINING)], "UP"),
    "gone": (cluster(GONE), [node("GONE")], "TERMINATED"),
}


@pytest.mark.parametrize(("cluster", "nodes", "expected"), STATUSES.values(), ids=list(STATUSES))
def test_status_and_a_reason_for_every_wait(cluster, nodes, expected):
    status, reason = lifecycle.summarise(cluster, nodes)
    assert status == expected
    assert reason or status is cluster.wanted


LOOKS = {
    "all is well": (cluster(), [node(linked=True)], None),
    "stopped": (cluster(STOPPED), [node("STOPPED")], None),
    "a notice": (cluster(), [node(linked=True, reclaim_at=SOON)], 60),
    "a pause": (cluster(effort=Effort(retry_at=SOON, resting=True)), [node("STOPPED")], 60),
    "that ended in this pass": (
        cluster(effort=Effort(retry_at=AGO, resting=True)),
        [node("STOPPED")],
        0,
    ),
    "a launch that settled in this pass": (cluster(STOPPED), [node("NEW", settles_at=AGO)], 2),
    "unreachable": (cluster(was_up=True), [node()], 30),
}


@pytest.mark.parametrize(("cluster", "nodes", "seconds"), LOOKS.values(), ids=list(LOOKS))
def test_no_wait_is_left_without_a_timer(cluster, nodes, seconds):
    assert lifecycle.next_look(cluster, nodes, NOW) == seconds


SETBACKS = {
    "sold out": ({}, {}, [NoCapacity("out")], ("capacity", "zone", "out")),
    "the widest refusal counts": (
        {},
        {},
        [NoCapacity("out"), QuotaExceeded("quota")],
        ("quota", "region", "quota"),
    ),
    "bad credentials": ({}, {}, [Rejected("who?")], ("rejection", "cloud", "who?")),
    "an error, with time left": ({"trouble": "timeout", "deadline": SOON}, {}, [], None),
    "and with none": (
        {"trouble": "timeout", "deadline": AGO},
        {},
        [],
        ("failure", "zone", "timeout"),
    ),
    "error after error": ({"trouble": "500"}, {"failures": 3}, [], ("failure", "zone", "500")),
    "no link in time": (
        {"deadline": AGO},
        {"link_error": "no Python"},
        [],
        ("failure", "zone", "no Python"),
    ),
    "we were away": ({"deadline": AGO}, {}, [], None),
    "nobody is starting it": ({"deadline": AGO, "was_up": True}, {"link_error": "reset"}, [], None),
    "taken at boot": (
        {},
        {"state": "GONE"},
        [],
        ("capacity", "zone", "a machine was taken away as it started"),
    ),
}


@pytest.mark.parametrize(
    ("facts", "node_facts", "refusals", "expected"), SETBACKS.values(), ids=list(SETBACKS)
)
def test_when_a_try_is_given_up(facts, node_facts, refusals, expected):
    trial = lifecycle.on_trial(cluster(**facts), [node(**node_facts)])
    assert lifecycle.setback_of(cluster(**facts), trial, refusals, NOW) == expected


@pytest.mark.parametrize(
    ("wait_for", "has_jobs", "tunnels", "fires"),
    [
        ("jobs_and_ssh", False, 0, True),
        ("jobs_and_ssh", False, 1, False),
        ("jobs", False, 1, True),
        ("jobs", True, 0, False),
        ("none", True, 1, True),
    ],
)
def test_autostop_also_of_an_unreachable_cluster(wait_for, has_jobs, tunnels, fires):
    rule = AutostopRule(idle_minutes=1, wait_for=wait_for)
    idle = cluster(autostop=rule, was_up=True, status=ClusterStatus.UNREACHABLE)
    due = lifecycle.autostop_at(idle, [node(tunnels=tunnels)], has_jobs=has_jobs)
    assert due == (SOON if fires else None)


ANSWERS = {
    "up": (UP, UP, NOW, (True, None)),
    "a slow start": (ClusterStatus.INIT, UP, AGO, (False, None)),
    "the link may come back": (ClusterStatus.UNREACHABLE, UP, NOW, (False, None)),
    "it has not": (ClusterStatus.UNREACHABLE, UP, AGO, (True, "Cluster c is unreachable: why.")),
    "downed": (ClusterStatus.INIT, GONE, NOW, (True, "Cluster c was taken down meanwhile.")),
}


@pytest.mark.parametrize(
    ("status", "wanted", "since", "answer"), ANSWERS.values(), ids=list(ANSWERS)
)
def test_when_a_launch_is_answered(status, wanted, since, answer):
    launch = Waiter(
        owner="o", workspace="w", request_id="r", status=UP, since=since, traceparent=None
    )
    seen = SimpleNamespace(name="c", status=status, wanted=wanted, reason="why", nodes=[])
    done, problem = lifecycle.answer_to(launch, seen, NOW - since)
    assert (done, problem and problem.detail) == answer


async def test_the_wait_for_a_listing_counts_from_the_end_of_a_failed_launch():
    class Lagging:
        settle_seconds = 30
        call_seconds = 300

        async def launch(self, request):
            self.failed_at = datetime.now(UTC)
            raise TimeoutError

    provider, turn = Lagging(), machines.Turn(node("NEW"), Step.LAUNCH)
    await machines.act(provider, cluster(), "installation", [turn], None)
    assert turn.settles_at >= provider.failed_at + timedelta(seconds=30)
    assert machines.longest_unseen(provider) > timedelta(minutes=5)


@pytest.mark.parametrize(
    ("effort", "patience", "has_failed"),
    [
        (Effort(), 0, False),
        (Effort(awaiting_since=AGO), 61, False),
        (Effort(awaiting_since=AGO), 59, True),
        (Effort(awaiting_since=AGO, purge=True), 61, True),
        (Effort(awaiting_since=NOW, purge=True), 61, False),
    ],
)
def test_an_unfinished_call_is_waited_for_only_so_long(effort, patience, has_failed):
    error = Unfinished("imaging", retry_after=1, patience=patience)
    assert lifecycle.is_failure(cluster(effort=effort), error, NOW) == has_failed


@pytest.mark.parametrize("is_ending", [True, False])
def test_a_purge_waits_for_a_machine_that_is_on_its_way_out(is_ending):
    purged = cluster(GONE, effort=Effort(awaiting_since=AGO, purge=True))
    halting = node("HALTING", instance=ON.model_copy(update={"ending": is_ending}))
    error = Unfinished("waiting to release its address", retry_after=1)
    assert lifecycle.is_failure(purged, error, NOW, halting) != is_ending


@pytest.mark.parametrize(
    ("state", "since", "start"),
    [
        ("NEW", None, AGO),
        ("QUEUED", None, NOW),
        ("STOPPED", None, NOW),
        ("QUEUED", AGO, AGO),
        ("NEW", SOON, NOW),
    ],
)
def test_when_a_bill_begins(state, since, start):
    seen = ON.model_copy(update={"since": since})
    assert lifecycle.billed_from(node(state, called_at=AGO), seen, NOW) == start
