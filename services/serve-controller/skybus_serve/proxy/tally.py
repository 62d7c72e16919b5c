"""Counts a service's requests between two reports."""

from bisect import bisect_left
from collections import Counter
from time import monotonic

from skybus_serve.proxy.orders import LATENCY_BOUNDS, Counts


class Tally:
    def __init__(self) -> None:
        self.open = 0
        self._changed_at = monotonic()
        self._clear()

    def begin(self, now: float) -> None:
        self._arrived += 1
        self._change(now, 1)

    def end(self, now: float) -> None:
        self._change(now, -1)

    def time(self, seconds: float) -> None:
        self._latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self._latency_seconds += seconds

    @property
    def has_news(self) -> bool:
        return bool(self.open or self.answers or self._busy_seconds)

    def take(self) -> Counts:
        self._change(monotonic(), 0)
        counts = Counts(
            arrived=self._arrived,
            answers={str(status): count for status, count in self.answers.items()},
            retries=self.retries,
            busy_seconds=self._busy_seconds,
            latencies={str(bucket): count for bucket, count in self._latencies.items()},
            latency_seconds=self._latency_seconds,
        )
        self._clear()
        return counts

    def _change(self, now: float, by: int) -> None:
        self._busy_seconds += self.open * (now - self._changed_at)
        self.open += by
        self._changed_at = now

    def _clear(self) -> None:
        self.answers: Counter[int] = Counter()
        self.retries = self._arrived = 0
        self._latencies: Counter[int] = Counter()
        self._busy_seconds = self._latency_seconds = 0.0
