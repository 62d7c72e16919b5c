"""Spot, on-demand or waiting under a deadline, and the replay that measures the choice."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from benchmarks import spot
from skybus_jobs.deadlines import Choice, Situation, SpotHistory, choose
from skybus_jobs.spot_history import REMEMBERED_SPELLS

SPOT, ON_DEMAND, WAIT = Choice.SPOT, Choice.ON_DEMAND, Choice.WAIT
NOW = 10_000


def watched(*lengths, available):
    """Spells and outages in turn, of which the last still goes on."""
    history, at = SpotHistory(), NOW - sum(lengths)
    for index, length in enumerate(lengths):
        history = history.seen(at, available == ((len(lengths) - index) % 2 == 1))
        at += length
    return history.seen(NOW, available)


def job(running, available, slack, work_left=5000, **changes):
    situation = Situation(
        elapsed=NOW,
        time_left=work_left + slack,
        work=10_000,
        work_left=work_left,
        restart=40,
        step=10,
        running=running,
        starting_left=0,
        spot_available=available,
        spot_price_ratio=1 / 3,
        history=watched(500, available=available),
    )
    return replace(situation, **changes)


FLICKERING = watched(*[10, 100] * 8, 0, available=True)
STEADY = watched(*[600, 100] * 8, 0, available=True)
CASES = {
    "spot is there": (job(WAIT, True, 3000), SPOT),
    "no spot, and plenty of slack": (job(WAIT, False, 3000), WAIT),
    "slack is kept for later restarts": (job(WAIT, False, 300), ON_DEMAND),
    "near the end it is spent": (job(WAIT, False, 300, work_left=200), WAIT),
    "the last step that can be waited": (job(WAIT, False, 50, work_left=10), WAIT),
    "one more wait would be too many": (job(WAIT, False, 49, work_left=10), ON_DEMAND),
    "just room to start spot and lose it": (job(WAIT, True, 90), SPOT),
    "no room to start spot and lose it": (job(WAIT, True, 89), ON_DEMAND),
    "spot is kept while its loss can be borne": (job(SPOT, True, 50), SPOT),
    "and left before it cannot": (job(SPOT, True, 49), ON_DEMAND),
    "a start that drags on is given up": (job(SPOT, True, 60, starting_left=20), ON_DEMAND),
    "outages have been short": (
        job(WAIT, False, 500, history=watched(*[10, 600] * 8, 0, available=False)),
        WAIT,
    ),
    "outages have been long": (
        job(WAIT, False, 500, history=watched(*[600, 600] * 8, 0, available=False)),
        ON_DEMAND,
    ),
    "steady spot is back": (job(ON_DEMAND, True, 1000, history=STEADY), SPOT),
    "flickering spot is back": (job(ON_DEMAND, True, 1000, history=FLICKERING), ON_DEMAND),
    "and this time it has stayed": (
        job(ON_DEMAND, True, 1000, history=watched(*[10, 100] * 8, 100, available=True)),
        SPOT,
    ),
    "a bad record fades when nobody looks": (
        job(ON_DEMAND, True, 1000, history=FLICKERING, elapsed=NOW + 2000),
        SPOT,
    ),
    "nothing seen, just submitted": (job(WAIT, True, 1000, history=SpotHistory(), elapsed=0), SPOT),
    "nothing seen, long on demand": (job(ON_DEMAND, True, 1000, history=SpotHistory()), SPOT),
    "too little work is left to move": (job(ON_DEMAND, True, 1000, work_left=50), ON_DEMAND),
    "spot is no cheaper": (job(WAIT, True, 3000, spot_price_ratio=1), ON_DEMAND),
    "starts are free": (job(ON_DEMAND, True, 10, restart=0), SPOT),
    "the estimate has run out": (job(WAIT, False, 1000, work_left=0), WAIT),
    "late, with no machine": (job(WAIT, True, -1), ON_DEMAND),
    "late, on demand": (job(ON_DEMAND, True, -1), ON_DEMAND),
    "late, and spot finishes sooner": (job(SPOT, True, -1), SPOT),
    "late, and spot has no head start": (job(SPOT, True, -1, starting_left=40), ON_DEMAND),
    "only staying can be in time": (job(SPOT, True, 39), SPOT),
}


@pytest.mark.parametrize(("situation", "choice"), CASES.values(), ids=list(CASES))
def test_choice(situation, choice):
    assert choose(situation) is choice


@pytest.mark.parametrize("field", ["work_left", "restart", "step", "starting_left"])
@pytest.mark.parametrize("value", [-1, float("nan")])
def test_a_senseless_time_is_refused_by_name(field, value):
    with pytest.raises(ValueError, match=f"{field} must be"):
        replace(job(WAIT, True, 100), **{field: value})


def test_history_measures_spells_from_irregular_looks():
    history = SpotHistory()
    for at, available in [(5, True), (6, True), (30, False), (37, True), (36, True)]:
        history = history.seen(at, available)
    assert (history.spells, history.outages, history.age(40)) == ((25,), (7,), 3)


def test_history_keeps_the_latest_spells_and_survives_json():
    history = watched(*range(1, 101), available=True)
    assert history.outages == tuple(range(1, 101, 2))[-REMEMBERED_SPELLS:]
    assert len(history.spells) == REMEMBERED_SPELLS
    adapter = TypeAdapter(SpotHistory)
    assert adapter.validate_json(adapter.dump_json(history)) == history


ADVERSARIES = {
    "never": lambda now, chance: False,
    "always": lambda now, chance: True,
    "at random": lambda now, chance: chance.random() < 0.8,
    "gone once started": lambda now, chance: now.running is not SPOT or now.starting_left > 0,
    "gone near the end": lambda now, chance: now.running is not SPOT or now.work_left > now.step,
}


def live(adversary, work, slack, restart, step, seed, scale=1):
    """Plays a job to its end, asking at irregular times. A preemption costs that whole interval."""
    chance, choices = random.Random(seed), []
    work, restart, step = work * scale, restart * scale, step * scale
    history = SpotHistory()
    if chance.random() < 0.5:  # A flattering record tempts the policy to take risks.
        history = SpotHistory(True, 0, 0, spells=(9 * work,) * 9, outages=(scale,) * 9)
    deadline = work + restart + slack * scale
    now = Situation(0, deadline, work, work, restart, step, WAIT, 0, True, 0.25, history)
    while now.work_left > 0 and now.time_left >= 0:
        available = now.running is SPOT or adversary(now, chance)
        if chance.random() < 0.7:
            now = replace(now, history=now.history.seen(now.elapsed, available))
        choice = choose(replace(now, spot_available=available))
        assert available or choice is not SPOT
        choices.append(choice)
        if choice is not now.running:
            now = replace(now, running=choice, starting_left=0 if choice is WAIT else restart)
        passed = chance.choice([scale, step, step])
        if choice is SPOT and not adversary(now, chance):
            now = replace(now, running=WAIT, starting_left=0)
        elif choice is not WAIT:
            passed = min(passed, now.starting_left + now.work_left)
            starting = min(passed, now.starting_left)
            now = replace(
                now,
                starting_left=now.starting_left - starting,
                work_left=now.work_left - (passed - starting),
            )
        now = replace(now, elapsed=now.elapsed + passed, time_left=now.time_left - passed)
    return now.time_left, choices


JOBS = st.fixed_dictionaries(
    {
        "work": st.integers(1, 60),
        "slack": st.integers(0, 50),
        "restart": st.integers(0, 8),
        "step": st.integers(1, 8),
        "seed": st.integers(0, 1000),
    }
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(JOBS)
def test_no_deadline_that_on_demand_could_meet_is_missed(job):
    for name, adversary in ADVERSARIES.items():
        time_left, _ = live(adversary, **job)
        assert time_left >= 0, name


@settings(derandomize=True, max_examples=30, deadline=None)
@given(JOBS, st.sampled_from([2**-6, 2**12]))
def test_the_unit_of_time_changes_no_choice(job, scale):
    adversary = ADVERSARIES["at random"]
    assert live(adversary, **job, scale=scale)[1] == live(adversary, **job)[1]


@pytest.mark.parametrize("by_trying", [False, True])
def test_a_job_driven_to_on_demand_returns_when_spot_settles(by_trying):
    window = [step % 10 == 0 for step in range(400)] + [True] * 666
    ours = spot.replay(choose, window, by_trying)
    assert not ours.missed
    assert ours.cost < 0.65 < spot.replay(spot.greedy, window).cost


def test_the_replay_counts_a_miss_and_bills_the_rest():
    assert spot.replay(lambda now: WAIT, [True] * 1066) == (1, 1)


def trace(data, gap=36_000):
    return json.dumps({"metadata": {"gap_seconds": gap}, "data": data})


def test_the_last_line_gives_cost_and_misses_for_each_deadline(tmp_path, capsys):
    folder = tmp_path / "1-node" / "tiny"
    folder.mkdir(parents=True)
    (folder / "always.json").write_text(trace([2] * 9))
    (folder / "never.json").write_text(trace([0] * 8))
    (tmp_path / "16-node").mkdir()
    (tmp_path / "16-node" / "other.json").write_text(trace([0] * 8))
    spot.main([str(tmp_path), "1"])
    row = {"cost": pytest.approx((1 / 3 + 1) / 2), "missed": 0}
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert json.loads(last_line) == {"0.6": row, "0.8": row, "0.9": row}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{", "cannot be read as JSON"),
        ("[]", "needs metadata.gap_seconds and data"),
        (trace([1], gap=0), "gap_seconds must be a positive number"),
        (trace(["yes"]), "data must be a list of instance counts"),
        (trace([1]), "covers 10.0 hours"),
    ],
)
def test_a_malformed_trace_is_named(tmp_path, capsys, text, complaint):
    (tmp_path / "zone.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        spot.main([str(tmp_path)])
    error = capsys.readouterr().err
    assert "zone.json" in error
    assert complaint in error


@pytest.mark.parametrize(("name", "complaint"), [("", "no traces"), ("gone", "not a folder")])
def test_a_folder_without_traces_is_refused(tmp_path, capsys, name, complaint):
    with pytest.raises(SystemExit, match="2"):
        spot.main([str(tmp_path / name)])
    assert complaint in capsys.readouterr().err
