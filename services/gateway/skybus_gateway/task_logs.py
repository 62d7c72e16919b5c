"""Reads a managed task's logs, one attempt after another, through its recoveries."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from skybus_gateway.following import Follower, Gap, Idle, Output, Record, Source, State
from skybus_shared.contracts.base import Owned, Refusal
from skybus_shared.contracts.managed import (
    MANAGED_SIGNAL,
    GetTask,
    ManagedTask,
    TaskAttempt,
    TaskHistory,
)
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.waiting import woken

_LOOK_AGAIN_SECONDS = 2  # In case a signal was lost.


def check_choice(task: ManagedTask, rank: int | None, attempt: int | None) -> None:
    if rank is not None and rank >= task.num_nodes:
        hint = f"Its ranks are 0 to {task.num_nodes - 1}."
        raise Refusal("not-found", f"Task {task.index} has no rank {rank}.", hint)
    if attempt and attempt > task.attempts:
        detail = f"Task {task.index} of job {task.job_id} has no attempt {attempt}."
        raise Refusal("not-found", detail, f"It has had {task.attempts}.")


class TaskFollower:
    """A cursor is the number of an attempt, a dot, and the offsets in its logs."""

    def __init__(
        self,
        bus: Bus,
        caller: Owned,
        history: TaskHistory,
        *,
        rank: int | None,
        only: int | None,
        tail: int | None,
        cursor: str | None,
    ) -> None:
        task = history.task
        check_choice(task, rank, only)
        self._bus, self._caller, self._history = bus, caller, history
        self._rank, self._only, self._tail = rank, only, None if cursor else tail
        resumed, _, self._offsets = (cursor or "").partition(".")
        latest = task.attempts if tail is not None else 0
        self._number = max(int(resumed or only or latest), 1)

    async def records(self, *, follow: bool) -> AsyncGenerator[Record, None]:
        told = self._history.task
        yield State("task", told)
        async with self._bus.watching(MANAGED_SIGNAL, self._history.job_uid) as changed:
            while True:
                attempt = await self._look()
                task = self._history.task
                if task != told:
                    yield State("task", told := task)
                if attempt:
                    async with aclosing(self._of_attempt(attempt, follow=follow)) as records:
                        async for record in records:
                            yield record
                    if self._only or not self._history.attempts[0].outcome:
                        break
                    self._number, self._offsets, self._tail = self._number + 1, "", None
                elif task.status.is_final or not follow:
                    break
                else:
                    await woken(changed, _LOOK_AGAIN_SECONDS)
                    yield Idle()
        yield State("task", self._history.task, is_last=True)

    async def _of_attempt(
        self, attempt: TaskAttempt, *, follow: bool
    ) -> AsyncGenerator[Record, None]:
        async def look() -> Source:
            return self._source(await self._look() or attempt)

        signal = MANAGED_SIGNAL, self._history.job_uid
        start = partial(Follower, self._bus, self._caller, self._source(attempt), look, signal)
        follower = start(rank=self._rank, cursor=self._offsets or None)
        if self._tail is not None:
            await follower.skip_to_tail(self._tail)
        if not self._offsets:
            yield State("attempt", attempt.model_copy(update={"outcome": None, "cause": None}))
        async with aclosing(follower.records(follow=follow)) as records:
            async for record in records:
                if isinstance(record, Output | Gap):
                    record = replace(record, cursor=f"{attempt.number}.{record.cursor}")
                yield record
        if (ended := self._history.attempts[0]).outcome:
            yield State("attempt", ended)

    def _source(self, attempt: TaskAttempt) -> Source:
        task = self._history.task
        ended = attempt.outcome is not None
        return Source(task.uid, attempt.number, range(attempt.ranks), ended, State("task", task))

    async def _look(self) -> TaskAttempt | None:
        task = self._history.task
        query = GetTask(
            **self._caller.ownership(),
            job_id=task.job_id,
            task=str(task.index),
            attempt=self._number,
        )
        self._history = await self._bus.ask(query)
        return next(iter(self._history.attempts), None)
