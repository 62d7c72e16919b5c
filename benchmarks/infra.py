"""Times `launch` and `exec` on the testbeds, in turn with each one's own tool. Needs root."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

import yaml

from benchmarks.commands import Installation, report
from tests.infra import beds

LAUNCH_MARGIN, EXEC_TARGET = 1.5, 0.6
NAMES = (f"new-{number}" for number in count())


def timed(step: Callable[[], str]) -> float:
    started = time.perf_counter()
    if (output := step()) != "hi\n":
        raise SystemExit(f"expected hi, and got {output!r}")
    return time.perf_counter() - started


def by_ssh(bed: beds.SshBed) -> float:
    return timed(lambda: bed.ssh("host1", "echo hi"))


def by_srun(bed: beds.SlurmBed) -> float:
    return timed(lambda: bed.ssh("login", "srun echo hi"))


def by_kubectl(bed: beds.KubernetesBed) -> float:
    name, image = next(NAMES), bed.variables["TESTBED_K8S_IMAGE"]

    def create_then_exec() -> str:
        bed.kubectl("run", name, f"--image={image}", "--", "sleep", "600")
        bed.kubectl("wait", "--for=condition=Ready", f"pod/{name}")
        return bed.kubectl("exec", name, "--", "echo", "hi")

    try:
        return timed(create_then_exec)
    finally:
        bed.kubectl("delete", "pod", name, "--now")


KINDS = {
    "ssh": (beds.SshBed, by_ssh, "ssh"),
    "slurm": (beds.SlurmBed, by_srun, "ssh login srun"),
    "kubernetes": (beds.KubernetesBed, by_kubectl, "kubectl run, wait, exec"),
}


def measure(kind: str, bed: beds.Bed, skybus: Installation, runs: int) -> None:
    _, native, tool = KINDS[kind]

    def launch() -> float:
        name = next(NAMES)
        words = "launch", "-c", name, "--infra", bed.infra, "echo hi"
        seconds = skybus.time(*words, prints="hi\n")
        skybus.run("down", "-y", name)
        return seconds

    skybus.run("api", "start")
    first = launch()
    theirs, ours = zip(*((native(bed), launch()) for _ in range(runs)), strict=True)
    skybus.run("launch", "-c", "warm", "--infra", bed.infra, "true")
    execs = [skybus.time("exec", "warm", "echo hi", prints="hi\n") for _ in range(runs)]
    report(f"{kind}: {tool}", list(theirs), None, "s")
    report(f"{kind}: launch", list(ours), round(statistics.median(theirs) + LAUNCH_MARGIN, 2), "s")
    report(f"{kind}: a server's first launch", [first], None, "s")
    report(f"{kind}: exec", execs, EXEC_TARGET, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(KINDS))
    parser.add_argument("--runs", type=int, default=11)
    options = parser.parse_args()
    if reason := beds.why_impossible():
        raise SystemExit(reason)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {options.runs} runs")
    for kind in [options.only] if options.only else KINDS:
        with KINDS[kind][0]() as bed, tempfile.TemporaryDirectory(prefix="skybus-bench-") as home:
            settings = bed.settings() | {"prices": {"refresh_hours": 0}}
            Path(home, "config.yaml").write_text(yaml.safe_dump(settings))
            with closing(Installation(home, **bed.environ)) as skybus:
                measure(kind, bed, skybus, options.runs)


if __name__ == "__main__":
    main()
