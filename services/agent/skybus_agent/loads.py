"""The CPU time and memory that a node uses: of its machine, its container or its own processes."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple

from skybus_agent.node import Node
from skybus_agent.own_processes import TICKS_A_SECOND, OwnProcesses


class Load(NamedTuple):
    cpu_seconds: float  # It only grows.
    memory_bytes: int


Scale = Callable[[], Load]


def scale_for(node: Node, *, shared_host: bool, root: Path = Path("/")) -> Scale:
    groups = root / "sys/fs/cgroup"
    if not shared_host:
        # A container's own control group is shown as the top one. These tell it from the real top.
        if (groups / "memory.current").exists():
            return partial(_of_group, groups)
        if (groups / "memory/memory.stat").exists() and not any(groups.glob("*/release_agent")):
            return partial(_of_old_groups, groups)
        if b"KUBERNETES_SERVICE_HOST" not in node.environment:  # A privileged pod sees the host's.
            return partial(_of_machine, root / "proc")
    own = OwnProcesses(node.home)
    return lambda: Load(*own.read())


def _of_machine(proc: Path) -> Load:
    with (proc / "stat").open() as file:
        user, nice, system, _, _, irq, softirq = map(int, file.readline().split()[1:8])
    memory = _numbers(proc / "meminfo")
    return Load(
        (user + nice + system + irq + softirq) / TICKS_A_SECOND,
        1024 * (memory["MemTotal:"] - memory["MemAvailable:"]),
    )


def _of_group(group: Path) -> Load:
    """Its memory is the working set, as Kubernetes counts it: without cache that can be dropped."""
    held = int((group / "memory.current").read_text())
    cache = _numbers(group / "memory.stat")["inactive_file"]
    return Load(_numbers(group / "cpu.stat")["usage_usec"] / 1e6, max(held - cache, 0))


def _of_old_groups(groups: Path) -> Load:
    held = int((groups / "memory/memory.usage_in_bytes").read_text())
    cache = _numbers(groups / "memory/memory.stat")["total_inactive_file"]
    return Load(int((groups / "cpuacct/cpuacct.usage").read_text()) / 1e9, max(held - cache, 0))


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
