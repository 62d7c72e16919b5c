"""What NVIDIA's DCGM exporter says of each pod's GPUs. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from pydantic import ValidationError

from skybus_shared.contracts.utilisation import GpuUse

_UTILISATION = "DCGM_FI_DEV_GPU_UTIL"  # Per cent. A slice of a GPU (MIG) has only the next.
_ACTIVE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"  # From 0 to 1.
_USED, _FREE, _RESERVED = (f"DCGM_FI_DEV_FB_{part}" for part in ("USED", "FREE", "RESERVED"))  # MiB
_POWER, _TEMPERATURE = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_GPU_TEMP"
_WANTED = {_UTILISATION, _ACTIVE, _USED, _FREE, _RESERVED, _POWER, _TEMPERATURE}
# A Prometheus that passes them on, today's exporter, and one that keeps its first version's names.
_POD_LABELS = (
    ("exported_namespace", "exported_pod"),
    ("namespace", "pod"),
    ("pod_namespace", "pod_name"),
)

Pod = tuple[str, str]  # Namespace and name.


def uses_by_pod(page: str) -> dict[Pod, list[GpuUse]]:
    """A pod numbers its GPUs from 0, in their order on the host."""
    found: dict[Pod, dict[tuple[str, str], dict[str, float]]] = defaultdict(dict)
    for sample in _samples(page):
        labels = {key.upper(): value for key, value in sample.labels.items()}
        if (pod := _pod_of(sample.labels)) and math.isfinite(sample.value):
            gpu = labels.get("GPU", "").zfill(4), labels.get("GPU_I_ID", "").zfill(4)
            found[pod].setdefault(gpu, {})[sample.name.upper()] = sample.value
    return {
        pod: [use for device, gpu in enumerate(sorted(gpus)) if (use := _use(device, gpus[gpu]))]
        for pod, gpus in found.items()
    }


def _samples(page: str) -> Iterator[Sample]:
    for line in page.splitlines():
        if line.partition("{")[0].upper() in _WANTED:  # The parser is slow, and most are others.
            with suppress(ValueError, IndexError):
                for family in text_string_to_metric_families(line):
                    yield from family.samples


def _pod_of(labels: Mapping[str, str]) -> Pod | None:
    for namespace, name in _POD_LABELS:
        if labels.get(name):
            return labels.get(namespace, ""), labels[name]
    return None


def _use(device: int, values: dict[str, float]) -> GpuUse | None:
    def in_bytes(*names: str) -> int | None:
        is_known = values.keys() >= set(names) - {_RESERVED}
        return round(2**20 * sum(values.get(name, 0) for name in names)) if is_known else None

    percent = values.get(_UTILISATION)
    with suppress(ValidationError, OverflowError):  # DCGM has huge numbers for "no value".
        return GpuUse(
            device=str(device),
            utilisation=values.get(_ACTIVE) if percent is None else percent / 100,
            memory_used_bytes=in_bytes(_USED),
            memory_bytes=in_bytes(_USED, _FREE, _RESERVED),
            power_watts=values.get(_POWER),
            temperature_celsius=values.get(_TEMPERATURE),
        )
    return None
