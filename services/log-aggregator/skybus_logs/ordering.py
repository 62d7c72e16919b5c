"""Puts bytes in order: within one log by offset, and between logs by time. Pure."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from skybus_shared.contracts.logs import Span


class Piece(NamedTuple):
    start: int
    data: bytes
    marks: Sequence[int]  # Pairs: an offset, and the microsecond by which the log had reached it.


class Run(NamedTuple):
    """Bytes that arrived together."""

    time: int
    offset: int
    data: bytes


def reach(size: int, extents: Iterable[tuple[int, int]]) -> int:
    """How far a log of this size goes without a gap, given pieces that may overlap or be early."""
    for start, stop in sorted(extents):
        if start > size:
            break
        size = max(size, stop)
    return size


def past_lost(offset: int, lost: Sequence[int]) -> int:
    """The first offset from this one that is in none of the lost ranges, given as pairs."""
    for start, stop in zip(lost[::2], lost[1::2], strict=True):
        if start <= offset < stop:
            offset = stop
    return offset


def runs(pieces: Iterable[Piece], offset: int) -> Iterator[Run]:
    """Each byte from the offset once, up to the first gap."""
    for start, data, marks in sorted(pieces, key=lambda piece: piece.start):
        if start > offset:
            return
        for mark, time in zip(marks[::2], marks[1::2], strict=True):
            stop = min(mark, start + len(data))
            if stop > offset:
                yield Run(time, offset, data[offset - start : stop - start])
                offset = stop


def interleave(by_rank: Mapping[int, Sequence[Run]], unread: set[int], budget: int) -> list[Span]:
    """Stops at the budget, or where a rank with `unread` bytes might have been next."""
    merged = heapq.merge(
        *([(run, rank) for run in runs] for rank, runs in by_rank.items()),
        key=lambda item: item[0].time,
    )
    spans: list[tuple[int, int, bytearray]] = []
    for run, rank in merged:
        if not spans or spans[-1][0] != rank:
            spans.append((rank, run.offset, bytearray()))
        spans[-1][2].extend(run.data[:budget])
        budget -= len(run.data)
        if budget <= 0 or (rank in unread and run is by_rank[rank][-1]):
            break
    return [Span(rank=rank, offset=offset, data=bytes(data)) for rank, offset, data in spans]


def start_of_last_lines(data: bytes, lines: int) -> tuple[int | None, int]:
    """The index after the `lines`-th newline from the end, or else how many are still to find."""
    index = len(data)
    while lines and (index := data.rfind(b"\n", 0, index)) >= 0:
        lines -= 1
    return (None, lines) if lines else (index + 1, 0)
