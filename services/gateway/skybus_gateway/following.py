"""Reads an attempt's logs from a position, and follows them until it has ended."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from skybus_shared.contracts.base import Model, Owned
from skybus_shared.contracts.logs import LOG_SIGNAL, FindTail, LogPage, ReadLogs
from skybus_shared.logtext import GapCause
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.waiting import woken

_PAUSE_SECONDS = 0.25
_LOOK_AGAIN_SECONDS = 2  # In case a signal was lost.
_KEEP_ALIVE_SECONDS = 10
_CLOSE_SECONDS = 1  # For a reader that is not following: how long the last output may take.


@dataclass(frozen=True)
class Output:
    rank: int
    offset: int
    data: bytes
    cursor: str


@dataclass(frozen=True)
class Gap:
    rank: int
    offset: int
    size: int | None  # None at the end of a log whose node went away.
    cause: GapCause
    cursor: str


class Idle:
    """Nothing new for now."""


@dataclass(frozen=True)
class State:
    """What the log is of, as it now stands."""

    kind: Literal["job", "task", "attempt"]
    value: Model
    is_last: bool = False


Record = State | Output | Gap | Idle


@dataclass(frozen=True)
class Source:
    """One attempt's logs."""

    job_uid: str
    attempt: int
    ranks: Sequence[int]
    ended: bool
    state: State | None = None


class Follower:
    """`look` says how the source now stands, and is asked on each `signal`."""

    def __init__(
        self,
        bus: Bus,
        caller: Owned,
        source: Source,
        look: Callable[[], Awaitable[Source]],
        signal: tuple[str, str],
        *,
        rank: int | None = None,
        cursor: str | None = None,
    ) -> None:
        self.source = source
        self._bus = bus
        self._address = {**caller.ownership(), "job_uid": source.job_uid}
        self._look, self._signal = look, signal
        self._rank = rank
        self._offsets = dict(enumerate(map(int, cursor.split(".")))) if cursor else {}

    async def skip_to_tail(self, lines: int) -> None:
        self._offsets = await self._find_tail(lines)

    async def records(self, *, follow: bool) -> AsyncGenerator[Record, None]:
        news = asyncio.Event()
        async with (
            self._bus.watching(*self._signal, news) as changed,
            self._bus.watching(LOG_SIGNAL, self.source.job_uid, news),
        ):
            # Without `follow`, stop at today's end, however fast the job goes on writing.
            limits = None if follow or self.source.ended else await self._find_tail(0)
            if follow:
                changed.set()  # It may have changed before we were watching.
            # The first Idle tells a client that an outage is over, though there is no output.
            quiet_since, said_idle = time.monotonic(), not follow
            while True:
                if changed.is_set() and follow and not self.source.ended:
                    changed.clear()
                    known, self.source = self.source, await self._look()
                    if self.source.state and self.source.state != known.state:
                        yield self.source.state
                page = await self._read()
                for gap in page.gaps:
                    self._offsets[gap.rank] = gap.offset + (gap.size or 0)
                    yield Gap(**dict(gap), cursor=self._cursor())
                for output in self._advance(page):
                    quiet_since, said_idle = time.monotonic(), False
                    yield output
                if limits is not None and all(
                    self._offsets.get(r, 0) >= limits.get(r, 0) for r in self._ranks()
                ):
                    break
                if page.more:
                    continue
                quiet = time.monotonic() - quiet_since
                complete = self.source.ended and set(self._ranks()) <= set(page.closed)
                if complete or (not follow and quiet > _CLOSE_SECONDS):
                    break
                if follow and not said_idle:  # A pause is no reason to read again.
                    if await woken(news, _PAUSE_SECONDS):
                        continue
                    quiet_since, quiet, said_idle = time.monotonic(), 0, True
                    yield Idle()
                if not await woken(news, _LOOK_AGAIN_SECONDS if follow else _PAUSE_SECONDS):
                    changed.set()
                    if not said_idle or quiet > _KEEP_ALIVE_SECONDS:
                        quiet_since, said_idle = time.monotonic(), True
                        yield Idle()
        for rank in page.cut_short:
            yield Gap(rank, self._offsets.get(rank, 0), None, "lost", self._cursor())

    def _ranks(self) -> list[int]:
        return [rank for rank in self.source.ranks if self._rank in (None, rank)]

    async def _find_tail(self, lines: int) -> dict[int, int]:
        query = self._address | {"attempt": self.source.attempt, "lines": lines}
        return (await self._bus.ask(FindTail.model_validate(query))).offsets

    async def _read(self) -> LogPage:
        offsets = {rank: self._offsets.get(rank, 0) for rank in self._ranks()}
        if not offsets:
            return LogPage(spans=[], more=False, closed=[], cut_short=[])
        query = self._address | {"attempt": self.source.attempt, "offsets": offsets}
        return await self._bus.ask(ReadLogs.model_validate(query))

    def _advance(self, page: LogPage) -> list[Output]:
        outputs = []
        for span in page.spans:
            self._offsets[span.rank] = span.offset + len(span.data)
            outputs.append(Output(span.rank, span.offset, span.data, self._cursor()))
        return outputs

    def _cursor(self) -> str:
        return ".".join(str(self._offsets.get(rank, 0)) for rank in self.source.ranks)
