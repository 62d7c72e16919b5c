"""Many managed jobs that run at once.

Memory is the highest PSS of the supervisor, Postgres, NATS and the services together, sampled every
five seconds from the starts to the end of the restart. Status is one caller's, for two minutes, so
that it meets the sweeps and the other chores. It makes the six calls of `skybus status` in turn,
and pauses for 0.2 s; each call is timed, and so is each round. A preemption has no notice, and is
timed until the stand-ins and the job list both have every job running again. The restart kills the
services, and is timed until every node has a link again.
"""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain

from benchmarks.harness.calling import Caller, bearer
from benchmarks.harness.figures import Failed, Figure, seconds
from benchmarks.harness.server import Server
from benchmarks.harness.usage import Family, sampled
from benchmarks.scale.provider import NAME
from benchmarks.scale.site import CALLERS, Cloud, until
from skybus import Task

_STATUS_CALLS = (
    *("clusters?limit=100", "clusters?skip_managed=true", "jobs?limit=50&skip_finished=true"),
    *("pools", "services", "strays"),
)
_PARTS = "services", "postgres", "nats"
_SETTLE_SECONDS = 45  # Until the first output of the last job has been packed.


class Crowd:
    def __init__(self, server: Server, cloud: Cloud) -> None:
        self._server = server
        self._cloud = cloud
        self._size = 0

    def grow_to(self, size: int) -> None:
        task = Task.from_command("sleep infinity", infra=NAME, use_spot=True)
        jobs, more, self._size = self._server.client.jobs, size - self._size, size
        with ThreadPoolExecutor(CALLERS) as callers:
            for _ in callers.map(lambda _: jobs.launch(task).id, range(more)):
                pass
        self._wait_for_all()

    def preempt(self, count: int) -> float:
        starts, began = self._cloud.ask("census")["starts"], time.perf_counter()
        self._cloud.ask("preempt", count)
        self._wait_for_all()
        took = time.perf_counter() - began
        if (started := self._cloud.ask("census")["starts"] - starts) != count:
            raise Failed(f"{count} preemptions led to {started} new attempts.")
        return took

    def at_size(self, size: int, storm: int, *, rest_seconds: float) -> Iterator[Figure]:
        family, more, of = self._server.family(), size - self._size, f"{size:,} running jobs"
        with sampled(family.megabytes, 5) as memory:
            before = self._cpu_seconds()
            took = seconds(lambda: self.grow_to(size))
            yield Figure(f"Jobs started, on the way to {size:,}", [more / took], "/s")
            yield from self._costs("CPU for one start", before, more / 1000, "ms")
            time.sleep(min(_SETTLE_SECONDS, rest_seconds))
            yield from self._status(of, rest_seconds)
            before = self._cpu_seconds()
            time.sleep(rest_seconds / 2)
            yield from self._costs(f"CPU at rest with {of}", before, rest_seconds / 200, "%")
            for name in _PARTS:
                yield Figure(f"Memory at rest: {name}", [self._part(name).megabytes()], "MB")
            before, took = self._cpu_seconds(), self.preempt(storm)
            yield Figure(f"{storm:,} preemptions at once among {of}", [took], "s", at_most=60)
            yield from self._costs("CPU for one recovery", before, storm / 1000, "ms")
            took = seconds(self._restart)
            yield Figure(f"From a kill until {size:,} nodes are linked", [took], "s")
        yield Figure(f"Peak memory with {of}", [max(memory)], "MB", at_most=2000)

    def _status(self, of: str, duration: float) -> Iterator[Figure]:
        rounds = self._time_status(duration)
        for what, times in ("A status call", [*chain(*rounds)]), ("All six", [*map(sum, rounds)]):
            yield Figure(f"{what} with {of}: median", [statistics.median(times)], "ms")
            worst = statistics.quantiles(times, n=100, method="inclusive")[-1]
            yield Figure(f"{what} with {of}: 99th percentile", [worst], "ms", at_most=100)

    def _wait_for_all(self) -> None:
        until(self._cloud.jobs_running, self._size)
        until(lambda: self._server.client.jobs.summary().statuses["RUNNING"], self._size)

    def _time_status(self, duration: float) -> list[list[float]]:
        rounds, end = [], time.monotonic() + duration
        with closing(Caller(self._server.endpoint, bearer(self._server.token))) as caller:
            calls = [partial(caller.call, "GET", f"/v1/{path}") for path in _STATUS_CALLS]
            while time.monotonic() < end:
                rounds.append([1000 * seconds(call) for call in calls])
                time.sleep(0.2)
        return rounds

    def _restart(self) -> None:
        before = self._cloud.ask("census")
        self._server.process("services").kill()
        until(lambda: self._cloud.ask("census")["links_opened"] > before["links_opened"], True)
        until(lambda: self._cloud.ask("census")["linked"], self._size)
        self._wait_for_all()
        if self._cloud.ask("census")["starts"] != before["starts"]:
            raise Failed("The restart started a job again.")

    def _part(self, name: str) -> Family:
        return Family(self._server.process(name).pid)

    def _cpu_seconds(self) -> dict[str, float]:
        return {name: self._part(name).cpu_seconds() for name in _PARTS}

    def _costs(self, what: str, before: dict[str, float], per: float, unit: str) -> list[Figure]:
        used = {name: after - before[name] for name, after in self._cpu_seconds().items()}
        return [Figure(f"{what}: {name}", [used[name] / per], unit) for name in _PARTS]
