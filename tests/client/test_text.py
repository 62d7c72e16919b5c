import random
import time

import pytest

from skybus import Progress
from skybus._cli.console import Console, is_worth_a_line
from skybus._cli.text import harmless, table, width, wrap
from skybus._words import duration, size


@pytest.mark.parametrize(("text", "cells"), [("abc", 3), ("训练", 4), ("e\u0301", 1), ("🚀", 2)])
def test_width(text, cells):
    assert width(text) == cells


def test_control_characters_are_spelled_out():
    assert harmless("a\x1b[2J\n\x9b\u202eé") == "a\\x1b[2J\\n\\x9b\\u202eé"


def test_wraps_at_spaces_where_it_can():
    assert wrap("one two three abcdefghij", 7) == ["one two", "three", "abcdefg", "hij"]


def test_columns_line_up_after_wide_characters():
    lines = table(["NAME", "N"], [["训练训", 0], ["a", None]], None)
    assert lines == ["NAME    N", "训练训  0", "a       -"]


def test_a_narrow_terminal_gets_blocks():
    lines = table(["NAME", "STATUS"], [["long-name-1", "UNREACHABLE"]], 20)
    assert lines == ["NAME    long-name-1", "STATUS  UNREACHABLE"]


@pytest.mark.parametrize("seed", range(30))
def test_a_table_fits_and_loses_nothing(seed):
    rng = random.Random(seed)
    rows = [["".join(rng.choices("xx练 ", k=rng.randint(1, 60))) for _ in "ABCD"] for _ in range(4)]
    columns = rng.randint(10, 160)
    lines = table("ABCD", rows, columns)
    assert max(map(width, lines)) <= columns
    for character in "x练":
        assert "".join(lines).count(character) == str(rows).count(character)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0s"), (59.9, "59s"), (200, "3m 20s"), (3600, "1h"), (90061, "1d 1h")],
)
def test_duration(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize(("length", "text"), [(0, "0 B"), (1500, "1.5 kB"), (999_999, "1.0 MB")])
def test_size(length, text):
    assert size(length) == text


@pytest.mark.parametrize(
    ("what", "since_last", "waited", "expected"),
    [
        ("Uploading .: 900 kB of 5 GB", 99, 99, False),
        ("Uploading .: 1.2 GB of 5 GB", 2, 3, True),
        ("Uploading .: 1.2 GB of 5 GB", 2, 30, False),
        ("Uploading .: 1.2 GB of 5 GB", 60, 3600, True),
        ("Waiting for a node", 2, 30, True),
    ],
)
def test_a_count_fills_no_log(what, since_last, waited, expected):
    assert is_worth_a_line(what, "Uploading .: 900 kB of 5 GB", since_last, waited) is expected


def test_a_wait_that_was_noted_as_a_step_gets_no_second_line(capsys):
    console = Console()
    console.progress(Progress("step", "Waiting for budget lab: it allows 8 GPUs"))
    for reason in "waiting for budget lab: it allows 8 GPUs", "starting 2 nodes":
        console.progress(Progress("waiting", reason))
        console._show_wait(time.monotonic() + 10)
    console.waiting("")
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["Waiting for budget lab: it allows 8 GPUs", "starting 2 nodes"]
