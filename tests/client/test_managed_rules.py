"""The client's own rules about managed jobs: where files go, and how output and outcomes read."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus import ManagedJob, SavedFile, SkybusError
from skybus._cli.managed import words
from skybus._cli.managed.narration import LineMarks
from skybus._downloads import lay_out
from skybus._managed import FAILURES, UNFINISHED
from skybus._resources import parse
from skybus_shared.contracts.managed import ManagedStatus


def saved(rank, path, kind="file"):
    return SavedFile(rank, path, kind, 0, 0o644, "", "")


LAYOUTS = {
    "the lowest rank wins": ([saved(1, "a"), saved(0, "a"), saved(1, "b")], {"a": 0, "b": 1}),
    "folders merge": ([saved(0, "d/a"), saved(1, "d/b")], {"d": 0, "d/a": 0, "d/b": 1}),
    "a file does not replace a folder": ([saved(0, "d/a"), saved(1, "d")], {"d": 0, "d/a": 0}),
    "nothing goes through a link": ([saved(0, "d", "link"), saved(1, "d/e/a")], {"d": 0}),
}


@pytest.mark.parametrize(("files", "ranks"), LAYOUTS.values(), ids=list(LAYOUTS))
def test_ranks_are_merged(files, ranks):
    assert {str(path): file.rank for path, file in lay_out(files, by_rank=False).items()} == ranks


def test_ranks_are_kept_apart():
    layout = lay_out([saved(0, "a"), saved(1, "a")], by_rank=True)
    assert list(map(str, layout)) == ["rank-0", "rank-0/a", "rank-1", "rank-1/a"]


@pytest.mark.parametrize("path", ["../a", "/a", "a/../../b", "", ".", "a\0"])
def test_a_path_that_leaves_the_folder_is_refused(path):
    with pytest.raises(SkybusError, match="not inside the folder"):
        lay_out([saved(0, path)], by_rank=False)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text("a\r\n", min_size=1, max_size=4).map(str.encode), max_size=6))
def test_each_line_is_marked_once_however_the_output_is_cut(chunks):
    marks = LineMarks(b"> ")
    shown = b"".join(map(marks.feed, chunks)) + marks.flush()
    written = b"".join(chunks)
    lines = (written + b"\n" * written.endswith(b"a")).splitlines(keepends=True)
    assert shown == b"".join(b"> " + line for line in lines)


def at(hours):
    return (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hours)).isoformat()


ONE = dict.fromkeys(("pending", "running", "failed", "cancelled"), 0) | {"total": 1, "succeeded": 1}
JOB = {"id": 7, "status": "SUCCEEDED", "tasks": ONE, "recoveries": 1, "cost": 3, "ended_at": at(2)}
OUTCOMES = {
    "a saving, in time": (
        {"saved": 9, "deadline": at(3), "started_at": at(0)},
        "Job 7: SUCCEEDED after 2h, 1 recovery, cost $3.00, $9.00 (75%) less than on demand, "
        "1h before its deadline.",
    ),
    "late, and not yet settled": (
        {"saved": 0, "deadline": at(1.5), "cleaning_up": True},
        "Job 7: SUCCEEDED, 1 recovery, cost $3.00 so far, 30m past its deadline.",
    ),
    "a sweep on a pool": (
        {"status": "FAILED", "pool": "p", "tasks": ONE | {"total": 4, "failed": 3}},
        "Job 7: FAILED, tasks 1/4, 3 failed, 1 recovery, on pool p.",
    ),
}


@pytest.mark.parametrize(("facts", "line"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_the_last_line(facts, line):
    assert words.outcome(parse(ManagedJob, JOB | facts)) == line


def test_the_client_keeps_in_step_with_the_statuses():
    assert set(FAILURES) == {status for status in ManagedStatus if status.is_failure}
    assert set(UNFINISHED) == {status for status in ManagedStatus if not status.is_final}
