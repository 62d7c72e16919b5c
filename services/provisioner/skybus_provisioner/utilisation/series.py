"""The readings as Prometheus series: for the whole fleet, and for its largest clusters."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from skybus_provisioner.utilisation.readings import Reading

# All but the temperature are sums, so that those of several replicas can be added up.
_HOTTEST = "gpu_temperature_celsius"
_MEANINGS = {
    "nodes": "Nodes that report their use.",
    "cpus": "CPUs that the nodes were given.",
    "cpus_used": "CPUs' worth of work.",
    "memory_bytes": "Memory that the nodes were given.",
    "memory_used_bytes": "Memory in use.",
    "gpus": "GPUs whose utilisation is measured.",
    "gpus_used": "GPUs' worth of work: the sum of their utilisation.",
    "gpus_idle": "GPUs that have been unused for metrics.idle_gpu_seconds.",
    "idle_gpu_dollars_per_hour": "The idle GPUs' share of their nodes' price.",
    "gpu_memory_bytes": "The GPUs' memory.",
    "gpu_memory_used_bytes": "The GPUs' memory in use.",
    "gpu_power_watts": "What the GPUs draw.",
    _HOTTEST: "Of the hottest GPU.",
}
Labels = tuple[str, ...]
Totals = dict[str, float]


class _Shown(Collector):
    families: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self.families


SHOWN = _Shown()
REGISTRY.register(SHOWN)


def families(readings: Iterable[Reading], max_clusters: int) -> Iterator[Metric]:
    """A cluster that is left out still counts for the fleet."""
    fleet: dict[Labels, Totals] = defaultdict(dict)
    clusters: dict[Labels, Totals] = defaultdict(dict)
    for reading in readings:
        gpu = min(reading.machine.accelerators or ["none"])
        key = reading.machine.cloud, reading.workspace, gpu, reading.cluster
        _add(clusters[key], _parts(reading))
    for labels, totals in clusters.items():
        _add(fleet[labels[:-1]], totals.items())

    def size(labels: Labels) -> tuple[float, float, Labels]:
        return clusters[labels].get("gpus", 0), clusters[labels].get("cpus", 0), labels

    named = {labels: clusters[labels] for labels in heapq.nlargest(max_clusters, clusters, size)}
    yield from _gauges("fleet", ["cloud", "workspace", "gpu"], fleet)
    yield from _gauges("cluster", ["cloud", "workspace", "gpu", "cluster"], named)


def _parts(reading: Reading) -> Iterator[tuple[str, float | None]]:
    """What was given counts only where its use is known, so that ratios are true."""
    use = reading.use
    yield "nodes", 1
    if use.cpus_used is not None:
        yield from (("cpus", use.cpus), ("cpus_used", use.cpus_used))
    if use.memory_used_bytes is not None:
        yield from (
            ("memory_bytes", use.memory_bytes),
            ("memory_used_bytes", use.memory_used_bytes),
        )
    for gpu in use.gpus:
        if gpu.utilisation is not None:
            yield from (("gpus", 1), ("gpus_used", gpu.utilisation))
        if gpu.memory_bytes and gpu.memory_used_bytes is not None:
            yield "gpu_memory_bytes", gpu.memory_bytes
            yield "gpu_memory_used_bytes", gpu.memory_used_bytes
        yield from (("gpu_power_watts", gpu.power_watts), (_HOTTEST, gpu.temperature_celsius))
    if use.gpus:
        rented = max(sum((reading.machine.accelerators or {}).values()), len(use.gpus))
        yield "gpus_idle", reading.idle_gpus
        yield "idle_gpu_dollars_per_hour", reading.machine.hourly_price * reading.idle_gpus / rented


def _add(totals: Totals, parts: Iterable[tuple[str, float | None]]) -> None:
    for name, value in parts:
        if value is not None:
            so_far = totals.get(name, 0)
            totals[name] = max(so_far, value) if name == _HOTTEST else so_far + value


def _gauges(scope: str, names: list[str], groups: dict[Labels, Totals]) -> Iterator[Metric]:
    for name, meaning in _MEANINGS.items():
        family = GaugeMetricFamily(f"skybus_{scope}_{name}", meaning, labels=names)
        for labels, totals in groups.items():
            if name in totals:
                family.add_metric(labels, totals[name])
        yield family
