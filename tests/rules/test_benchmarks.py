"""The benchmarks' verdicts and table, and what becomes of one that fails."""

import os
import signal

import pytest

from benchmarks.harness import part, table
from benchmarks.harness.figures import Failed, Figure
from benchmarks.harness.table import Outcome
from benchmarks.peers import sandbox

VERDICTS = {
    "no target": (Figure("f", [3], "s"), None),
    "on the limit": (Figure("f", [2], "s", at_most=2), True),
    "one slow run": (Figure("f", [1, 1, 9], "s", at_most=2), True),
    "one quick run": (Figure("f", [1, 3, 3], "s", at_most=2), False),
    "a limit of nothing": (Figure("f", [1], "", at_most=0), False),
    "a rate that is reached": (Figure("f", [600], "a second", at_least=500), True),
    "a rate that is not": (Figure("f", [499], "a second", at_least=500), False),
}


@pytest.mark.parametrize(("figure", "is_met"), VERDICTS.values(), ids=list(VERDICTS))
def test_a_figure_is_judged_by_its_median(figure, is_met):
    assert figure.is_met is is_met


def test_the_table_has_peers_beside_us_and_names_what_did_not_run():
    ours = [
        Figure("status", [0.1, 0.3], "s", at_most=0.25),
        Figure("rate", [42], "/s", at_least=50),
    ]
    theirs = [Figure("status", [4.7], "s", at_most=0.25), Figure("memory", [1107.4], "MB")]
    outcomes = [
        Outcome("commands", figures=ours, failure="It broke."),
        Outcome("infra", skipped="It needs root."),
        Outcome("peer", "Peer 1", theirs),
    ]
    assert table.render(outcomes).splitlines() == [
        "| Figure       | Skybus | Range      | Target       | Verdict | Peer 1   |",
        "| ------------ | ------ | ---------- | ------------ | ------- | -------- |",
        "| **commands** |        |            |              |         |          |",
        "| status       | 0.2 s  | 0.1 to 0.3 | at most 0.25 | met     | 4.7 s    |",
        "| rate         | 42 /s  |            | at least 50  | MISSED  |          |",
        "| memory       |        |            |              |         | 1,107 MB |",
        "",
        "Targets met: 1. Missed: 1.",
        "FAILED commands: It broke.",
        "Skipped infra: It needs root.",
    ]


def measure(folder, *, quick):
    """This file is also the benchmark of the next test."""
    print("not a figure")
    yield Figure("first", [1], "s")
    if quick:
        raise Failed("Wrong output.")
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("quick", "failure"), [(True, "Wrong output."), (False, "status -9")])
def test_a_benchmark_that_fails_or_dies_keeps_its_earlier_figures(quick, failure):
    outcome = Outcome("trial")
    part.run(outcome, "tests.rules.test_benchmarks", quick=quick, show=lambda _: None)
    assert outcome.figures == [Figure("first", [1], "s")]
    assert failure in outcome.failure


def test_a_peer_cannot_be_had_outside_its_namespaces(tmp_path):
    with pytest.raises(Failed, match="only in its namespaces"):
        sandbox.program(sandbox.PEERS["dstack"], "dstack", tmp_path)
