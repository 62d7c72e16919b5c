"""Reads a job's logs from a position, and follows them until the job has ended."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.jobs import JOB_SIGNAL, GetJob, Job
from skybus_shared.contracts.logs import LOG_SIGNAL, FindTail, LogPage, ReadLogs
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


@dataclass(frozen=True)
class End:
    job: Job


class Idle:
    """Nothing new for now."""


Record = Job | Output | Gap | Idle | End


class Follower:
    def __init__(
        self, bus: Bus, caller: Owned, job: Job, *, rank: int | None, cursor: str | None
    ) -> None:
        self._bus = bus
        self._caller = caller.ownership()
        self._job = job
        self._rank = rank
        self._offsets = dict(enumerate(map(int, cursor.split(".")))) if cursor else {}
        if rank is not None and rank >= (ranks := max(job.ranks, job.num_nodes)):
            hint = f"Its ranks are 0 to {ranks - 1}."
            raise Refusal("not-found", f"Job {job.id} has no rank {rank}.", hint)

    async def skip_to_tail(self, lines: int) -> None:
        query = FindTail(
            **self._caller, job_uid=self._job.uid, attempt=self._job.attempt, lines=lines
        )
        self._offsets = (await self._bus.ask(query)).offsets

    async def records(self, *, follow: bool) -> AsyncGenerator[Record, None]:
        news = asyncio.Event()
        async with (
            self._bus.watching(JOB_SIGNAL, self._job.uid, news) as job_changed,
            self._bus.watching(LOG_SIGNAL, self._job.uid, news),
        ):
            yield self._job
            # Without `follow`, stop at today's end, however fast the job goes on writing.
            limits = None if follow or self._job.status.is_final else await self._sizes()
            if follow:
                job_changed.set()  # It may have changed before we were watching.
            quiet_since, said_idle = time.monotonic(), True
            while True:
                if job_changed.is_set() and follow:
                    job_changed.clear()
                    if await self._refresh_job():
                        yield self._job
                page = await self._read()
                for rank, offset in page.skipped.items():
                    self._offsets[rank] = offset
                    yield Gap(rank)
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
                complete = self._job.status.is_final and set(self._ranks()) <= set(page.closed)
                if complete or (not follow and quiet > _CLOSE_SECONDS):
                    break
                if not await woken(
                    news, _LOOK_AGAIN_SECONDS if said_idle and follow else _PAUSE_SECONDS
                ):
                    job_changed.set()
                    if not said_idle or quiet > _KEEP_ALIVE_SECONDS:
                        quiet_since, said_idle = time.monotonic(), True
                        yield Idle()
        for rank in page.cut_short:
            yield Gap(rank)
        yield End(self._job)

    def _ranks(self) -> list[int]:
        return [rank for rank in range(self._job.ranks) if self._rank in (None, rank)]

    async def _refresh_job(self) -> bool:
        known = self._job
        if not known.status.is_final:
            query = GetJob(**self._caller, cluster_name=known.cluster, id=known.id, uid=known.uid)
            self._job = await self._bus.ask(query)
        return self._job != known

    async def _sizes(self) -> dict[int, int]:
        query = FindTail(**self._caller, job_uid=self._job.uid, attempt=self._job.attempt, lines=0)
        return (await self._bus.ask(query)).offsets

    async def _read(self) -> LogPage:
        offsets = {rank: self._offsets.get(rank, 0) for rank in self._ranks()}
        if not offsets:
            return LogPage(spans=[], more=False, closed=[], cut_short=[])
        job = self._job
        return await self._bus.ask(
            ReadLogs(**self._caller, job_uid=job.uid, attempt=job.attempt, offsets=offsets)
        )

    def _advance(self, page: LogPage) -> list[Output]:
        outputs = []
        for span in page.spans:
            self._offsets[span.rank] = span.offset + len(span.data)
            cursor = ".".join(str(self._offsets.get(rank, 0)) for rank in range(self._job.ranks))
            outputs.append(Output(span.rank, span.offset, span.data, cursor))
        return outputs
