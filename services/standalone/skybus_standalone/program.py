"""What the supervisor needs to know of a program, and how to find one that lost its supervisor."""

import hashlib
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

import psutil

STOP_SECONDS = 10.0


class CannotStart(Exception):
    """The message is written for the user."""


class Program(Protocol):
    name: str
    stop_signal: signal.Signals

    def spawn(self, output: int) -> subprocess.Popen[bytes]:
        """Start it in a session of its own, at the same address as the last time."""

    def close(self) -> None:
        """Release what was kept for the next start."""


@runtime_checkable
class Jamming(Protocol):
    """A program that a full disk leaves running, but of no use until it is started again."""

    def tells_of_jam(self, line: str) -> bool:
        """For each line of its output."""

    def has_room(self) -> bool:
        """Whether a new start would do better."""


def tag_for(folder: Path) -> str:
    """A word for the command line of the processes that work on `folder`.

    A saved process id may belong to a stranger after a reboot, and Postgres's backends are in no
    process group of ours. The tag identifies exactly our processes in both cases.
    """
    return "skybus-" + hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]


def end_tagged(folder: Path, first_signal: signal.Signals) -> bool:
    """End every process that has the folder's tag, and say whether there was one."""
    tagged = re.compile(rf"(?: -X | --name | cluster_name=|^postgres: ){tag_for(folder)}\b")
    found = False
    for number in (first_signal, signal.SIGKILL):
        signalled = []
        for process in map(_process, psutil.pids()):
            with suppress(psutil.Error):
                if process and tagged.search(" ".join(process.cmdline())):
                    process.send_signal(number)
                    process.resume()
                    signalled.append(process)
        if not signalled:
            break
        found = True
        wait_until_gone(signalled, STOP_SECONDS)
    return found


def wait_until_gone(processes: list[psutil.Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(map(_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _process(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except psutil.Error:
        return None


def _alive(process: psutil.Process) -> bool:
    # In a container without an init, nobody reaps an orphan. A zombie that still has threads
    # still has its files and ports.
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
