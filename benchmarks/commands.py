"""Times whole `skybus` processes against a standalone server of their own, on `local`."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

import psutil

from skybus_shared.environment import HOST_VARIABLES, select

SKYBUS = Path(sys.executable).with_name("skybus")


class Installation:
    def __init__(self, home: str, **variables: str) -> None:
        """It knows none of the user's own hosts, contexts or accounts."""
        own = {"SKYBUS_HOME": home, "HOME": home}
        self._environ = select(os.environ, HOST_VARIABLES) | own | variables

    def run(self, *words: str, prints: str | None = None) -> str:
        done = subprocess.run(
            [SKYBUS, *words], env=self._environ, capture_output=True, text=True, timeout=120
        )
        if done.returncode or prints not in (None, done.stdout):
            raise SystemExit(f"skybus {' '.join(words)} went wrong:\n{done.stdout}{done.stderr}")
        return done.stdout

    def close(self) -> None:
        try:
            self.run("down", "--all", "-y")
        finally:
            self.run("api", "stop")

    def time(self, *words: str, prints: str | None = None) -> float:
        started = time.perf_counter()
        self.run(*words, prints=prints)
        return time.perf_counter() - started

    def idle(self, seconds: float) -> tuple[float, float]:
        """Megabytes of PSS, and percent of a core, of the supervisor and all below it."""
        supervisor = json.loads(self.run("api", "info", "-o", "json"))["pids"]["supervisor"]
        root = psutil.Process(supervisor)

        def cpu_seconds() -> float:
            # With those of children that have ended, such as autovacuum's.
            return sum(sum(p.cpu_times()[:4]) for p in (root, *root.children(recursive=True)))

        time.sleep(3)
        before = cpu_seconds()
        time.sleep(seconds)
        share = (cpu_seconds() - before) / seconds
        memory = sum(p.memory_full_info().pss for p in (root, *root.children(recursive=True)))
        return memory / 1e6, share * 100


def report(
    name: str,
    values: list[float],
    target: float | None,
    unit: str,
    *,
    higher_is_better: bool = False,
) -> None:
    median = statistics.median(values)
    is_met = target and (median >= target if higher_is_better else median <= target)
    spread = f"{min(values):.3g} to {max(values):.3g}" if len(values) > 1 else ""
    verdict = f"target {target:g} {unit}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"{name:<38}{median:>7.4g} {unit:<4}{spread:<17}{verdict}")


def measure(skybus: Installation, runs: int, idle_seconds: float) -> None:
    names = (f"new-{number}" for number in count())

    def repeat(step: Callable[[], float]) -> list[float]:
        step()  # Not counted: it fills the caches.
        return [step() for _ in range(runs)]

    def launch() -> float:
        seconds = skybus.time("launch", "-c", name := next(names), "echo hi", prints="hi\n")
        skybus.run("down", "-y", name)
        return seconds

    def restart() -> float:
        skybus.run("api", "stop")
        return skybus.time("status")

    skybus.run("launch", "-c", "warm", "true")
    report("status", repeat(lambda: skybus.time("status")), 0.25, "s")
    report("exec", repeat(lambda: skybus.time("exec", "warm", "echo hi", prints="hi\n")), 0.5, "s")
    report("launch on a new cluster", repeat(launch), 1, "s")
    skybus.run("down", "-y", "warm")
    # After that work, so that the pools and caches are as full as use makes them.
    if sys.platform == "linux":
        memory, share = skybus.idle(idle_seconds)
        report("idle memory (PSS)", [memory], 300, "MB")
        report("idle CPU (of one core)", [share], 2, "%")
    report("restart to first status", repeat(restart), 3, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--idle-seconds", type=float, default=60)
    options = parser.parse_args()
    machine = f"{os.cpu_count()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}"
    print(f"{machine}, Python {platform.python_version()}; medians of {options.runs} runs")
    with (
        tempfile.TemporaryDirectory(prefix="skybus-bench-") as home,
        closing(Installation(home)) as skybus,
    ):
        measure(skybus, options.runs, options.idle_seconds)


if __name__ == "__main__":
    main()
