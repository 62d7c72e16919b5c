"""dstack's default local server, with no run, through the same measurements as `commands`.

Its `status` is `dstack ps`, and a status call is `POST /api/runs/list`. A restart lasts from the
start of `dstack server` until `ps` has ended. A command is run 5 times, and it idles for 20
seconds. Its plans, its proxy and its Slurm are not measured.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness.calling import Caller, bearer
from benchmarks.harness.comparing import Contender, compare, expect_items
from benchmarks.harness.figures import Figure
from benchmarks.peers import sandbox
from benchmarks.peers.daemon import Daemon

TOKEN = "a-token-for-the-benchmark"


def status_call(caller: Caller) -> None:
    expect_items(json.loads(caller.call("POST", "/api/runs/list", {})), 0)


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    dstack = sandbox.program(sandbox.PEERS["dstack"], "dstack", folder / "home")
    with Daemon(dstack, ["server", "--token", TOKEN, "-y"], 3000, "/healthcheck") as server:
        connect = partial(Caller, server.endpoint, bearer(TOKEN))
        restart = partial(server.restart, "ps")
        who = Contender(dstack, "ps", connect, status_call, server.family, restart)
        yield from compare(
            who, runs=1 if quick else 5, idle_seconds=2 if quick else 20, quick=quick
        )
