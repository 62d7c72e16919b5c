"""One job on `local` floods the server with 2 GB of 100-byte lines. It needs 5 GB of disk.

`cancel` is timed while a job writes: 5 runs at 20 MB/s, and one flat out. `--tail` (11 runs) and
`--grep` (one) follow the flood. All are whole commands, whose output is checked. Forwarding is
slower than storing, so it is still at work through all of them. Memory counts as constant if the
services grow by at most 20 MB.
"""

import shlex
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness.figures import Failed, Figure, wait_for
from benchmarks.harness.machine import need_disk
from benchmarks.harness.server import Server, running
from benchmarks.harness.usage import MB, resident_megabytes, sampled
from skybus import Task

LINE_BYTES = 100
BLOCK_LINES = 1000
# Writes blocks of numbered lines: so many blocks, at so many bytes a second or as fast as it can.
WRITER = f"""
import os, sys, time
blocks, rate = int(sys.argv[1]), float(sys.argv[2])
lines = [b"block ########## line %03d loss %s" % (n, os.urandom(40).hex().encode())
         for n in range({BLOCK_LINES})]
block, began = b"".join(line[:{LINE_BYTES - 1}] + b"\\n" for line in lines), time.monotonic()
for number in range(blocks):
    sys.stdout.buffer.write(block.replace(b"#" * 10, b"%010d" % number))
    if rate:
        time.sleep(max(began + number * len(block) / rate - time.monotonic(), 0))
"""
BLOCK_BYTES = LINE_BYTES * BLOCK_LINES
TARGET_RATE = 20


class Flood:
    def __init__(self, server: Server) -> None:
        self._server, self._client, self._skybus = server, server.client, server.skybus
        self._skybus.run("launch", "-c", "flood", "true")
        memory = partial(resident_megabytes, server.process("services"))
        self._watching_memory = partial(sampled, memory, 0.02)
        self._logs: tuple[str, ...] = ()

    def time_cancel(self, megabytes_a_second: float, after_bytes: int) -> float:
        # More than a node will hold, or the job could end before its cancel.
        job = self._write(2000 * MB // BLOCK_BYTES, megabytes_a_second)
        self._await_stored(job, after_bytes)
        prints = f"Cancelled job {job} on flood.\n"
        seconds = self._skybus.time("cancel", "flood", str(job), prints=prints)
        self._client.wait_for_job("flood", job)  # Until its backlog is stored.
        return seconds

    def store(self, blocks: int) -> Iterator[Figure]:
        size, family = blocks * BLOCK_BYTES, self._server.family()
        with self._watching_memory() as memory:
            began, cpu = time.perf_counter(), family.cpu_seconds()
            self._await_stored(job := self._write(blocks), size)
            seconds, cpu = time.perf_counter() - began, family.cpu_seconds() - cpu
        name = f"One job's {size / 1e9:g} GB, until its last line can be read"
        yield Figure(name, [size / MB / seconds], "MB/s", at_least=TARGET_RATE)
        yield Figure("The server's CPU for each MB", [1000 * cpu * MB / size], "ms")
        yield Figure("The services' growth while storing (RSS)", growth(memory), "MB")
        self._client.wait_for_job("flood", job)
        self._logs = "logs", "flood", str(job)

    def tail(self, blocks: int, runs: int) -> Iterator[Figure]:
        words = *self._logs, "--tail", "100"
        with self._watching_memory() as memory:
            tail = self._skybus.run(*words)
            times = [self._skybus.time(*words, prints=tail) for _ in range(runs)]
        if [line[:25] for line in tail.splitlines()] != [
            f"block {blocks - 1:010d} line {n}" for n in range(BLOCK_LINES - 100, BLOCK_LINES)
        ]:
            raise Failed(f"These are not the last 100 lines:\n{tail}")
        yield Figure("`--tail 100` of it", times, "s", at_most=0.5)
        yield Figure("The services' growth while tailing (RSS)", growth(memory), "MB", at_most=20)

    def search(self, blocks: int) -> Iterator[Figure]:
        size = blocks * BLOCK_BYTES
        with self._watching_memory() as memory:
            began = time.perf_counter()
            found = self._skybus.run(*self._logs, "--grep", f"{blocks - 1:010d} line 999")
            seconds = time.perf_counter() - began
        if found.count("\n") != 1 or f"offset {size - LINE_BYTES})" not in found:
            raise Failed(f"The search went wrong:\n{found}")
        yield Figure("`--grep` of it", [size / MB / seconds], "MB/s")
        yield Figure("The services' growth while searching (RSS)", growth(memory), "MB")

    def _write(self, blocks: int, megabytes_a_second: float = 0) -> int:
        words = sys.executable, "-c", WRITER, str(blocks), str(megabytes_a_second * MB)
        return self._client.exec(Task.from_command(shlex.join(words)), "flood").jobs[0].id

    def _await_stored(self, job: int, size: int) -> None:
        def is_stored() -> bool:
            chunk = next(self._client.logs("flood", job, follow=False, tail=1).chunks(), None)
            return bool(chunk) and chunk.offset + len(chunk.data) >= size

        wait_for(f"{size:,} bytes of job {job}", is_stored, 60 + size / MB)


def growth(memory: list[float]) -> list[float]:
    return [max(memory) - memory[0]]


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    megabytes, before_cancel, runs = (100, 4 * MB, 1) if quick else (2000, 40 * MB, 5)
    blocks = megabytes * MB // BLOCK_BYTES
    need_disk(folder, megabytes / 1000 + 3)
    with running(folder) as server:
        flood = Flood(server)
        times = [flood.time_cancel(TARGET_RATE, before_cancel) for _ in range(runs)]
        yield Figure(f"`cancel` of a job that writes {TARGET_RATE} MB/s", times, "s", at_most=1)
        times = [flood.time_cancel(0, before_cancel)]
        yield Figure("`cancel` of one that writes flat out", times, "s", at_most=1)
        yield from flood.store(blocks)
        yield from flood.tail(blocks, 2 * runs + 1)
        yield from flood.search(blocks)
