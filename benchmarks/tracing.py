"""What tracing costs: the server's CPU time with spans, and with OTEL_SDK_DISABLED.

Two servers take turns for 3 rounds, each of 8 launches on `sim` and a sweep of 500 tasks. The one
with spans keeps them for `skybus trace`, and exports them.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness.figures import Figure
from benchmarks.harness.server import SIM, Server, running
from benchmarks.managed import time_sweep
from skybus import Task

MODES = {"with spans": {}, "without": {"OTEL_SDK_DISABLED": "true"}}


def costs(server: Server, launches: int, tasks: int) -> tuple[float, float]:
    """Milliseconds of CPU for a launch and its `down`, and for a task of a sweep."""
    client, family = server.client, server.family()

    def cost(work: Callable[[], object]) -> float:
        return 1000 * family.cpu_for(lambda: (work(), time.sleep(1.5)))  # For the last spans.

    def launch_all() -> None:
        for _ in range(launches):
            job = client.launch(Task.from_command("echo hi", infra="sim"), "timed").job
            b"".join(client.logs(job.cluster, job.id))
            client.down("timed")

    of_launches = cost(launch_all)
    with server.warm_pool("warm"):
        return of_launches / launches, cost(lambda: time_sweep(server, "warm", tasks)) / tasks


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    runs, launches, tasks = (1, 1, 50) if quick else (3, 8, 500)
    found: dict[str, list[tuple[float, float]]] = {mode: [] for mode in MODES}
    for number in range(runs):
        for mode, variables in MODES.items():
            with running(folder / f"{mode} {number}", SIM, variables) as server:
                found[mode].append(costs(server, launches, tasks))
    for index, work in enumerate(("a launch and its `down`", "a task of a sweep")):
        for mode, rounds in found.items():
            yield Figure(f"CPU for {work}, {mode}", [each[index] for each in rounds], "ms")
