"""Workdirs go up with `skybus exec` on `local`, and then again unchanged. It needs 16 GB of disk.

Each service has its own process, and the object store is a folder. What an unchanged workdir adds
is the median of 3 runs, less that of an `exec` with none. Each kind is also sent at a tenth of its
size: memory counts as constant if no process's peak (RSS) is over 50 MB higher at the full one.
"""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness.figures import Failed, Figure
from benchmarks.harness.machine import need_disk
from benchmarks.harness.server import Server, running
from benchmarks.harness.usage import MB, Family, resident_megabytes, sampled

FILES_A_FOLDER = 100
SETTLE_SECONDS = 2  # The client does not trust the times of a newer file.
Peaks = dict[str, float]


def upload(server: Server, workdir: Path) -> tuple[float, Peaks]:
    """The seconds until the client says that all is sent, and the peaks until the job has ended."""
    (pid_file,) = (home / ".skybus-agent/agent.pid" for home in server.node_homes())
    node, said, seconds = Family(int(pid_file.read_text())), "", None
    command = [*server.skybus.command, "exec", "bench", "--workdir", workdir, "true"]
    options = {"env": server.skybus.environ, "stderr": subprocess.PIPE, "text": True}
    started = time.perf_counter()
    with subprocess.Popen(command, **options) as cli, ExitStack() as stack:
        readings = {
            "client": partial(resident_megabytes, psutil.Process(cli.pid)),
            "gateway": partial(resident_megabytes, server.process("gateway")),
            "provisioner": partial(resident_megabytes, server.process("provisioner")),
            "node": lambda: max(map(resident_megabytes, node.members())),
        }
        samples = {name: stack.enter_context(sampled(each, 0.2)) for name, each in readings.items()}
        for line in cli.stderr:
            said += line
            if line.startswith("Uploaded"):
                seconds = time.perf_counter() - started
    if cli.returncode or seconds is None:
        raise Failed(f"`skybus exec` went wrong:\n{said}")
    return seconds, {name: max(values) for name, values in samples.items()}


def fill(workdir: Path, files: int, size: int) -> None:
    """No two files are alike, here or in another workdir."""
    block = os.urandom(min(size, MB))
    for number in range(files):
        folder = workdir / f"package-{number // FILES_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"module-{number}.py", "wb") as file:
            for _ in range(size // len(block)):
                file.write(os.urandom(16) + block[16:])
    (workdir / ".gitignore").write_text("__pycache__/\n*.pyc\n/build\n.venv\n")
    time.sleep(SETTLE_SECONDS)


def time_workdir(
    server: Server, workdir: Path, files: int, size: int
) -> Generator[Figure, None, Peaks]:
    name = f"{files:,} files of {size / 1000:g} kB" if files > 1 else f"A file of {size / MB:,g} MB"
    time_exec = partial(server.skybus.time, "exec", "bench", "true")
    bare = statistics.median(time_exec() for _ in range(3))
    fill(workdir, files, size)
    seconds, peaks = upload(server, workdir)
    yield Figure(f"{name}: upload", [seconds], "s")
    added = [time_exec("--workdir", str(workdir)) - bare for _ in range(3)]
    yield Figure(f"{name}: unchanged, added to `exec`", added, "s", at_most=2)
    (workdir / "edited.py").write_text("print('new')")
    yield Figure(f"{name}: with one new file", [time_exec("--workdir", str(workdir)) - bare], "s")
    shutil.rmtree(workdir)
    return peaks


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    many, large = (2000, 200 * MB) if quick else (50_000, 5000 * MB)
    need_disk(folder, 3.4 * large / 1e9)
    with running(folder, separate=True) as server:
        server.skybus.run("launch", "-c", "bench", "true")
        for kind, tenth, whole in (
            ("many files", (many // 10, 2000), (many, 2000)),
            ("a large file", (1, large // 10), (1, large)),
        ):
            before = yield from time_workdir(server, folder / "workdir", *tenth)
            after = yield from time_workdir(server, folder / "workdir", *whole)
            for name, peak in after.items():
                target = round(before[name] + 50)
                yield Figure(f"The {name}'s peak with {kind}", [peak], "MB", at_most=target)
