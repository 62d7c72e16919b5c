"""What `sbatch` is asked for, and what its refusals mean. Pure."""

import math
import re
from collections.abc import Mapping
from typing import Any

from skybus_provisioner.providers.protocol import (
    CLUSTER_TAG,
    NoCapacity,
    NodeRequest,
    ProviderError,
    QuotaExceeded,
    Rejected,
    Throttled,
)
from skybus_shared.link.frames import printable

Options = dict[str, Any]

_FROM_THE_TASK = {
    "num_nodes": ("nodes", "ntasks", "ntasks-per-node"),
    "resources.cpus": ("cpus-per-task", "cpus-per-gpu"),
    "resources.memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "resources.accelerators": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
}
_OURS = (
    *("array", "chdir", "clusters", "error", "input", "output", "parsable", "quiet", "requeue"),
    *("signal", "test-only", "wait", "wrap", "help", "usage", "version"),
)
_QUOTA = {"account": "account", "queue": "qos"}
_REFUSALS: tuple[tuple[str, type[Rejected]], ...] = (
    ("accounting/QOS policy|AssocMax|AssocGrp|QOSMax|QOSGrp", QuotaExceeded),
    ("configuration is not available|can ?not be satisfied|Invalid generic resource", NoCapacity),
    (
        "More processors requested|Node count specification invalid|partition is inactive",
        NoCapacity,
    ),
)


def checked(options: Mapping[str, Any]) -> Options:
    """With each name spelt as on the command line, less the dashes in front."""
    spelt = {}
    for written, value in options.items():
        name = str(written).lstrip("-").replace("_", "-")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]+", name):
            raise ValueError(f"{written!r} is not the long name of an sbatch option")
        if isinstance(value, dict | list) or re.search(r"[\0\n]", str(value)):
            raise ValueError(f"{name} must be one line of text, a number, true or false")
        for setting, names in _FROM_THE_TASK.items():
            if name in names:
                raise ValueError(f"{name} comes from the task: set {setting}")
        if name == "gres" and re.search(r"(^|[,/])gpu\b", str(value)):
            raise ValueError("a gres of GPUs comes from the task: set resources.accelerators")
        if name in _OURS:
            raise ValueError(f"{name} cannot be changed, as Skybus depends on it")
        spelt[name] = value
    return spelt


def arguments(
    request: NodeRequest, nodes: int, avoid: list[str], usual: Options, warning_seconds: int
) -> list[str]:
    machine, config = request.machine, request.config.slurm
    try:
        own = checked(config.sbatch_options) if config else {}
    except ValueError as error:
        raise Rejected(f"config.slurm.sbatch_options: {error}") from None
    quota = config.quota if config else {}
    if unknown := quota.keys() - _QUOTA.keys():
        raise Rejected(f"config.slurm.quota takes account and queue, not {', '.join(unknown)}")
    options = {"job-name": f"skybus-{request.tags[CLUSTER_TAG]}", **usual, **own}
    options |= checked({_QUOTA[name]: value for name, value in quota.items()})
    count = sum((machine.accelerators or {}).values())
    gpus = f"{machine.instance_type or 'gpu'}:{count:g}" if count else None
    options |= {
        "partition": machine.zone,
        "nodes": nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": math.ceil(machine.cpus),
        "mem": f"{round(machine.memory * 1024)}M" if machine.memory else None,
        "gres": _listed(gpus, options.get("gres")),
        "exclude": _listed(*avoid, options.get("exclude")),
        "no-requeue": True,  # The nodes' state would not survive it.
        "signal": f"B:USR1@{warning_seconds}",
    }
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value is not None and value is not False
    ]


def _listed(*items: object) -> str | None:
    return ",".join(str(item) for item in items if item) or None


def refusal(output: str) -> ProviderError:
    lines = [line for line in output.splitlines() if line.strip() and "--help" not in line]
    words = (re.sub(r"^sbatch: (error: )?(Batch job submission failed: )?", "", s) for s in lines)
    said = "sbatch: " + (printable("; ".join(words)[-600:].encode()) or "it failed without a word")
    if re.search("timed out|Zero Bytes|receive failure|Unexpected missing socket", said, re.I):
        return ProviderError(said)  # The job may be there all the same.
    if re.search("rate limit|temporarily|Too many|back ?off", said, re.I):
        return Throttled(said, retry_after=10)
    for pattern, kind in _REFUSALS:
        if re.search(pattern, said, re.I):
            return kind(said)
    is_about_partition = re.search("partition|time limit", said, re.I)
    return Rejected(said, scope="zone" if is_about_partition else "region")
