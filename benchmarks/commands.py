"""Everyday commands, the idle server, status calls and a restart, on `local` with no cloud enabled.

A command is a whole `skybus` process, whose output is checked: 11 runs, after one that is not
counted. The idle figures cover the supervisor, Postgres, NATS and the services for 60 seconds,
after those launches and with no cluster left. A status call is `GET /v1/clusters`, from threads
on the same machine that each call again as soon as they have read the answer: 3 runs of 2 seconds.
As for the peers there is no cluster, except where the figure says so. A restart is the owner's
`skybus status` after `skybus api stop`: 5 runs.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.harness.calling import Caller, bearer
from benchmarks.harness.comparing import Contender, compare, expect_items, status_calls
from benchmarks.harness.figures import Figure, repeat
from benchmarks.harness.installation import Installation
from benchmarks.harness.server import Server, running
from skybus import Task

_NAMES = (f"new-{number}" for number in count())


def time_launch(skybus: Installation, *flags: str) -> float:
    seconds = skybus.time("launch", "-c", name := next(_NAMES), *flags, "echo hi", prints="hi\n")
    skybus.run("down", "-y", name)
    return seconds


def time_exec(skybus: Installation, cluster: str) -> float:
    return skybus.time("exec", cluster, "echo hi", prints="hi\n")


def contender(server: Server, clusters: int = 0) -> Contender:
    def status_call(caller: Caller) -> None:
        expect_items(json.loads(caller.call("GET", "/v1/clusters"))["items"], clusters)

    def restart() -> float:
        server.owner.run("api", "stop")
        return server.owner.time("status")

    connect = partial(Caller, server.endpoint, bearer(server.token))
    return Contender(server.skybus, "status", connect, status_call, server.family, restart)


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    runs, idle_seconds, clusters = (1, 5, 2) if quick else (11, 60, 10)
    with running(folder) as server:
        skybus = server.skybus
        skybus.run("launch", "-c", "warm", "true")
        times = repeat(partial(time_exec, skybus, "warm"), runs)
        yield Figure("`exec` of `echo hi`", times, "s", at_most=0.5)
        times = repeat(partial(time_launch, skybus), runs)
        yield Figure("`launch` of it on a new cluster", times, "s", at_most=1)
        skybus.run("down", "-y", "warm")
        yield from compare(contender(server), runs=runs, idle_seconds=idle_seconds, quick=quick)
        yield from status_calls(contender(server), 64, quick=quick)
        for number in range(clusters):
            server.client.launch(Task.from_command("true"), f"listed-{number}")
        detail = f", with {clusters} clusters"
        yield from status_calls(contender(server, clusters), 8, detail, quick=quick)
