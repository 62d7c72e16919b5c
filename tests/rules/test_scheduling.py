"""Who runs next, and what the ranks' progress means."""

from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_jobs.outcomes import judge
from skybus_jobs.records import Attempt, Entry, Needs, Rank
from skybus_jobs.scheduling import schedule
from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.clusters import ClusterStatus, Node

NODES = [Node(id=f"n{index}", index=index, gpus=["0", "1"]) for index in range(2)]
UP = SimpleNamespace(status=ClusterStatus.UP, wanted=ClusterStatus.UP, stops=0)


def entry(
    number, gpus=0, nodes=1, priority=0, setup=False, ranks=None, cancelled=None, blamed=None
):
    job = SimpleNamespace(
        id=number, uid=number, priority=priority, num_nodes=nodes, failed_rank=blamed
    )
    needs = Needs(gpus=gpus, runs=True, prepares=setup, sets_up=setup, stops=0)
    return Entry(job, needs, cancelled, None, ranks and attempt(ranks))


def attempt(ranks):
    return Attempt("attempt", "job", 1, 1, run_allowed=False, stopping=False, ranks=ranks)


def on(node, *gpus, phase=Phase.RUN):
    return Rank(node_id=node, runs=True, gpus=list(gpus), progress=Progress(phase=phase))


QUEUES = {
    "the head is used first": (
        [entry(1, 1), entry(2, 1), entry(3, 1)],
        {1: "n0:0", 2: "n0:1", 3: "n1:0"},
    ),
    "fractions share the fullest GPU": (
        [entry(1, 0.5, ranks=[on("n0", "1")]), entry(2, 0.25), entry(3, 0.5)],
        {2: "n0:1", 3: "n0:0"},
    ),
    "three thirds make one": (
        [entry(n, 0.3333) for n in (1, 2, 3)],
        dict.fromkeys((1, 2, 3), "n0:0"),
    ),
    "priority goes before order": (
        [entry(1, 2, 2), entry(2, 2, 2, priority=1)],
        {2: "n0:0,1 n1:0,1"},
    ),
    "a gang keeps its turn": (
        [entry(1, 1, ranks=[on("n0", "0")]), entry(2, 2, 2), entry(3, 1)],
        {},
    ),
    "a job with no GPU passes it": (
        [entry(1, 1, ranks=[on("n0", "0")]), entry(2, 2, 2), entry(3)],
        {3: "n0:"},
    ),
    "setup goes to every node": ([entry(1, 1, setup=True)], {1: "n0:0 n1:"}),
    "later jobs wait for a setup": (
        [entry(1, setup=True, ranks=[on("n0", phase=Phase.SETUP)]), entry(2, priority=9)],
        {},
    ),
    "and for one that starts now": ([entry(1, 1, setup=True), entry(2)], {1: "n0:0 n1:"}),
    "but not for one that waits for GPUs, unless they need some": (
        [entry(1, 1, ranks=[on("n0", "0")]), entry(2, 2, 2, setup=True), entry(3, 1), entry(4)],
        {4: "n0:"},
    ),
    "nor once it is over": ([entry(1, setup=True, ranks=[on("n0")]), entry(2)], {2: "n0:"}),
    "an urgent launch does not wait for a job that waits for it": (
        [entry(1, 2, 2, setup=True), entry(2, 2, 2, priority=9, setup=True)],
        {1: "n0:0,1 n1:0,1"},
    ),
}


@pytest.mark.parametrize(("entries", "expected"), QUEUES.values(), ids=list(QUEUES))
def test_who_starts(entries, expected):
    started = {
        uid: " ".join(f"{rank.node_id}:{','.join(rank.gpus)}" for rank in ranks)
        for uid, ranks in schedule(NODES, entries, jobs_per_node=8).items()
        if not isinstance(ranks, str)
    }
    assert started == expected


JOBS = st.tuples(
    st.sampled_from([0, 0.25, 0.5, 0.75, 1, 2]),
    st.integers(1, 2),
    st.integers(-1, 1),
    st.booleans(),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(JOBS, max_size=12), st.randoms(use_true_random=False))
def test_no_gpu_is_overbooked_gangs_are_whole_and_every_job_gets_its_turn(jobs, chance):
    entries = [entry(number, *job) for number, job in enumerate(jobs, 1)]
    while entries:
        decisions = schedule(NODES, entries, jobs_per_node=3)
        for waiting in entries:
            if isinstance(ranks := decisions.get(waiting.job.uid), list):
                waiting.attempt = attempt(ranks)
        running = [job for job in entries if job.attempt]
        booked, slots = Counter(), Counter()
        for job in running:
            ranks = [rank for rank in job.attempt.ranks if rank.runs]
            assert len({rank.node_id for rank in ranks}) == job.job.num_nodes
            for rank in ranks:
                slots[rank.node_id] += 1
                assert sum(min(job.needs.gpus, 1) for _ in rank.gpus) == job.needs.gpus
                booked.update({(rank.node_id, gpu): min(job.needs.gpus, 1) for gpu in rank.gpus})
        assert all(share <= 1 for share in booked.values())
        assert all(count <= 3 for count in slots.values())
        assert running, "jobs wait on an empty cluster"
        entries.remove(chance.choice(running))


def rank(phase, outcome=None, at=0, code=None):
    ended_at = outcome and datetime.fromtimestamp(at + 1, UTC)
    progress = Progress(phase=phase, outcome=outcome, exit_code=code, ended_at=ended_at)
    return Rank(node_id="n", runs=True, progress=progress)


RUN, SETUP, READY = Phase.RUN, Phase.SETUP, Phase.READY
# The ranks, other facts, and then: status, failed rank, whether to allow `run`, whether to stop.
VERDICTS = {
    "one is still setting up": ([rank(READY), rank(SETUP)], {}, ("SETTING_UP", None, False, False)),
    "all are ready": (
        [rank(READY), rank(SETUP, "succeeded")],
        {},
        ("SETTING_UP", None, True, False),
    ),
    "one has finished": ([rank(RUN, "succeeded"), rank(RUN)], {}, ("RUNNING", None, True, False)),
    "all have": ([rank(RUN, "succeeded")] * 2, {}, ("SUCCEEDED", None, False, False)),
    "one fails": ([rank(RUN), rank(RUN, "failed")], {}, ("RUNNING", 1, False, True)),
    "the first to fail is named": (
        [rank(RUN, "failed", 2), rank(RUN, "failed", 1)],
        {},
        ("FAILED", 1, False, False),
    ),
    "setup fails": (
        [rank(READY, "cancelled"), rank(SETUP, "failed")],
        {},
        ("FAILED_SETUP", 1, False, False),
    ),
    "a node is lost": ([rank(RUN, "lost")], {}, ("FAILED_DRIVER", 0, False, False)),
    "a cancel comes": ([rank(RUN)], {"cancelled": "why"}, ("RUNNING", None, False, True)),
    "a peer dies of the cancel": (
        [rank(RUN, "cancelled", 2), rank(RUN, "failed", 1)],
        {"cancelled": "why"},
        ("CANCELLED", None, False, False),
    ),
    "a cancel after a failure": (
        [rank(RUN, "cancelled", 2), rank(RUN, "failed", 1)],
        {"cancelled": "why", "blamed": 1},
        ("FAILED", 1, False, False),
    ),
    "a cancel too late": (
        [rank(RUN, "succeeded")],
        {"cancelled": "why"},
        ("SUCCEEDED", None, False, False),
    ),
}


@pytest.mark.parametrize(("ranks", "facts", "expected"), VERDICTS.values(), ids=list(VERDICTS))
def test_what_progress_means(ranks, facts, expected):
    job = entry(1, setup=True, ranks=ranks, **facts)
    verdict = judge(job, job.attempt, UP)
    assert (verdict.status, verdict.failed_rank, verdict.allow_run, verdict.stop) == expected


def test_progress_never_goes_back_and_an_outcome_is_final():
    ended = Progress(phase=SETUP, outcome="failed")
    assert ended.is_news_to(Progress(phase=RUN))
    assert not Progress(phase=SETUP).is_news_to(Progress(phase=RUN))
    assert not Progress(phase=RUN, outcome="succeeded").is_news_to(ended)
