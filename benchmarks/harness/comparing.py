"""The measurements that Skybus and its peers all go through, by the same code."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.harness.calling import Caller, closed_loop
from benchmarks.harness.figures import Failed, Figure, repeat, wait_for
from benchmarks.harness.installation import Installation
from benchmarks.harness.usage import Family

STATUS_CALLS_TARGET = 500
_SETTLED_PERCENT = 20


@dataclass(frozen=True)
class Contender:
    """A server that is running, and has no cluster and no job."""

    program: Installation
    status_command: str
    connect: Callable[[], Caller]
    status_call: Callable[[Caller], object]
    family: Callable[[], Family]
    restart: Callable[[], float]  # The seconds from its start until the status command has ended.


def compare(who: Contender, *, runs: int, idle_seconds: float, quick: bool) -> Iterator[Figure]:
    yield Figure("`--help`", repeat(lambda: who.program.time("--help"), runs), "s")
    times = repeat(lambda: who.program.time(who.status_command), runs)
    yield Figure("`status`", times, "s", at_most=0.25)

    family = who.family()
    wait_for("the server to settle", lambda: family.percent_of_a_core(2) < _SETTLED_PERCENT)
    time.sleep(0 if quick else 5)  # For the last spans to go out.
    yield Figure("Idle CPU", [family.percent_of_a_core(idle_seconds)], "% of a core", at_most=2)
    yield Figure("Idle memory (PSS)", [family.megabytes()], "MB", at_most=300)

    for clients in 1, 8:
        yield from status_calls(who, clients, quick=quick)
    yield Figure("Memory after 8 clients (PSS)", [family.megabytes()], "MB")

    restarts = [who.restart() for _ in range(min(runs, 5))]
    yield Figure("Restart, to the first `status`", restarts, "s", at_most=3)


def status_calls(
    who: Contender, clients: int, detail: str = "", *, quick: bool
) -> Iterator[Figure]:
    family, (runs, seconds) = who.family(), (1, 1) if quick else (3, 2)
    closed_loop(who.connect, who.status_call, clients, 0.5)  # Not counted: it fills the pools.
    cpu = family.cpu_seconds()
    loads = [closed_loop(who.connect, who.status_call, clients, seconds) for _ in range(runs)]
    cpu_each = 1000 * (family.cpu_seconds() - cpu) / sum(calls for calls, _ in loads)
    name = f"Status calls, {clients} client{'s' * (clients > 1)}{detail}"
    rates = [calls / took for calls, took in loads]
    yield Figure(name, rates, "a second", at_least=STATUS_CALLS_TARGET)
    if clients == 8:
        yield Figure(f"The server's CPU for a status call{detail}", [cpu_each], "ms")


def expect_items(items: object, count: int) -> None:
    if not isinstance(items, list) or len(items) != count:
        raise Failed(f"Expected a list of {count}, and got {json.dumps(items)[:500]}")
