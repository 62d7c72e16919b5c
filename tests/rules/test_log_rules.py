"""Finding text in a log, its gaps and limits, and cutting it into lines for outside stores."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_logs import matching, ordering
from skybus_logs.forwarding import cloudwatch, lines
from skybus_logs.forwarding.lines import Line
from skybus_logs.limits import Limits
from skybus_logs.matching import Block, Needle
from skybus_logs.ordering import Gap, Run
from skybus_logs.policy import Policy
from skybus_shared.home import Home
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.settings import Settings
from skybus_shared.spec import SpecError, load_settings

quick = settings(derandomize=True, max_examples=200, deadline=None)
LOGS = st.lists(st.sampled_from([b"a", b"A", b"b", b"\n", b"\r", b"\xff", "é".encode()])).map(
    b"".join
)


def search(data, text, *, ignore_case=False, block=2**20):
    needle, in_hit, found = Needle(text, ignore_case=ignore_case), False, []
    for start in range(0, len(data), block):
        first, stop = max(start - needle.margin, 0), min(start + block, len(data))
        seen = data[first : stop + needle.margin]
        matches = Block(needle, seen, start - first, stop - first, in_hit=in_hit)
        found += [(first + m.start, seen[m.start : m.stop], m.truncated) for m in matches]
        in_hit = matches.in_hit
    return found


@quick
@given(LOGS, st.text("abé", min_size=1, max_size=3), st.booleans(), st.integers(1, 9))
def test_each_line_with_the_text_is_found_once_wherever_blocks_end(data, text, ignore_case, block):
    expected = [
        (line.start(), line[0], False)
        for line in re.finditer(rb"[^\r\n]+", data)
        if text.encode() in (line[0].lower() if ignore_case else line[0])
    ]
    assert search(data, text, ignore_case=ignore_case, block=block) == expected


@pytest.mark.parametrize(
    ("line", "text", "ignore_case", "is_found"),
    [
        ("a.c", "a.c", False, True),
        ("abc", "a.c", False, False),
        ("abc", "a%", True, False),
        (r"[x]* \1 '; --", r"[X]* \1 '; --", True, True),
        ("Error", "error", False, False),
        ("ÉCHEC", "échec", True, True),
        ("ÉCHEC", "échec", False, False),
        ("ошибка", "ОШИБКА", True, True),
        ("λάθος", "ΛΆΘΟΣ", True, True),
        ("Straße 失败", "STRAßE 失败", True, True),
    ],
)
def test_text_is_text_in_any_script(line, text, ignore_case, is_found):
    assert bool(search(line.encode(), text, ignore_case=ignore_case)) == is_found


@pytest.mark.parametrize("block", [700, 2**20])
def test_a_huge_line_is_one_hit_that_shows_whole_characters_around_the_text(block):
    side = "€" * 5000
    data = f"first\n{side}oom{side}oom{side}\noom".encode()
    shown = "€" * (matching.CONTEXT_BYTES // 3)
    assert search(data, "oom", block=block) == [
        (data.index(b"oom") - 3 * len(shown), f"{shown}oom{shown}".encode(), True),
        (len(data) - 3, b"oom", False),
    ]


@quick
@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9), st.sampled_from(["lost", "capped"])))
)
def test_gaps_cover_just_what_was_taken_by_the_latest_cause(takings):
    gaps, causes = [], {}
    for start, size, cause in takings:
        gaps = ordering.with_gap(gaps, Gap(start, start + size, cause))
        causes |= dict.fromkeys(range(start, start + size), cause)
    assert [(i, gap.cause) for gap in gaps for i in range(*gap[:2])] == sorted(causes.items())
    assert all(a.stop < b.start or a.cause != b.cause for a, b in pairwise(gaps))
    for offset in range(30):
        readable = ordering.past_gaps(offset, gaps)
        assert readable == next(i for i in range(offset, 31) if i not in causes)
        stretch = ordering.stretch(readable, 40, gaps)
        assert readable in stretch
        assert causes.keys().isdisjoint(stretch)
        assert {stretch.start - 1, stretch.stop} <= {-1, 40, *causes}


MIDDLES = {
    "at the cap": (100, [], range(0)),
    "just over it": (101, [], range(25, 26)),
    "capped before": (300, [Gap(20, 200, "capped")], range(200, 225)),
    "small enough since its start expired": (300, [Gap(0, 200, "expired")], range(0)),
    "its start expired, and it has grown": (400, [Gap(0, 200, "expired")], range(200, 325)),
    "the cap was lowered": (900, [Gap(100, 600, "capped")], range(25, 825)),
}


@pytest.mark.parametrize(("size", "gaps", "middle"), MIDDLES.values(), ids=list(MIDDLES))
def test_a_capped_log_keeps_its_start_and_its_end(size, gaps, middle):
    assert Limits(log_bytes=100).middle(size, gaps) == middle
    assert not Limits().middle(size, gaps)


@quick
@given(LOGS, st.integers(1, 9))
def test_lines_are_forwarded_whole_and_once_however_their_bytes_arrive(data, step):
    sent, at = [], 0
    for size in [*range(step, len(data), step), len(data)]:
        if at < size:
            batch = lines.cut([Run(7, at, data[at:size])], is_last=size == len(data))
            sent, at = sent + batch.lines, batch.stop
    assert at == len(data)
    assert sent == [
        Line(line.start(), 7, line[0].decode(errors="backslashreplace"))
        for line in re.finditer(rb"[^\r\n]+", data)
    ]


def test_a_batch_and_its_lines_are_bounded():
    huge = "€" * 30_000
    batch = lines.cut([Run(1, 0, huge.encode()), Run(2, 90_000, b"\nx" * 9000)], is_last=False)
    assert "".join(line.text for line in batch.lines[:3]) == huge
    assert max(len(line.text.encode()) for line in batch.lines) <= lines.MAX_LINE_BYTES
    assert (len(batch.lines), batch.lines[-1]) == (lines.MAX_LINES, (batch.stop - 2, 2, "x"))


DAY_MS = 86_400_000
NOW_MS = 20_000 * DAY_MS
FLOODS = {
    "many": [(0, "")] * 25_000,
    "large once escaped": [(0, "\x01" * lines.MAX_LINE_BYTES)] * 12,
    "over three weeks": [(-days * DAY_MS, "x") for days in range(21, 0, -1)],
    "from a clock that jumps": [(0, "x"), (-5000, "x"), (DAY_MS, "x")],
}


@pytest.mark.parametrize("flood", FLOODS.values(), ids=list(FLOODS))
def test_cloudwatch_is_sent_only_batches_that_it_takes(flood):
    given = [Line(n, (NOW_MS + ms) * 1000, text) for n, (ms, text) in enumerate(flood)]
    batches = list(cloudwatch.batches({"rank": 1}, given, NOW_MS))
    for batch in batches:
        stamps = [event["timestamp"] for event in batch]
        assert len(batch) <= 10_000
        assert sum(len(event["message"].encode()) + 26 for event in batch) <= 1_048_576
        assert stamps == sorted(stamps)
        assert NOW_MS - 14 * DAY_MS < stamps[0] <= stamps[-1] <= min(NOW_MS, stamps[0] + DAY_MS)
    events = [json.loads(event["message"]) for batch in batches for event in batch]
    assert [(e["offset"], e["message"]) for e in events] == [(g.offset, g.text) for g in given]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{keep_days: 0}", "logs.keep_days"),
        ("{keep_days: true}", "logs.keep_days: expected a number"),
        ("{max_log_gb: 1e-9}", "logs.max_log_gb"),
        ("{max_gb: 1}", "max_log_gb"),
        ("{store: gcp}", "aws"),
        ("{aws: {log_stream_prefix: 'a:b'}}", "log_stream_prefix"),
        ("{aws: {credentials_file: credentials}}", "credentials_file"),
        ("{otlp: {endpoint: 'http://me:word@host/v1/logs'}}", "no login"),
    ],
)
def test_a_mistake_in_the_settings_is_named(section, words):
    with pytest.raises(SpecError, match=words):
        load_settings(f"logs: {section}".encode(), Config, filename="config.yaml")


@pytest.fixture
def config_file(tmp_path):
    return tmp_path / "config.yaml"


@pytest.fixture
def policy(tmp_path):
    return Policy(Settings(Home(tmp_path), "test", {}))


@pytest.mark.parametrize(
    "text",
    [
        "log: {keep_days: 365}",
        "Logs: {keep_days: 365}",
        "logs.keep_days: 365",
        "logs:\nkeep_days: 365",
        "sim:\n  enabled: true\n  logs:\n    keep_days: 365",
    ],
)
def test_a_misspelt_or_misplaced_section_does_not_bring_the_default_limits(
    config_file, policy, text
):
    config_file.write_text(text)
    assert policy.limits() == Limits()


def test_a_storage_section_is_no_mistake(config_file, policy):
    config_file.write_text("storage: {rclone: /bin/rclone}\nlogs: {keep_days: 365}")
    assert policy.limits().age.days == 365


def test_a_file_that_is_being_saved_does_not_bring_the_default_limits(config_file, policy):
    assert policy.limits().age.days == 90
    config_file.write_text("aws: {region: x}\njobs: {keep_days: 1}\nlogs: {keep_days: 365}")
    assert policy.limits().age.days == 365
    config_file.write_text("")
    assert policy.limits() == Limits()
    config_file.unlink()
    assert policy.limits() == Limits()
    config_file.write_text("{}")
    assert policy.limits().age.days == 90
