"""So many of each record are stored: managed jobs, one cluster's jobs, clusters that are gone,
their usage and ledger spans, requests and audit entries.

They are copies of the rows of real work on `sim`, vacuumed, and all in the budgets' present period.
At every size, commands keep their targets (5 runs), calls stay under 100 ms (11 runs), and the
services may grow by 20 MB. A cost report adds up every span, and has no target.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.commands import time_exec, time_launch
from benchmarks.growth.memory import Memory
from benchmarks.harness.calling import Caller, bearer
from benchmarks.harness.figures import Failed, Figure, milliseconds, repeat, wait_for
from benchmarks.harness.server import Server
from skybus import Task

USUAL = 1000
_UID = "md5(n::text)"
# For each table: which row to copy, and what is a copy's own. Its number is `n`.
_COPIES = {
    "jobs.managed_jobs": (
        "id = 1",
        f"'uid', {_UID}, 'id', n, 'published', published || jsonb_build_object('id', n)",
    ),
    "jobs.jobs": ("cluster = 'kept' AND id = 1", f"'uid', {_UID}, 'id', n"),
    "provisioner.clusters": ("name = 'gone'", f"'id', {_UID}, 'name', 'gone-' || n"),
    "provisioner.usage": (
        "cluster = 'gone'",
        f"'id', {_UID}, 'cluster_id', {_UID}, 'changed_at', now() - interval '1 hour'",
    ),
    "billing.spans": ("cluster = 'gone'", f"'id', {_UID}, 'cluster', 'gone-' || n"),
    "gateway.requests": (
        "cluster_name = 'gone'",
        f"'id', {_UID}, 'sequence', -n, 'idempotency_key', {_UID}",
    ),
    "gateway.audit": ("operation = 'launch'", "'id', -n"),
}
_CALLS = {
    "a status call": "/v1/clusters",
    "a page of managed jobs": "/v1/jobs?limit=50",
    "a page of the cluster's jobs": "/v1/clusters/kept/jobs?limit=50",
    "a page of requests": "/v1/requests?limit=50",
}


def copy_rows(server: Server, first: int, last: int) -> None:
    for table, (which, own) in _COPIES.items():
        statement = f"""
            WITH copies AS (
                INSERT INTO {table} SELECT copy.*
                FROM (SELECT * FROM {table} WHERE {which} LIMIT 1) AS original,
                    generate_series($1::int, $2::int) AS n,
                    jsonb_populate_record(original::{table}, jsonb_build_object({own})) AS copy
                RETURNING 1
            ) SELECT count(*) FROM copies
        """
        if server.sql(statement, first, last) != last + 1 - first:
            raise Failed(f"{table} has no row to copy.")
        server.sql(f"VACUUM ANALYZE {table}")
    server.sql("UPDATE jobs.queues SET last_job_id = $1 WHERE name = 'kept'", last)
    server.sql("UPDATE jobs.counters SET last_managed_id = $1", last)


def make_originals(server: Server) -> None:
    client, task = server.client, Task.from_command("true", infra="sim")
    client.jobs.wait(client.jobs.launch(task).managed_job.id)
    for cluster in "kept", "gone":
        client.wait_for_job(cluster, client.launch(task, cluster).job.id)
    client.down("gone")
    billed = "SELECT count(ended_at) FROM billing.spans WHERE cluster = 'gone'"
    wait_for("the ledger", lambda: server.sql(billed))


def at_sizes(server: Server, sizes: list[int]) -> Iterator[Figure]:
    make_originals(server)
    memory, skybus = Memory(server), server.skybus
    for size in sizes:
        copy_rows(server, server.sql("SELECT max(id) + 1 FROM jobs.jobs"), size)
        name = f"{size:,} records"
        with closing(Caller(server.endpoint, bearer(server.token))) as caller:
            for what, path in _CALLS.items():
                times = milliseconds(partial(caller.call, "GET", path), 11)
                yield Figure(f"{name}: {what}", times, "ms", at_most=100)
        yield Figure(f"{name}: a cost report", milliseconds(server.client.costs.report, 3), "ms")
        times = repeat(partial(time_exec, skybus, "kept"), 5)
        yield Figure(f"{name}: `exec`", times, "s", at_most=0.5)
        times = repeat(partial(time_launch, skybus, "-y", "--infra", "sim"), 5)
        yield Figure(f"{name}: `launch`", times, "s", at_most=1)
        yield from memory.figures(name, may_grow=20)
