"""A peer's server, run in the foreground."""

import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import psutil

from benchmarks.harness.calling import Caller
from benchmarks.harness.figures import Failed, wait_for
from benchmarks.harness.installation import Installation
from benchmarks.harness.usage import Family


class Daemon:
    def __init__(self, program: Installation, words: list[str], port: int, health: str) -> None:
        self._program, self._words, self._health = program, words, health
        self._log = Path(program.environ["HOME"], f"server-{port}.log")
        self.endpoint = f"http://127.0.0.1:{port}"

    def __enter__(self) -> "Daemon":
        with open(self._log, "ab") as log:
            self._process = subprocess.Popen(
                [*self._program.command, *self._words],
                env=self._program.environ,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for("its server to answer", self._answers, 600)
        return self

    def __exit__(self, *_: object) -> None:
        """By id, since `sky api stop` kills by name."""
        members = self.family().members()
        self._process.terminate()
        for process in psutil.wait_procs(members, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(members, timeout=30)

    def family(self) -> Family:
        return Family(self._process.pid)

    def restart(self, status_command: str) -> float:
        self.__exit__()
        started = time.perf_counter()
        self.__enter__()
        self._program.run(status_command)
        return time.perf_counter() - started

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise Failed(f"Its server has ended:\n{self._log.read_text()[-2000:]}")
        with suppress(OSError, HTTPException, Failed), closing(Caller(self.endpoint, {})) as caller:
            caller.call("GET", self._health)
            return True
        return False
