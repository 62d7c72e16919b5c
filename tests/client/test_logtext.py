import random
import re
from contextlib import contextmanager
from io import BytesIO
from types import SimpleNamespace

import pytest

from skybus import UnavailableError
from skybus._patience import ServerAway
from skybus._streams import read_text
from skybus_shared.logtext import MAX_HELD_BYTES, LogText, gap_in_words

FLUSH = None
CASES = {
    "lines": ([(0, b"a\n\nb\r\n")], b"(rank 0) a\n(rank 0) \n(rank 0) b\r\n"),
    "a partial line waits": ([(0, b"a"), (1, b"x\n"), (0, b"b\n")], b"(rank 1) x\n(rank 0) ab\n"),
    "a progress bar": ([(0, b"\r1%\r2%"), FLUSH], b"(rank 0) 1%\r(rank 0) 2%"),
    "dots go on after a pause": ([(0, b"."), FLUSH, (0, b".\n")], b"(rank 0) ..\n"),
    "a bar is not overwritten": ([(0, b"1%\r"), (1, b"x\n")], b"(rank 0) 1%\r\n(rank 1) x\n"),
    "an interrupted line ends once": (
        [(0, b"a"), FLUSH, (1, b"x\n"), (0, b"\n")],
        b"(rank 0) a\n(rank 1) x\n",
    ),
    "CRLF in two chunks": ([(0, b"a\r"), (0, b"\n")], b"(rank 0) a\r\n"),
    "not UTF-8": ([(2, b"\xff\x00\x0c\x85\n")], b"(rank 2) \xff\x00\x0c\x85\n"),
}


def render(steps, *, lone_rank=None):
    text = LogText(lone_rank=lone_rank)
    return b"".join(text.feed(*step) if step else text.flush() for step in steps)


@pytest.mark.parametrize(("steps", "expected"), CASES.values(), ids=list(CASES))
def test_prefixed(steps, expected):
    assert render(steps) == expected


def test_one_log_is_untouched():
    assert render([(0, b"\ra\xff"), FLUSH, (0, b"\n\nb")], lone_rank=0) == b"\ra\xff\n\nb"


def test_marks_begin_when_a_second_rank_speaks():
    steps = [(0, b"a\nb"), (1, b"x\n"), (0, b"c\n")]
    assert render(steps, lone_rank=0) == b"a\nb\n(rank 1) x\n(rank 0) c\n"


def test_an_endless_line_is_not_held_for_ever():
    assert render([(0, b"x" * MAX_HELD_BYTES)]) == b""
    assert render([(0, b"x" * MAX_HELD_BYTES), (0, b"x")]).count(b"x") == MAX_HELD_BYTES + 1


@pytest.mark.parametrize("seed", range(20))
def test_every_byte_appears_once_on_a_line_of_its_own_rank(seed):
    rng = random.Random(seed)
    letters = [b"abc", b"def", b"ghi"]
    steps = []
    for rank in rng.choices(range(3), k=200):
        data = bytes(rng.choices(letters[rank] * 2 + b"\r\n", k=rng.randint(0, 6)))
        steps += [(rank, data), FLUSH] if rng.random() < 0.2 else [(rank, data)]
    seen = [b"", b"", b""]
    for line in render([*steps, FLUSH]).removesuffix(b"\n").split(b"\n"):
        redraws = [
            re.fullmatch(rb"\(rank (\d)\) (\w*)", part) for part in line.split(b"\r") if part
        ]
        (rank,) = {int(redraw[1]) for redraw in redraws}
        seen[rank] += b"".join(redraw[2] for redraw in redraws)
    for rank in range(3):
        written = b"".join(step[1] for step in steps if step and step[0] == rank)
        assert seen[rank] == written.translate(None, b"\r\n")


def test_a_remark_has_a_line_of_its_own_and_the_next_line_its_rank():
    text = LogText(lone_rank=None)
    shown = (
        text.feed(1, b"half") + text.remark("cut") + text.feed(1, b"rest\n") + text.remark("end")
    )
    assert shown == b"(rank 1) half\n[skybus: cut]\n(rank 1) rest\n[skybus: end]\n"


def test_a_log_with_no_cursor_is_not_resumed_at_the_wrong_byte_after_a_removal():
    def read(*answers):
        bodies = iter(answers)

        @contextmanager
        def connect(*_, **__):
            yield SimpleNamespace(body=BytesIO(body := next(bodies)))
            if body is not answers[-1]:
                raise ServerAway("broken")

        patience = SimpleNamespace(recovered=lambda: None, wait=lambda _: None)
        return b"".join(read_text(SimpleNamespace(open=connect, patience=lambda: patience), "", {}))

    mark = LogText(lone_rank=0).remark(gap_in_words(0, 1234, "capped"))
    assert read(mark + b"a\n", mark + b"a\nb\n") == mark + b"a\nb\n"
    with pytest.raises(UnavailableError, match="lost bytes"):
        read(b"start\n" + b"x" * 1234, b"start\n" + mark + b"end\n")
