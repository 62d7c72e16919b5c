"""Times recovery, a sweep and the job list, against a standalone server of their own, on `sim`."""

import argparse
import asyncio
import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import asyncpg
import psutil

from benchmarks.commands import Installation, report
from skybus import Client, Task

WORKERS = 2
SWEEP = 1000
STORED = 100_000
# Rows as the job-controller wrote them for the sweep, under new numbers.
_MULTIPLY = """
    INSERT INTO jobs.managed_jobs
    SELECT (jsonb_populate_record(job, jsonb_build_object(
        'uid', md5(n::text), 'id', n,
        'published', published || jsonb_build_object('uid', md5(n::text), 'id', n)
    ))).*
    FROM jobs.managed_jobs AS job, generate_series($1::int + 1, $2) AS n WHERE id = $1
"""


def recovery(client: Client, runs: int) -> list[float]:
    """From the call that takes the machine, with no notice, until output reaches a follower."""
    run = "echo attempt; echo 1 >$SKYBUS_CHECKPOINT_DIR/step; sleep 600"
    task = Task.from_yaml(f"checkpoint_interval: 0.2\nrun: {run}", infra="sim", use_spot=True)
    job = client.jobs.launch(task).managed_job
    seconds, taken_at = [], None
    for chunk in client.jobs.logs(job.id).chunks():
        if b"attempt\n" not in chunk.data:
            continue
        if taken_at:
            seconds.append(time.perf_counter() - taken_at)
        if len(seconds) == runs:
            break
        while not client.jobs.tasks(job.id)[0].checkpoint_at:
            time.sleep(0.05)
        time.sleep(0.5)
        taken_at = time.perf_counter()
        client.sim.preempt(None)
    client.jobs.cancel([job.id])
    client.jobs.wait(job.id)
    return seconds


def sweep(skybus: Installation, client: Client, runs: int) -> list[float]:
    """The whole `jobs launch` command, which ends when the last task has."""
    client.pools.apply(Task.from_yaml("resources: {infra: sim, cpus: 8}"), "warm", workers=WORKERS)
    while client.pools.get("warm").ready_workers < WORKERS:
        time.sleep(0.05)
    launch = "jobs", "launch", "-y", "--pool", "warm", "--num-jobs", str(SWEEP), "true"
    rates = [SWEEP / skybus.time(*launch) for _ in range(runs)]
    client.pools.down("warm")
    return rates


async def multiply(pids: dict[str, int], last_id: int) -> None:
    settings = psutil.Process(pids["services"]).environ()
    connection = await asyncpg.connect(settings["SKYBUS_JOB_CONTROLLER_DATABASE_URL"])
    try:
        await connection.execute(_MULTIPLY, last_id, STORED)
        await connection.execute("ANALYZE jobs.managed_jobs")
    finally:
        await connection.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--sweeps", type=int, default=3)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians")
    with (
        tempfile.TemporaryDirectory(prefix="skybus-bench-") as home,
        closing(Installation(home)) as skybus,
    ):
        Path(home, "config.yaml").write_text("sim: {enabled: true}")
        skybus.run("status")
        info = json.loads(skybus.run("api", "info", "-o", "json"))
        endpoint = info["endpoint"]
        token = skybus.run("api", "token").strip()
        with Client(endpoint, token, workspace="default", on_progress=lambda _: None) as client:
            try:
                report("preemption to new output", recovery(client, options.runs), 2, "s")
                rates = sweep(skybus, client, options.sweeps)
            finally:
                client.jobs.cancel(all_jobs=True)
                for pool in client.pools.status():
                    client.pools.down(pool.name)
            report(f"sweep of {SWEEP:,} tasks", rates, 50, "/s", higher_is_better=True)
            asyncio.run(multiply(info["pids"], client.jobs.get().id))
            for name, filters in ("", {}), (", by a rare status", {"statuses": ["CANCELLED"]}):
                pages = []
                for _ in range(options.runs):
                    started = time.perf_counter()
                    client.jobs.queue(limit=50, **filters)
                    pages.append(1000 * (time.perf_counter() - started))
                report(f"a page of {STORED:,} jobs{name}", pages, 100, "ms")
            whole = [1000 * skybus.time("jobs", "queue") for _ in range(options.runs)]
            report("the whole `jobs queue` command", whole, None, "ms")


if __name__ == "__main__":
    main()
