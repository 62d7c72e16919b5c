"""The calls about pools."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, Unpack

from skybus._calls import Caller, given
from skybus._filters import Filters, as_query
from skybus._managed import Pool
from skybus._requests import Request
from skybus._resources import parse
from skybus._streams import read_journal, read_text
from skybus._task import Task
from skybus._transport import segment

if TYPE_CHECKING:
    from skybus._plans import PoolPlan


class Pools(Caller):
    """Warm workers for managed jobs. Get one as `Client.pools`."""

    def apply(
        self,
        task: Task,
        name: str | None = None,
        *,
        workers: int | None = None,
        mode: Literal["rolling", "blue_green"] = "rolling",
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Creates or updates a pool, and succeeds once that is recorded. It asks about no price."""
        self._calls.hand_over_environment()
        body = self._calls.with_uploads(task, only_workdir=False)
        body |= given(pool=name, workers=workers, mode=mode, free_only=free_only)
        return self._calls.write("POST", "/pools", body, wait)

    def plan(self, task: Task, name: str | None = None, *, workers: int | None = None) -> PoolPlan:
        """Where `apply` would put one worker."""
        from skybus._plans import PoolPlan

        options = given(pool=name, workers=workers)
        return parse(PoolPlan, self._calls.ask_about("/plan/pools", task, options))

    def resize(
        self, name: str, workers: int, *, free_only: bool = False, wait: bool = True
    ) -> Request:
        """Gives it a fixed size."""
        self._calls.hand_over_environment()
        body = {"workers": workers, "free_only": free_only}
        return self._calls.write("POST", f"{_path(name)}/resize", body, wait)

    def down(self, name: str, *, wait: bool = True) -> Request:
        """Cancels its jobs, and succeeds once its machines are gone."""
        return self._calls.write("DELETE", _path(name), None, wait)

    def status(self, **filters: Unpack[Filters]) -> list[Pool]:
        items = self._transport.pages("/pools", as_query(filters))
        return [parse(Pool, item) for item in items]

    def get(self, name: str) -> Pool:
        return parse(Pool, self._transport.call("GET", _path(name)))

    def logs(
        self, name: str, worker: int | None = None, *, follow: bool = True, tail: int | None = None
    ) -> Iterator[bytes]:
        """What a worker's `setup` wrote. None is the latest worker."""
        query = {"worker": worker, "follow": follow, "tail": tail}
        return read_text(self._transport, f"{_path(name)}/logs", query)

    def journal(
        self, name: str, *, follow: bool = True, tail: int | None = None
    ) -> Iterator[bytes]:
        """What the job-controller did for it, and why."""
        return read_journal(self._transport, f"{_path(name)}/journal", follow=follow, tail=tail)


def _path(name: str) -> str:
    return f"/pools/{segment(name)}"
