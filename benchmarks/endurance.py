"""Whether memory, descriptors and disk stay flat over 100,000 requests, from 8 clients.

Of each thousand, 950 are reads of 12 kinds, refusals included. The rest are writes: 25 secrets, 20
autostop rules, 4 jobs on a cluster and a managed job on a machine of its own. Statuses are checked.

The server is measured after each twentieth of them. Growth is from the median of the 4th to 6th
measurements, by when pools and caches are full, to that of the last three. Flat is at most 5 MB in
the services, which is 70 bytes a request, 30 MB with Postgres and NATS, and 20 descriptors in the
services and NATS, as pooled connections come and go. Postgres caps its own.

Each write is kept for months, as a request or an audit entry, and its events and trace for days. So
the disk may take 20 kB a write, and must be flat, within 1 MB, over a further tenth that only
reads. Postgres's write-ahead log has a cap of its own, and is left out.
"""

import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.calling import Caller, bearer, side_by_side
from benchmarks.harness.figures import Failed, Figure, wait_for
from benchmarks.harness.server import SIM, Server, running
from benchmarks.harness.usage import MB
from skybus import Task

CLIENTS, ROUNDS = 8, 20


class Call(NamedTuple):
    method: str
    path: str
    body: object = None
    status: int = 200


READS = [
    *[Call("GET", "/v1/clusters")] * 450,
    *[Call("GET", "/v1/clusters/steady")] * 100,
    *[Call("GET", "/v1/clusters/steady/jobs?limit=10")] * 80,
    *[Call("GET", "/v1/clusters/steady/jobs/1/logs")] * 40,
    *[Call("GET", "/v1/jobs?limit=10")] * 80,
    *[Call("GET", "/v1/requests?limit=10")] * 30,
    *[Call("GET", "/v1/services")] * 40,
    *[Call("GET", "/v1/costs")] * 10,
    *[Call("GET", "/v1/budgets")] * 10,
    *[Call("GET", "/v1/info")] * 50,
    *[Call("POST", "/v1/plan", {"task": "resources: {infra: sim}"})] * 10,
    *[Call("GET", "/v1/clusters/absent", status=404)] * 50,
]
WRITES = [
    *[Call("PUT", "/v1/secrets/personal/ROTATED", {"value": "a-new-value"})] * 25,
    *[Call("PUT", "/v1/clusters/steady/autostop?wait=60", {"idle_minutes": 600})] * 20,
    *[Call("POST", "/v1/clusters/steady/jobs?wait=60", {"command": "echo hi"})] * 4,
    Call("POST", "/v1/jobs?wait=60", {"task": "{resources: {infra: sim}, run: echo hi}"}),
]


class Use(NamedTuple):
    services: float
    memory: float
    descriptors: float
    disk: float


def disk_bytes(server: Server) -> int:
    """The nodes' folders are not the server's."""
    total = 0
    for path in server.home.root.rglob("*"):
        if "pg_wal" not in path.parts and not path.is_relative_to(server.home.providers):
            with suppress(FileNotFoundError):
                total += path.lstat().st_size
    return total


def use_of(server: Server) -> Use:
    family, services = server.family(), server.process("services").memory_full_info().pss
    descriptors = sum(server.process(name).num_fds() for name in ("services", "nats"))
    return Use(services / MB, family.megabytes(), descriptors, disk_bytes(server))


def send(server: Server, calls: list[Call]) -> None:
    waiting = iter(calls)

    def work(caller: Caller) -> None:
        for call in waiting:
            caller.call(call.method, call.path, call.body, expects=call.status)

    side_by_side(partial(Caller, server.endpoint, bearer(server.token)), CLIENTS, work)
    wait_for("the jobs' machines to go", lambda: not server.admin.sim.instances())


def refuse_failed_jobs(server: Server, expected: int) -> None:
    jobs = server.client.jobs
    wait_for("the jobs to end", lambda: not jobs.queue(skip_finished=True))
    statuses = [job.status for job in jobs.queue(limit=1000)]
    if statuses != ["SUCCEEDED"] * expected:
        raise Failed(f"Expected {expected} jobs to succeed, and found {json.dumps(statuses)}")


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    thousands, chance = 2 if quick else 100, random.Random(1)
    calls = [call for _ in range(thousands) for call in chance.sample(READS + WRITES, 1000)]
    size = len(calls) // ROUNDS
    with running(folder, SIM) as server:
        server.client.launch(Task.from_command("seq 100", infra="local"), "steady")
        server.client.wait_for_job("steady")
        uses, began = [], time.perf_counter()
        for start in range(0, len(calls), size):
            send(server, calls[start : start + size])
            uses.append(use_of(server))
        seconds = time.perf_counter() - began
        refuse_failed_jobs(server, thousands)
        yield Figure(f"{len(calls):,} mixed requests", [len(calls) / seconds], "a second")

        early, late = (
            Use(*map(statistics.median, zip(*some, strict=True))) for some in (uses[3:6], uses[-3:])
        )
        grown = Use(*(after - before for before, after in zip(early, late, strict=True)))
        yield Figure("Growth of the services (PSS)", [grown.services], "MB", at_most=5)
        yield Figure("Growth of the whole server (PSS)", [grown.memory], "MB", at_most=30)
        yield Figure("Growth in descriptors", [grown.descriptors], "", at_most=20)
        writes = sum(call in WRITES for call in calls[5 * size : -size])
        yield Figure("Disk for each write", [grown.disk / writes / 1000], "kB", at_most=20)

        before = disk_bytes(server)
        send(server, chance.choices(READS, k=len(calls) // 10))
        grown_by_reads = (disk_bytes(server) - before) / MB
        yield Figure(f"Disk for {len(calls) // 10:,} reads", [grown_by_reads], "MB", at_most=1)
