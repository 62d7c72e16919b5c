"""A server that has the stand-ins' provider installed, and their cloud beside it."""

import json
import os
import site
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness.features import every_feature
from benchmarks.harness.figures import Failed
from benchmarks.harness.server import Server
from benchmarks.scale.provider import NAME
from skybus_standalone import builds

_ROOT = Path(__file__).parents[2]
CALLERS = 8
_STALL_SECONDS = 180


class Cloud:
    """The benchmark's own line to the cloud, past Skybus."""

    def __init__(self, line: socket.socket, pid: int) -> None:
        self.pid = pid
        self._line = line.makefile("rw")
        self._line.write("\n")

    def ask(self, *call: object) -> Any:
        print(json.dumps(call), file=self._line, flush=True)
        return json.loads(self._line.readline())

    def jobs_running(self) -> int:
        census = self.ask("census")
        if census["attempts_running"] > census["jobs_running"]:
            raise Failed(f"A job runs twice: {census}")
        if census["starts"] > census["attempts_started"]:
            raise Failed(f"An attempt was started twice: {census}")
        return census["jobs_running"]


def until(reading: Callable[[], object], wanted: object) -> None:
    """Gives up only when the reading has stood still for long."""
    last, changed_at = None, time.monotonic()
    while (seen := reading()) != wanted:
        if seen != last:
            last, changed_at = seen, time.monotonic()
        if time.monotonic() - changed_at > _STALL_SECONDS:
            raise Failed(f"It has stalled at {seen}, short of {wanted}.")
        time.sleep(0.5)


@contextmanager
def running(folder: Path) -> Iterator[tuple[Server, Cloud]]:
    with every_feature() as features, ExitStack() as stack:
        path = str(folder / "cloud.sock")
        command = [sys.executable, "-m", "benchmarks.scale.cloud", path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, cwd=_ROOT, **pipes))
        stack.callback(process.kill)
        process.stdout.readline()
        line = stack.enter_context(closing(socket.socket(socket.AF_UNIX)))
        line.connect(path)
        nats = {"SKYBUS_NATS_BIN": str(builds.find_nats(os.environ))}
        server = Server(folder / "home", features, nats)
        server.owner.command = [_python_with_provider(folder / "venv"), "-m", "skybus"]
        server.configure(**{NAME: {"socket": path}})
        server.start(stack, separate=False)
        yield server, Cloud(line, process.pid)


def _python_with_provider(folder: Path) -> Path:
    """An environment that has all of this one's packages, and one entry point more."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    ours = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    (packages / "ours.pth").write_text(f"{ours}{_ROOT}\n")
    (record := packages / f"{NAME}-1.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n")
    point = f"{NAME} = benchmarks.scale.provider:StandInProvider"
    (record / "entry_points.txt").write_text(f"[skybus.providers]\n{point}\n")
    return folder / "bin" / "python"
