"""Puts bytes in order: within one log by offset, and between logs by time. Pure."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from skybus_shared.contracts.logs import Span
from skybus_shared.logtext import GapCause

_EPOCH = datetime.fromtimestamp(0, UTC)


class Piece(NamedTuple):
    start: int
    data: bytes
    marks: Sequence[int]  # Pairs: an offset, and the microsecond by which the log had reached it.


class Run(NamedTuple):
    """Bytes that arrived together."""

    time: int
    offset: int
    data: bytes


class Gap(NamedTuple):
    """Bytes that never came, or were removed. A log's gaps are sorted, and do not overlap."""

    start: int
    stop: int
    cause: GapCause


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def time_at(runs: Sequence[Run], offset: int) -> int:
    """When this byte arrived."""
    return runs[bisect_right(runs, offset, key=lambda run: run.offset) - 1].time


def joined(runs: Iterable[Run]) -> bytes:
    return b"".join(run.data for run in runs)


def reach(size: int, extents: Iterable[tuple[int, int]]) -> int:
    """How far a log of this size goes without a gap, given pieces that may overlap or be early."""
    for start, stop in sorted(extents):
        if start > size:
            break
        size = max(size, stop)
    return size


def gaps_at(offset: int, gaps: Sequence[Gap]) -> list[Gap]:
    """What a reader at this offset has to cross before it can read."""
    crossed = []
    for gap in gaps:
        if gap.start <= offset < gap.stop:
            crossed.append(gap._replace(start=offset))
            offset = gap.stop
    return crossed


def past_gaps(offset: int, gaps: Sequence[Gap]) -> int:
    return max((gap.stop for gap in gaps_at(offset, gaps)), default=offset)


def stretch(offset: int, size: int, gaps: Sequence[Gap]) -> range:
    """The unbroken bytes around an offset that is in no gap."""
    return range(
        max((gap.stop for gap in gaps if gap.stop <= offset), default=0),
        min((gap.start for gap in gaps if gap.start >= offset), default=size),
    )


def with_gap(gaps: Sequence[Gap], new: Gap) -> list[Gap]:
    """The new one takes the place of what it overlaps, and joins neighbours of its cause."""
    before = [gap._replace(stop=min(gap.stop, new.start)) for gap in gaps if gap.start < new.start]
    after = [gap._replace(start=max(gap.start, new.stop)) for gap in gaps if gap.stop > new.stop]
    if before and (before[-1].stop, before[-1].cause) == (new.start, new.cause):
        new = new._replace(start=before.pop().start)
    if after and (after[0].start, after[0].cause) == (new.stop, new.cause):
        new = new._replace(stop=after.pop(0).stop)
    return [*before, new, *after]


def missing(gaps: Iterable[Gap]) -> int:
    return sum(gap.stop - gap.start for gap in gaps)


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
