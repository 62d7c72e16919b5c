"""So many managed jobs are unfinished at once, in a pool of two real agents on `sim`.

Each is launched by a call of its own, from 8 clients. Sixteen run, and wait for a lock on a file;
the rest queue. A page of them is timed, the lock is let go, and all must succeed. A job's CPU time
is the server's, from launch to end. It may be at most twice that at the usual size, a page may take
100 ms, and the services may grow by 20 MB and 50 kB a job.
"""

import fcntl
import shlex
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.growth.memory import Memory
from benchmarks.harness.calling import Caller, bearer, side_by_side
from benchmarks.harness.figures import Failed, Figure, milliseconds, wait_for
from benchmarks.harness.server import Server

USUAL = 10
_POOL = "warm"


def launch(server: Server, count: int, command: str) -> None:
    waiting = iter(range(count))

    def work(caller: Caller) -> None:
        for _ in waiting:
            caller.call("POST", "/v1/jobs?wait=60", {"command": command, "pool": _POOL})

    side_by_side(partial(Caller, server.endpoint, bearer(server.token)), 8, work)


def at_sizes(server: Server, sizes: list[int]) -> Iterator[Figure]:
    jobs, family, gate = server.client.jobs, server.family(), server.home.root.with_name("gate")

    def await_all() -> None:
        wait_for("the jobs to end", lambda: not jobs.queue(skip_finished=True, limit=1), 900)

    with server.warm_pool(_POOL), open(gate, "w") as lock:
        launch(server, 1, "true")  # Not counted: it loads code.
        await_all()
        memory, most_cpu = Memory(server), None
        for size in sizes:
            fcntl.flock(lock, fcntl.LOCK_EX)
            began, cpu = time.perf_counter(), family.cpu_seconds()
            launch(server, size, f"flock --shared {shlex.quote(str(gate))} true")
            launching, cpu = time.perf_counter() - began, family.cpu_seconds() - cpu
            yield Figure(f"{size:,} jobs: launched", [size / launching], "a second")
            times = milliseconds(partial(jobs.queue, limit=50), 11)
            yield Figure(f"{size:,} jobs: a page of them", times, "ms", at_most=100)
            yield from memory.figures(f"{size:,} jobs", may_grow=20 + size / 20)
            began, cpu = time.perf_counter(), cpu - family.cpu_seconds()
            fcntl.flock(lock, fcntl.LOCK_UN)
            await_all()
            ending, cpu = time.perf_counter() - began, cpu + family.cpu_seconds()
            yield Figure(f"{size:,} jobs: ended", [size / ending], "a second")
            yield Figure(f"{size:,} jobs: CPU for each", [1000 * cpu / size], "ms", most_cpu)
            most_cpu = most_cpu or round(2000 * cpu / size)
    succeeded = jobs.summary(statuses=["SUCCEEDED"]).total
    if succeeded != sum(sizes) + 1:
        raise Failed(f"Only {succeeded} of {sum(sizes) + 1} jobs succeeded.")
