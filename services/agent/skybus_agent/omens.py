"""What a node learns from outside its jobs: that it is about to end, or that memory ran out."""

from __future__ import annotations

import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from skybus_agent.node import Node
from skybus_shared.link import processes
from skybus_shared.link.processes import Process
from skybus_shared.link.protocol import NOTICE_FILE


def notice(node: Node) -> str | None:
    with suppress(OSError, ValueError):
        why, moment = (node.state / NOTICE_FILE).read_text(errors="replace").splitlines()
        return f"{why} in {max(int(moment) - time.time(), 0):.0f} s"
    return None


def warn(members: list[Process], leader: int) -> None:
    """SIGUSR1, to those that have asked for it. It would kill the others."""
    # Bash catches every deadly signal, SIGVTALRM too, only to run an EXIT trap and then die.
    asking = (
        process
        for process in members
        if process.catches(signal.SIGUSR1)
        and (process.pid == leader or not process.catches(signal.SIGVTALRM))
    )
    processes.send(asking, signal.SIGUSR1)


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory in our cgroup."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                top = Path("/sys/fs/cgroup", controllers)
                name = "memory.oom_control" if controllers else "memory.events"
                for folder in (top / path.lstrip("/"), top):  # A container sees its own on top.
                    with suppress(OSError):
                        if found := re.search(r"oom_kill (\d+)", (folder / name).read_text()):
                            return int(found[1])
    return 0
