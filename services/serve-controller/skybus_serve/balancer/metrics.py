"""Each service's traffic, for Prometheus."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from skybus_serve.balancer.front import Front
from skybus_serve.proxy.orders import LATENCY_BOUNDS

_LABELS = ["workspace", "service"]
_SHOWN = [index for index in range(len(LATENCY_BOUNDS)) if index % 10 in (0, 4, 7)]  # 1, 2.5, 5


class TrafficCollector(Collector):
    def __init__(self, fronts: Callable[[], Iterable[Front]]) -> None:
        self._fronts = fronts

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "skybus_serve_requests", "Requests that have ended.", labels=[*_LABELS, "code"]
        )
        retries = CounterMetricFamily(
            "skybus_serve_retries", "Tries that were followed by another.", labels=_LABELS
        )
        latency = HistogramMetricFamily(
            "skybus_serve_first_byte_seconds", "Until the body's first byte.", labels=_LABELS
        )
        gauges = {
            name: GaugeMetricFamily(f"skybus_serve_{name}", meaning, labels=_LABELS)
            for name, meaning in (
                ("requests_in_flight", "Requests that are with a replica."),
                ("requests_held", "Requests that wait for a replica."),
                ("routed_replicas", "Replicas that take requests."),
            )
        }
        for front in self._fronts():
            labels, total = [front.route.workspace, front.route.name], front.meter.total
            for status, count in sorted(total.answers.items()):
                requests.add_metric([*labels, str(status)], count)
            retries.add_metric(labels, total.retries)
            below = list(accumulate(total.latencies[i] for i in range(len(LATENCY_BOUNDS) + 1)))
            buckets = [(str(LATENCY_BOUNDS[index]), below[index]) for index in _SHOWN]
            latency.add_metric(labels, [*buckets, ("+Inf", below[-1])], total.latency_seconds)
            routed = sum(target.takes_requests for target in front.route.targets)
            values = front.in_flight().total(), front.held(), routed
            for gauge, value in zip(gauges.values(), values, strict=True):
                gauge.add_metric(labels, value)
        yield from (requests, retries, latency, *gauges.values())
