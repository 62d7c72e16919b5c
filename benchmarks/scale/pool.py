"""Jobs of `true` through a warm pool of eight stand-ins, each with eight seats.

A sweep is the whole `jobs launch --num-jobs` command, which ends when its last task has. Separate
jobs come from eight SDK callers, and are timed until the last has succeeded.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness.figures import Failed, Figure, seconds
from benchmarks.harness.server import Server
from benchmarks.managed import time_sweep
from benchmarks.scale.provider import NAME
from benchmarks.scale.site import CALLERS, Cloud, until
from skybus import Task

_WORKERS = 8
_SWEEPS = 3


def rates(server: Server, cloud: Cloud, count: int) -> Iterator[Figure]:
    pools, jobs, task = server.client.pools, server.client.jobs, Task.from_command("true")
    pools.apply(Task.from_yaml(f"resources: {{infra: {NAME}, cpus: 8}}"), "warm", workers=_WORKERS)
    until(lambda: pools.get("warm").ready_workers, _WORKERS)

    def launch_each() -> None:
        with ThreadPoolExecutor(CALLERS) as callers:
            list(callers.map(lambda _: jobs.launch(task, pool="warm"), range(count)))
        until(lambda: jobs.summary().statuses["SUCCEEDED"], _SWEEPS + count)

    swept = [count / time_sweep(server, "warm", count) for _ in range(_SWEEPS)]
    name = "through a pool of stand-ins"
    yield Figure(f"`--num-jobs {count}` {name}", swept, "/s", at_least=100)
    rate = count / seconds(launch_each)
    yield Figure(f"Jobs launched one by one {name}", [rate], "/s", at_least=100)
    if (starts := cloud.ask("census")["starts"]) != (_SWEEPS + 1) * count:
        raise Failed(f"{(_SWEEPS + 1) * count} tasks were started {starts} times.")
    pools.down("warm")
