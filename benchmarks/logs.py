"""Floods a standalone server with one job's output, and times what users do meanwhile and after."""

import argparse
import json
import os
import platform
import shlex
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.commands import Installation, report
from skybus import Client, Task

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


class Bench:
    def __init__(self, skybus: Installation) -> None:
        self.skybus = skybus
        skybus.run("launch", "-c", "flood", "true")
        info = json.loads(skybus.run("api", "info", "-o", "json"))
        token = skybus.run("api", "token").strip()
        self.client = Client(info["endpoint"], token, workspace="default")
        self._supervisor = psutil.Process(info["pids"]["supervisor"])
        self._services = psutil.Process(info["pids"]["services"])

    def write(self, blocks: int, megabytes_a_second: float = 0) -> int:
        words = sys.executable, "-c", WRITER, str(blocks), str(megabytes_a_second * 1e6)
        return self.client.exec(Task.from_command(shlex.join(words)), "flood").jobs[0].id

    def stored(self, job: int) -> int:
        """At least this much of its output can be read now."""
        chunk = next(self.client.logs("flood", job, follow=False, tail=1).chunks(), None)
        return chunk.offset + len(chunk.data) if chunk else 0

    def await_stored(self, job: int, size: int) -> None:
        give_up_at = time.monotonic() + 60 + size / 1e6
        while self.stored(job) < size:
            if time.monotonic() > give_up_at:
                raise SystemExit(f"Job {job} has only {self.stored(job)} of {size} bytes stored.")
            time.sleep(0.25)

    def cpu_seconds(self) -> float:
        server = self._supervisor, *self._supervisor.children(recursive=True)
        return sum(sum(process.cpu_times()[:4]) for process in server)

    @contextmanager
    def memory_growth(self) -> Iterator[list[float]]:
        """Holds, afterwards, the most megabytes that the services grew by."""
        before, growth, done = self._services.memory_info().rss, [0.0], threading.Event()

        def watch() -> None:
            while not done.wait(0.02):
                growth[0] = max(growth[0], (self._services.memory_info().rss - before) / 1e6)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield growth
        finally:
            done.set()
            watcher.join()

    def cancel_while_writing(self, megabytes_a_second: float) -> float:
        job = self.write(10_000, megabytes_a_second)
        self.await_stored(job, 40_000_000)
        prints = f"Cancelled job {job} on flood.\n"
        seconds = self.skybus.time("cancel", "flood", str(job), prints=prints)
        self.client.wait_for_job("flood", job)  # Until its backlog is stored.
        return seconds


def measure(bench: Bench, blocks: int, runs: int) -> None:
    size, skybus = blocks * BLOCK_BYTES, bench.skybus
    label = f"{size / 1e9:g} GB"
    with bench.memory_growth() as growth:
        began, cpu = time.perf_counter(), bench.cpu_seconds()
        job = bench.write(blocks)
        bench.await_stored(job, size)
        seconds, cpu = time.perf_counter() - began, bench.cpu_seconds() - cpu
    rate = [size / 1e6 / seconds]
    report(f"one job's {label}, until readable", rate, TARGET_RATE, "MB/s", higher_is_better=True)
    report("  the server's CPU for each MB", [cpu * 1e9 / size], None, "ms")
    report("  the services' growth (RSS)", growth, None, "MB")
    bench.client.wait_for_job("flood", job)

    logs = "logs", "flood", str(job)
    tail = skybus.run(*logs, "--tail", "100")
    if [line[:25] for line in tail.splitlines()] != [
        f"block {blocks - 1:010d} line {n}" for n in range(BLOCK_LINES - 100, BLOCK_LINES)
    ]:
        raise SystemExit(f"These are not the last 100 lines:\n{tail}")
    with bench.memory_growth() as growth:
        times = [skybus.time(*logs, "--tail", "100", prints=tail) for _ in range(2 * runs + 1)]
    report(f"--tail 100 of {label}", times, 0.5, "s")
    report("  the services' growth (RSS)", growth, None, "MB")

    for flags in [], ["-i"]:
        with bench.memory_growth() as growth:
            began = time.perf_counter()
            found = skybus.run(*logs, "--grep", f"{blocks - 1:010d} line 999", *flags)
            seconds = time.perf_counter() - began
        if found.count("\n") != 1 or f"offset {size - LINE_BYTES})" not in found:
            raise SystemExit(f"The search went wrong:\n{found}")
        report(" ".join(["--grep", *flags, "of", label]), [size / 1e6 / seconds], None, "MB/s")
        report("  the services' growth (RSS)", growth, None, "MB")

    for name, pace in (f"at {TARGET_RATE} MB/s", TARGET_RATE), ("flat out", 0):
        times = [bench.cancel_while_writing(pace) for _ in range(runs if pace else 1)]
        report(f"cancel of a job writing {name}", times, 1, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    machine = f"{os.cpu_count()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}"
    print(f"{machine}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="skybus-bench-") as home:
        if shutil.disk_usage(Path(home)).free < (needed := options.gigabytes + 3) * 1e9:
            raise SystemExit(f"This needs {needed:g} GB free in {home}.")
        with closing(Installation(home)) as skybus:
            bench = Bench(skybus)
            with bench.client:
                measure(bench, round(options.gigabytes * 1e9 / BLOCK_BYTES), options.runs)


if __name__ == "__main__":
    main()
