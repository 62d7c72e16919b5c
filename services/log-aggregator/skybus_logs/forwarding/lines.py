"""Turns a log's bytes into the lines that an outside store takes. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from skybus_logs import ordering
from skybus_logs.matching import whole_character
from skybus_logs.ordering import Run

MAX_LINE_BYTES = 32 * 1024  # A longer one is sent in parts.
MAX_LINES = 2000  # In a batch, whose making holds up the process for milliseconds.

Tags = dict[str, str | int]


class Line(NamedTuple):
    offset: int
    time: int  # In microseconds.
    text: str


class Batch(NamedTuple):
    lines: list[Line]
    stop: int  # Where the next one starts.


def cut(runs: Sequence[Run], *, is_last: bool) -> Batch:
    """`\\r` also ends a line, and empty lines are left out.

    A line with no end yet is left for the next batch, unless this one `is_last`.
    """
    data, first = ordering.joined(runs), runs[0].offset
    lines, at, room = [], 0, MAX_LINES
    while at < len(data) and room:
        # Splitting a little at a time, since a batch of very short lines is soon full.
        window = data[at : at + MAX_LINE_BYTES + 1]
        parts = window.splitlines(keepends=True)[:room]
        if parts[-1][-1] not in b"\r\n":
            if len(parts[-1]) > MAX_LINE_BYTES:
                parts = [window[: whole_character(window, MAX_LINE_BYTES, step=-1)]]
            elif not (is_last and at + len(window) == len(data)):
                parts.pop()
        if not parts:
            break
        for part in parts:
            if text := part.rstrip(b"\r\n").decode(errors="backslashreplace"):
                lines.append(Line(first + at, ordering.time_at(runs, first + at), text))
            at, room = at + len(part), room - 1
    return Batch(lines, first + at)
