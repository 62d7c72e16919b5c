"""Finds a user's text in a log's bytes, a block at a time, in time linear in both. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

CONTEXT_BYTES = 1000  # The most of a line that is shown on each side of the text.


class Match(NamedTuple):
    start: int  # Of what is shown.
    stop: int
    truncated: bool
    resume: int  # Just after the text.


class Needle:
    def __init__(self, text: str, *, ignore_case: bool) -> None:
        self._ignore_case = ignore_case
        self._folds = _folds(text) if ignore_case else {}
        self.pattern = self.fold(text.encode())

    @property
    def margin(self) -> int:
        """How much must be read beyond a block, on each side, for `Block` to see it all."""
        return len(self.pattern) + CONTEXT_BYTES + 1

    def fold(self, data: bytes) -> bytes:
        """Every byte stays where it is."""
        data = data.lower() if self._ignore_case else data
        for other, usual in self._folds.items():
            data = data.replace(other, usual)
        return data


def _folds(text: str) -> dict[bytes, bytes]:
    """The other cases of its letters beyond ASCII, if they take as many bytes."""
    folds: dict[bytes, bytes] = {}
    for letter in (letter for letter in text if not letter.isascii()):
        upper = letter.upper() if len(letter.upper()) == 1 else letter
        at_word_end = f"a{upper}".lower()[1:]  # Sigma has a form for that.
        cases = {form.encode() for form in (letter, upper, upper.lower(), at_word_end)}
        alike = sorted(form for form in cases if len(form) == len(letter.encode()))
        folds |= dict.fromkeys(alike[1:], alike[0])
    return folds


class Block:
    """The matches that start between `start` and `stop`, one a line. `\\r` also ends a line.

    `in_hit` says that the line at `start` has had its match, and afterwards the line at `stop`.
    """

    def __init__(self, needle: Needle, data: bytes, start: int, stop: int, *, in_hit: bool) -> None:
        self.in_hit = in_hit
        self._pattern, self._start, self._stop = needle.pattern, start, stop
        self._data = needle.fold(data)

    def __iter__(self) -> Iterator[Match]:
        at, size = self._start, len(self._pattern)
        while at < self._stop:
            if self.in_hit:
                if (at := self._line_end(at, self._stop)) < 0:
                    return
                self.in_hit = False
            if (found := self._data.find(self._pattern, at, self._stop + size - 1)) < 0:
                return
            self.in_hit, at = True, found + size
            yield self._around(found, at)

    def _line_end(self, start: int, stop: int) -> int:
        newline = self._data.find(b"\n", start, stop)
        carriage_return = self._data.find(b"\r", start, stop if newline < 0 else newline)
        return newline if carriage_return < 0 else carriage_return

    def _around(self, start: int, stop: int) -> Match:
        data, first, last = self._data, start - CONTEXT_BYTES, stop + CONTEXT_BYTES
        begin = max(data.rfind(ending, max(first - 1, 0), start) for ending in b"\r\n") + 1
        end = self._line_end(stop, last + 1)
        cut_before, cut_after = first > 0 and not begin, end < 0 and last < len(data)
        if cut_before:
            begin = whole_character(data, first, step=1)
        if end < 0:
            end = whole_character(data, last, step=-1) if cut_after else len(data)
        return Match(begin, end, cut_before or cut_after, stop)


def whole_character(data: bytes, index: int, *, step: int) -> int:
    """The nearest place to cut, in that direction, that splits no UTF-8 character."""
    nearby = range(index, index + 4 * step, step)
    return next((i for i in nearby if data[i] & 0xC0 != 0x80), index)
