"""The log-aggregator's Prometheus metrics."""

from prometheus_client import Counter

STORED = Counter("skybus_log_bytes", "Bytes of jobs' output that were stored.")
REMOVED = Counter("skybus_log_removed_bytes", "Bytes of output that a limit removed.", ["cause"])
FORWARDED = Counter(
    "skybus_log_forwarded",
    "Lines given to an outside store: sent, rejected for good, or failed and to be tried again.",
    ["target", "result"],
)


def stored_bytes() -> float:
    """By this process, since it started."""
    return next(iter(STORED.collect())).samples[0].value
