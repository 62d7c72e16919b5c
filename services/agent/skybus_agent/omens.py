"""What a node learns from outside its jobs: that it is about to end, or that memory ran out."""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from skybus_agent.keeper import Keeper
from skybus_agent.node import Node
from skybus_shared.link import processes
from skybus_shared.link.processes import Process
from skybus_shared.link.protocol import NOTICE_FILE, Notice

LOOK_SECONDS = 0.5
_OOM_KILLS = re.compile(rb"oom_kill (\d+)")


def notice(node: Node) -> Notice | None:
    with suppress(OSError, ValueError):
        why, moment = (node.state / NOTICE_FILE).read_text(errors="replace").splitlines()
        return Notice(why=why, seconds=max(int(moment) - time.time(), 0))
    return None


class Alarm:
    """Sends SIGUSR1 once to each process that asks for it, now or later. It would kill others."""

    def __init__(self) -> None:
        self.has_rung = False
        self._told: set[tuple[int, str]] = set()
        self._asked: set[tuple[int, str]] | None = None

    def ring(self, members: list[Process], keeper: Keeper) -> None:
        asking, targets = {}, []
        for process in (each for each in members if each.catches(signal.SIGUSR1)):
            is_ours, is_leader = _is_our_shell(process.pid), process.pid == keeper.leader
            if is_ours and is_leader and keeper.is_invited:
                keeper.is_invited = False
                targets.append(process)
            elif not is_ours and _means_it(process, is_leader):
                asking[process.pid, process.started] = process
        # A latecomer must ask twice, since a child has its parent's handlers until it execs.
        due = (asking.keys() if self._asked is None else asking.keys() & self._asked) - self._told
        targets += [asking[key] for key in due]
        self.has_rung |= bool(processes.send(targets, signal.SIGUSR1))
        self._told |= due
        self._asked = set(asking)


def _is_our_shell(pid: int) -> bool:
    """Or a subshell of it. Those catch SIGUSR1 whether or not they have a trap."""
    with suppress(OSError):
        return b"\0--rcfile\0/dev/fd/4\0" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def _means_it(process: Process, is_leader: bool) -> bool:
    """Bash catches every deadly signal, SIGVTALRM too, only to run an EXIT trap and then die."""
    if not process.catches(signal.SIGVTALRM):
        return True
    with suppress(OSError):
        return is_leader and Path(f"/proc/{process.pid}/exe").resolve().name != "bash"
    return False


def in_words(notice: Notice) -> str:
    return f"{notice['why']} in {notice['seconds']:.0f} s"


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory in our cgroup."""
    with suppress(OSError), open("/proc/self/cgroup", "rb", buffering=0) as groups:
        for line in os.fsdecode(groups.read()).splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                top = f"/sys/fs/cgroup/{controllers}"
                name = "memory.oom_control" if controllers else "memory.events"
                for folder in (top + path, top):  # A container sees its own on top.
                    with suppress(OSError), open(f"{folder}/{name}", "rb", buffering=0) as file:
                        if found := _OOM_KILLS.search(file.read()):
                            return int(found[1])
    return 0
