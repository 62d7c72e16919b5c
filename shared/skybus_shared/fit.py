"""Whether a machine gives what a task's `resources` ask for."""

import math
import re
from collections.abc import Sequence

from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.placement import Machine
from skybus_shared.spec import Resources, gpu_memory_request

# Without one of these the task would be a different task, so a machine that lacks it does not fit.
NEEDED = ("image_id", "volumes", "accelerator_args")
# Without one of these the task still runs, and the user is told.
PREFERRED = (
    *("use_spot", "disk_size", "ephemeral_storage", "disk_tier", "network_tier", "local_disk"),
    *("ports", "labels", "priority_class"),
)
# A machine or a GPU reports a little less memory than it is sold with.
_MEMORY_TOLERANCE = 0.92


def mismatch(wanted: Resources, machine: Machine) -> str | None:
    """Why not, for a machine that already exists: there, every size means "at least"."""
    for key in ("cloud", "region", "zone", "instance_type"):
        asked, found = getattr(wanted, key), getattr(machine, key)
        if asked and asked.lower() != (found or "").lower():
            return f"its {key} is {found or 'unset'}, not {asked}"
    for key in NEEDED:
        if getattr(wanted, key) and key not in machine.features:
            return f"resources.{key} is not supported on {machine.cloud}"
    if wanted.accelerators and not _has_accelerators(wanted.accelerators, machine):
        has = spell_accelerators(machine.accelerators) if machine.accelerators else "no GPUs"
        return (
            f"it has {has} available, and the task needs {spell_accelerators(wanted.accelerators)}"
        )
    cpus = float(wanted.cpus.rstrip("+")) if wanted.cpus else None
    if cpus and cpus > machine.cpus:
        return f"it has {machine.cpus:g} CPUs, and the task needs {wanted.cpus}"
    if wanted.memory:
        per = (cpus or machine.cpus) if wanted.memory.endswith("x") else 1
        needed = float(wanted.memory.rstrip("+x")) * per
        if needed * _MEMORY_TOLERANCE > machine.memory:
            return f"it has {machine.memory:g} GB of memory, and the task needs {needed:g}"
    if wanted.max_hourly_cost and machine.hourly_price > wanted.max_hourly_cost:
        return f"it costs ${machine.hourly_price:g} an hour, over max_hourly_cost"
    return None


def choose_for(cluster: Cluster, alternatives: Sequence[Resources], num_nodes: int) -> Resources:
    """The first alternative that an existing cluster can run."""
    causes = []
    if num_nodes > cluster.num_nodes:
        causes.append(f"it has {cluster.num_nodes} of the {num_nodes} nodes that the task needs")
    elif cluster.machine:
        for wanted in alternatives:
            if (cause := mismatch(wanted, cluster.machine)) is None:
                return wanted
            causes.append(cause)
    raise Refusal(
        "conflict",
        f"The task does not fit cluster {cluster.name}: {summarise(causes)}.",
        f"Ask for less, use another cluster, or `skybus down {cluster.name}` and launch again.",
    )


def unheeded(wanted: Resources, machine: Machine) -> list[str]:
    return [
        f"resources.{key} has no effect on {machine.cloud}."
        for key in PREFERRED
        if getattr(wanted, key) and key not in machine.features
    ]


def gpus_asked(wanted: Resources) -> float:
    """For each node. More than one GPU means whole ones."""
    count = sum((wanted.accelerators or {}).values())
    return count if count < 1 else math.ceil(count)


def spell_accelerators(accelerators: dict[str, float] | dict[str, int] | None) -> str:
    return ", ".join(f"{name}:{count:g}" for name, count in (accelerators or {}).items())


def summarise(causes: Sequence[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(causes))
    rest = [f"and {len(distinct) - most} more"] if len(distinct) > most else []
    return "; ".join(distinct[:most] + rest)


def _has_accelerators(wanted: dict[str, float], machine: Machine) -> bool:
    [(name, count)] = wanted.items()
    for found, found_count in (machine.accelerators or {}).items():
        if count <= found_count and (_plain(name) == _plain(found) or _has_memory(name, machine)):
            return True
    return False


def _has_memory(name: str, machine: Machine) -> bool:
    request = gpu_memory_request(name)
    if not request or not machine.gpu_memory or request.vendor not in (None, machine.gpu_vendor):
        return False
    enough = machine.gpu_memory >= request.gigabytes * _MEMORY_TOLERANCE
    return enough and (request.at_least or machine.gpu_memory <= request.gigabytes * 1.02)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
