"""How long work stalls when one process gets SIGKILL, with two of each and three NATS servers.

Seven kinds of steady work go on, as the built-in administrator. A pause is the longest time between
two steps of one kind, and includes the step's usual time. A figure is the worst pause over the
kills: of each stream's leader, of both replicas in turn where they hold leases, and else of one.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness.features import USER, every_feature
from benchmarks.harness.figures import Figure, wait_for
from skybus_shared.runtime import topology
from tests.long.replicated import KINDS, Replicated
from tests.long.steady_work import SteadyWork

STREAMS = topology.COMMANDS, topology.EVENTS, topology.LOGS
# The second replica has all the leases by the time that it is killed.
LEASE_HOLDERS = "provisioner", "job-controller", "serve-controller"
WATCH_SECONDS = 8  # A stall may begin some time after the kill that causes it.


def stall(work: SteadyWork, kill: Callable[[], None]) -> float:
    killed_at = time.monotonic()
    kill()
    time.sleep(WATCH_SECONDS)
    work.await_progress()
    return max(work.longest_pauses(killed_at).values())


def kill_replicas(bus: Replicated, work: SteadyWork, kind: str) -> Iterator[float]:
    for letter in "ab" if kind in LEASE_HOLDERS else "a":
        yield stall(work, partial(bus.kill, name := f"{kind}.{letter}"))
        bus.start(name)
        work.await_progress()


def kill_leaders(bus: Replicated, work: SteadyWork, streams: tuple[str, ...]) -> Iterator[float]:
    for stream in streams:
        node = bus.leader_of(stream)
        yield stall(work, node.kill)
        node.start()
        wait_for("three copies", lambda: all(len(bus.copies(each)) == 3 for each in STREAMS))
        work.await_progress()


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    kinds, streams = (["gateway"], STREAMS[:1]) if quick else (KINDS, STREAMS)
    with every_feature() as features, Replicated(folder, **features.variables) as bus:
        bus.start_all()
        token = features.switch_on(bus.client, f"{bus.health_url('gateway.b')}/metrics")
        with SteadyWork(bus, folder, **features.settings) as work:
            work.await_progress(5)
            features.prove(bus.caller(USER, token).client, bus.client)
            yield Figure("The longest pause, with no kill", [stall(work, lambda: None)], "s")
            for kind in kinds:
                pause = max(kill_replicas(bus, work, kind))
                yield Figure(f"After a kill of one {kind}", [pause], "s", at_most=10)
            pause = max(kill_leaders(bus, work, streams))
            yield Figure("After a kill of a stream's NATS leader", [pause], "s", at_most=10)
