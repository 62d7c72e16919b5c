"""What tracing costs: the server's CPU time with spans, and with OTEL_SDK_DISABLED."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.commands import Installation, report
from skybus import Client, Task
from skybus_shared import server_record
from skybus_shared.home import Home

LAUNCHES = 8
SWEEP = 500
MODES = {"with spans": {}, "without": {"OTEL_SDK_DISABLED": "true"}}


def measure(variables: dict[str, str]) -> tuple[float, float]:
    """Milliseconds of CPU for a launch and its `down`, and for a task of a sweep."""
    with (
        tempfile.TemporaryDirectory(prefix="skybus-bench-") as home,
        closing(Installation(home, **variables)) as skybus,
    ):
        Path(home, "config.yaml").write_text("sim: {enabled: true}")
        token = skybus.run("api", "token").strip()
        server = server_record.live(Home(home))
        assert server is not None
        client = Client(server.endpoint, token, workspace="default", on_progress=lambda _: None)

        def cpu_seconds() -> float:
            postgres = psutil.Process(server.pids["postgres"])
            own = [psutil.Process(server.pids[name]) for name in ("services", "nats")]
            return sum(sum(each.cpu_times()[:2]) for each in (*own, *postgres.children()))

        def cost(work: Callable[[], object], times: int) -> float:
            before = cpu_seconds()
            for _ in range(times):
                work()
            time.sleep(1.5)  # For the last spans to be stored.
            return 1000 * (cpu_seconds() - before) / times

        def launch() -> None:
            job = client.launch(Task.from_command("echo hi", infra="sim"), "timed").job
            b"".join(client.logs(job.cluster, job.id))
            client.down("timed")

        with client:
            launch()  # Not counted: it fills the caches.
            of_launch = cost(launch, LAUNCHES)
            client.pools.apply(
                Task.from_yaml("resources: {infra: sim, cpus: 8}"), "warm", workers=2
            )
            try:
                while client.pools.get("warm").ready_workers < 2:
                    time.sleep(0.05)
                sweep = "jobs", "launch", "-y", "--pool", "warm", "--num-jobs", str(SWEEP), "true"
                return of_launch, cost(lambda: skybus.run(*sweep), 1) / SWEEP
            finally:
                client.pools.down("warm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians")
    rounds = [{mode: measure(variables) for mode, variables in MODES.items()} for _ in range(runs)]
    for index, work in enumerate(("a launch", "a task")):
        for mode in MODES:
            report(f"CPU for {work}, {mode}", [each[mode][index] for each in rounds], None, "ms")


if __name__ == "__main__":
    main()
