"""`launch` and `exec` of `echo hi` on the testbeds, which need root: 7 runs.

Each one's own tool takes turns with the launches, whose target is 1.5 s over its median. The server
keeps its connections open, which the tools do not; its first launch includes opening them. The
image is already on the node.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.commands import time_exec, time_launch
from benchmarks.harness.figures import Failed, Figure, Skipped
from benchmarks.harness.installation import Installation
from benchmarks.harness.server import running
from tests.infra import beds

LAUNCH_MARGIN, EXEC_TARGET = 1.5, 0.6
NAMES = (f"new-{number}" for number in count())


def timed(step: Callable[[], str]) -> float:
    started = time.perf_counter()
    if (output := step()) != "hi\n":
        raise Failed(f"Expected hi, and got {output!r}")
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
    "SSH": (beds.SshBed, by_ssh, "`ssh`"),
    "Slurm": (beds.SlurmBed, by_srun, "`ssh login srun`"),
    "Kubernetes": (beds.KubernetesBed, by_kubectl, "`kubectl run`, `wait` and `exec`"),
}


def time_commands(kind: str, bed: beds.Bed, skybus: Installation, runs: int) -> Iterator[Figure]:
    _, native, tool = KINDS[kind]
    launch = partial(time_launch, skybus, "--infra", bed.infra)
    yield Figure(f"{kind}: a server's first `launch`", [launch()], "s")
    theirs, ours = zip(*((native(bed), launch()) for _ in range(runs)), strict=True)
    yield Figure(f"{kind}: {tool}", list(theirs), "s")
    target = round(statistics.median(theirs) + LAUNCH_MARGIN, 2)
    yield Figure(f"{kind}: `launch`", list(ours), "s", at_most=target)
    skybus.run("launch", "-c", "warm", "--infra", bed.infra, "true")
    execs = [time_exec(skybus, "warm") for _ in range(runs)]
    yield Figure(f"{kind}: `exec`", execs, "s", at_most=EXEC_TARGET)
    yield Figure(f"{kind}: `down`", [skybus.time("down", "-y", "warm")], "s")


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    if reason := beds.why_impossible():
        raise Skipped(reason)
    for kind, (make_bed, *_) in KINDS.items():
        with make_bed() as bed, running(folder / kind, bed.settings(), bed.environ) as server:
            yield from time_commands(kind, bed, server.skybus, 1 if quick else 7)
