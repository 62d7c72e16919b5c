"""How long work stalls when one process is killed, with two replicas of each and three of NATS.

Arguments choose kinds of process, as in `python -m benchmarks.kills nats provisioner`.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from skybus_shared.runtime import topology
from tests.long.replicated import KINDS, Replicated
from tests.long.steady_work import SteadyWork
from tests.waiting import until

STREAMS = (topology.COMMANDS, topology.EVENTS, topology.LOGS)
WATCH_SECONDS = 10  # A stall may begin some time after the kill that causes it.


def stall(work: SteadyWork, name: str, kill: Callable[[], None]) -> None:
    killed_at = time.monotonic()
    kill()
    time.sleep(WATCH_SECONDS)
    work.await_progress()
    pauses = work.longest_pauses(killed_at)
    each = ", ".join(f"{activity} {seconds:.1f}" for activity, seconds in pauses.items())
    print(f"{name:<34} {max(pauses.values()):5.1f} s   ({each})", flush=True)


def measure(folder: Path, kinds: list[str]) -> None:
    with Replicated(folder) as bus:
        bus.start_all()
        with SteadyWork(bus, folder) as work:
            work.await_progress(5)
            stall(work, "nothing", lambda: None)
            for kind in kinds:
                for stream in STREAMS if kind == "nats" else ():
                    node = bus.leader_of(stream)
                    stall(work, f"nats, leader of {stream}", node.kill)
                    node.start()
                    until(lambda: all(len(bus.copies(each)) == 3 for each in STREAMS))
                    work.await_progress()
                # The second has all the leases by the time that it is killed.
                for name in (f"{kind}.a", f"{kind}.b") if kind != "nats" else ():
                    stall(work, name, partial(bus.kill, name))
                    bus.start(name)
                    work.await_progress()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), sys.argv[1:] or [*KINDS, "nats"])
