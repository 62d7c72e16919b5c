"""Which accelerator a node has, by whichever labels its vendor gave it. Pure."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from skybus_provisioner.providers import gpus

NVIDIA, TPU = "nvidia.com/gpu", "google.com/tpu"
RESOURCES = (NVIDIA, "amd.com/gpu", TPU, "aws.amazon.com/neuron")
UNLABELLED = "GPU"
TPU_LABEL = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY_LABEL = "cloud.google.com/gke-tpu-topology"
_GKE = "cloud.google.com/gke-accelerator"
_KARPENTER = "karpenter.k8s.aws/instance-gpu-name"
_NEURON = "karpenter.k8s.aws/instance-accelerator-name"
_SKYPILOT = "skypilot.co/accelerator"
_COREWEAVE = "gpu.nvidia.com/class"
_NEBIUS = "nebius.com/gpu-name"
# The first that a node has is used. Those that an autoscaler knows before a node exists go first.
_GPU_LABELS = (
    *(_SKYPILOT, _GKE, _KARPENTER, _NEURON, _COREWEAVE, "gpu.nvidia.com/model", _NEBIUS),
    *("nvidia.com/gpu.product", "amd.com/gpu.product-name"),
)
_IN_LOWER_CASE = ("t4", "v100", "a10g", "l4", "l40s", "a100", "h100", "h200", "b200")
# What each autoscaler may add, though no such node exists now.
SCALABLE = {
    "gke": (
        _GKE,
        *(f"nvidia-tesla-{model}" for model in ("t4", "v100", "a100")),
        *(f"nvidia-{model}" for model in ("l4", "a100-80gb", "h100-80gb", "h100-mega-80gb")),
        *(f"nvidia-{model}" for model in ("h200-141gb", "b200", "gb200")),
    ),
    "karpenter": (_KARPENTER, *_IN_LOWER_CASE),
    "coreweave": (_COREWEAVE, "H100_NVLINK_80GB", "H200"),
    "nebius": (_NEBIUS, "L40S", "H100", "H200", "B200"),
    "generic": (_SKYPILOT, *_IN_LOWER_CASE, "a10", "a100-80gb"),
}
# For each of GKE's names: the name of a slice without its size, and what it counts in one chip.
_SLICE_NAMES = {
    "tpu-v4-podslice": ("tpu-v4", 2),
    "tpu-v5p-slice": ("tpu-v5p", 2),
    "tpu-v5-lite-podslice": ("tpu-v5litepod", 1),
    "tpu-v5-lite-device": ("tpu-v5litepod", 1),
    "tpu-v6e-slice": ("tpu-v6e", 1),
    "tpu7x": ("tpu7x", 2),
}


class Accelerator(NamedTuple):
    model: str
    kind: str  # What tells it from others of that model. It is the machine's `instance_type`.
    resource: str
    per_node: int
    selector: tuple[tuple[str, str], ...]
    slice_nodes: int | None = None

    @property
    def slice_name(self) -> str | None:
        """As `tpu-v6e-8`, for a TPU slice that is one node."""
        if self.model not in _SLICE_NAMES or self.slice_nodes != 1:
            return None
        name, per_chip = _SLICE_NAMES[self.model]
        return f"{name}-{self.per_node * per_chip}"


def accelerator_of(labels: Mapping[str, str], counts: Mapping[str, float]) -> Accelerator | None:
    resource = next((name for name in RESOURCES if counts.get(name)), None)
    if resource is None:
        return None
    count = int(counts[resource])
    if resource == TPU and TPU_LABEL in labels:
        model, topology = labels[TPU_LABEL], labels.get(TOPOLOGY_LABEL, "")
        chips = math.prod(map(int, re.findall(r"\d+", topology))) if topology else count
        selector = tuple((key, labels[key]) for key in (TPU_LABEL, TOPOLOGY_LABEL) if key in labels)
        kind = f"{topology or model}" + f"-{count}" * (chips > count)
        return Accelerator(model, kind, TPU, count, selector, max(chips // count, 1))
    for key in _GPU_LABELS:
        if value := labels.get(key):
            return Accelerator(_model(value), value, resource, count, ((key, value),))
    return Accelerator(UNLABELLED, resource, resource, count, ())


def resource_for(labels: Mapping[str, str]) -> str:
    """For a node that does not exist yet."""
    if TPU_LABEL in labels:
        return TPU
    if _NEURON in labels:
        return RESOURCES[3]
    is_amd = any(re.match(r"(amd.*?)?mi\d", labels.get(key, ""), re.I) for key in _GPU_LABELS)
    return RESOURCES[1] if is_amd else NVIDIA


def _model(value: str) -> str:
    name = gpus.model_name(value.upper())
    if slice_of := re.search(r"MIG-(\d+g\.\d+gb)", value, re.IGNORECASE):
        return f"{name}-MIG-{slice_of[1]}"
    return f"{name}-MEGA" if "MEGA" in value.upper() else name
