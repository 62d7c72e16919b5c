"""A cloud of stand-in nodes, all in this one process, behind a Unix socket.

A connection's first line is empty for the API, which takes and gives lines of JSON. Otherwise it
is the key of the node to link to.
"""

import asyncio
import gc
import json
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import uvloop

from benchmarks.scale.node import Node
from skybus_shared.runtime.descriptors import allow_many_files


@dataclass
class Machine:
    node: Node
    zone: str
    tags: dict[str, str]
    since: float


class Cloud:
    def __init__(self) -> None:
        self._machines: dict[str, Machine] = {}
        self._starts: list[tuple[str, str]] = []
        self._links_opened = 0

    def launch(self, key: str, zone: str, tags: dict[str, str]) -> float:
        self._machines[key] = Machine(Node(self._starts), zone, tags, time.time())
        return self._machines[key].since

    def find(self, key: str) -> float | None:
        return self._machines[key].since if key in self._machines else None

    def terminate(self, key: str) -> None:
        if machine := self._machines.pop(key, None):
            machine.node.vanish()

    def listing(self) -> list[tuple[str, str, dict[str, str], float]]:
        return [(key, each.zone, each.tags, each.since) for key, each in self._machines.items()]

    def preempt(self, count: int) -> None:
        """With no notice, and all at one moment."""
        for key in [key for key, each in self._machines.items() if each.node.running][:count]:
            self.terminate(key)

    def census(self) -> dict[str, int]:
        running = [a.job for each in self._machines.values() for a in each.node.running]
        return {
            "machines": len(self._machines),
            "attempts_running": len(running),
            "jobs_running": len(set(running)),
            "linked": sum(each.node.is_linked for each in self._machines.values()),
            "links_opened": self._links_opened,
            "starts": len(self._starts),
            "attempts_started": len(set(self._starts)),
        }

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, asyncio.IncompleteReadError):
            key = (await reader.readline()).decode().strip()
            if key in self._machines:
                self._links_opened += 1
                await self._machines[key].node.serve(reader, writer)
            while not key and (line := await reader.readline()):
                call: list[Any] = json.loads(line)
                writer.write(json.dumps(getattr(self, call[0])(*call[1:])).encode() + b"\n")


async def _run(path: str) -> None:
    async with await asyncio.start_unix_server(Cloud().serve, path, backlog=4096):
        print("listening", flush=True)
        await asyncio.to_thread(sys.stdin.read)  # So that it never outlives the benchmark.


if __name__ == "__main__":
    allow_many_files()
    gc.set_threshold(100_000)  # It shares the cores with what is measured.
    uvloop.run(_run(sys.argv[1]))
