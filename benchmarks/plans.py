"""Plans over every price list in `SKYBUS_TEST_DATA`, with each service in a process of its own.

They are timed from the SDK through the REST API and the policy, with no cache: 31 runs, or 11 by
HiGHS. Each task of a chain or a graph hands on 100 GB. `cpus: 4+` has the most machines to weigh.
HiGHS's own process is not in the memory figure.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness.figures import Failed, Figure, milliseconds, seconds
from benchmarks.harness.machine import price_lists
from benchmarks.harness.server import running
from benchmarks.harness.usage import resident_megabytes
from skybus import Task

ONE_GPU = "resources: {accelerators: 'A100:8'}"
ONE_CPU = "resources: {cpus: 4+}"


def chain(resources: str) -> str:
    return "\n---\n".join(f"name: t{n}\noutputs: {{out{n}: 100}}\n{resources}" for n in range(10))


def diamonds(resources: str) -> str:
    """Three, end to end."""
    after = [[], [0], [0], [1, 2], [3], [3], [4, 5], [6], [6], [7, 8]]
    return "\n---\n".join(
        f"name: t{n}\ndepends_on: {[f't{m}' for m in earlier]}\noutputs: {{o: 100}}\n{resources}"
        for n, earlier in enumerate(after)
    )


CASES = {
    "Plan, one task, `A100:8`": (ONE_GPU, 20),
    "Plan, one task, `cpus: 4+`": (ONE_CPU, 20),
    "Plan, chain of ten, `A100:8`": (chain(ONE_GPU), 200),
    "Plan, chain of ten, `cpus: 4+`": (chain(ONE_CPU), 200),
}


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    catalog, runs = price_lists(), 3 if quick else 31
    with running(folder, separate=True) as server:

        def plan(text: str) -> None:
            if not server.client.plan(Task.from_yaml(text), clouds=["all"]).fits:
                raise Failed(f"Nothing fits {text}")

        rows = sum(report.rows for report in server.admin.catalog.import_folder(catalog))
        yield Figure("Price rows", [rows], "")
        server.owner.run("api", "stop")  # The lists then come from storage, as on any later day.
        server.owner.run("api", "start", "--separate")
        yield Figure("First plan after a restart", [seconds(partial(plan, ONE_GPU))], "s")
        for name, (text, target) in CASES.items():
            yield Figure(name, milliseconds(partial(plan, text), runs), "ms", at_most=target)
        times = milliseconds(partial(plan, diamonds(ONE_GPU)), runs // 3 + 1)
        yield Figure("Plan, graph of ten, by HiGHS", times, "ms")
        memory = resident_megabytes(server.process("optimizer"))
        yield Figure("The optimizer's memory (RSS)", [memory], "MB", at_most=150)
