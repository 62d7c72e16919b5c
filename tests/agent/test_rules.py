import random

import pytest

from skybus_agent import journal
from skybus_agent.hints import HintFinder
from skybus_agent.idle import Standing
from skybus_agent.masking import Masker

MASKING = {
    "plain": (["hunter2"], b"a hunter2 b hunter2", b"a *** b ***"),
    "a mere prefix": (["hunter2"], b"hunter", b"hunter"),
    "too short to mask": (["abc", ""], b"abc", b"abc"),
    "one inside another": (["pass", "my-password"], b"my-password pass", b"*** ***"),
    "overlapping": (["abcde", "defgh"], b"<abcdefgh>", b"<***>"),
    "lines of a key": (["first line\r\nsecond\n}"], b"second } first line", b"*** } ***"),
    "a pasted newline": (["hunter2\n"], b"hunter2\nnext", b"***\nnext"),
    "in JSON": (['pa"ss\\é'], rb'{"k": "pa\"ss\\\u00e9"}', b'{"k": "***"}'),
    "in a Python dict": (["a'b\"c"], rb"""{'k': 'a\'b"c'}""", b"{'k': '***'}"),
    "from export -p": (["pa$s`"], rb'K="pa\$s\`"', b'K="***"'),
    "from set -x": (["it's so"], rb"+ echo 'it'\''s so'", b"+ echo '***'"),
    "not ASCII": (["pässword"], b"\xff" + "pässword".encode(), b"\xff***"),
}


@pytest.mark.parametrize(("secrets", "output", "stored"), MASKING.values(), ids=list(MASKING))
def test_masking(secrets, output, stored):
    assert Masker(secrets).feed(output, final=True) == stored


def test_masking_is_the_same_however_output_is_split_and_holds_back_only_a_prefix():
    dice = random.Random(4)
    for _ in range(2000):
        secrets = ["".join(dice.choices("ab", k=dice.randint(4, 7))) for _ in range(2)]
        pieces = [bytes(dice.choices(b"aabbc", k=dice.randrange(6))) for _ in range(8)]
        masker = Masker(secrets)
        stored = b"".join(map(masker.feed, [*pieces, b"."]))
        assert stored == Masker(secrets).feed(b"".join(pieces) + b".", final=True)
        assert not any(secret.encode() in stored for secret in secrets)


@pytest.mark.parametrize(
    ("output", "hint"),
    [
        (b"bash: conda: command not found", "this node has no conda"),
        (b"bash: /root/miniconda3/etc/profile.d/conda.sh: No such file or directory", "this node"),
        (b"cat: data.csv: No such file or directory", None),
        (b"setup.sh: 3: sudo: not found", "this node has no sudo"),
        (b"sudo: a password is required", "sudo wants a password"),
        (b"bash: libuv: command not found", None),
    ],
)
def test_hints(output, hint):
    finder = HintFinder()
    for byte in output:
        finder.feed(bytes([byte]))
    assert (finder.hint and finder.hint[: len(hint or "any")]) == hint


def standing(deadline_seconds=None):
    rule = {"idle_seconds": 60, "away_seconds": 20, "deadline_seconds": deadline_seconds}
    return Standing().updated({"version": 1, "idle_rule": rule}, idle_since=0, now=100)


IDLE = {  # The rule is set at 100: standing, idle since, away since, when to stop.
    "no rule": (Standing(), 0, 0, None),
    "linked": (standing(5), 100, None, None),
    "busy": (standing(), None, 100, None),
    "idle since before the rule": (standing(), 0, 100, 160),
    "work ended later": (standing(), 300, 100, 360),
    "link lost later": (standing(), 100, 500, 520),
    "busy at the deadline": (standing(50), None, 100, 150),
    "link lost after the deadline": (standing(50), None, 400, 420),
}


@pytest.mark.parametrize(("rule", "idle", "away", "moment"), IDLE.values(), ids=list(IDLE))
def test_when_a_node_stops_itself(rule, idle, away, moment):
    assert (rule.due(idle, away) or [None])[0] == moment


def test_a_full_backlog_takes_no_more_until_some_is_acknowledged(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4)
    monkeypatch.setattr(journal, "MAX_SEGMENTS", 2)
    log = journal.Journal(tmp_path)
    assert [log.append(data) for data in (b"abcdef", b"efgh", b"i")] == [4, 4, 0]
    log.acknowledge(5, final=False)
    assert (log.append(b"ijkl"), log.read(5, 100), log.size()) == (4, b"fgh", 12)


def test_a_node_that_cannot_come_back_waits_longer_to_hand_over_its_output():
    owing = Standing().updated(
        {"version": 1, "idle_rule": {**standing().rule, "owed_seconds": 900}}, idle_since=0, now=100
    )
    assert [owing.due(100, 100, is_owing=owes)[0] for owes in (False, True)] == [160, 1000]
