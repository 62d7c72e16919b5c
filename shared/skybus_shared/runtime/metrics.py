"""The runtime's Prometheus metrics. Labels come from the code, never from users."""

from prometheus_client import Counter, Gauge, Histogram

MESSAGES = Counter(
    "skybus_messages", "Messages received, by how each ended.", ["service", "type", "result"]
)
BATCH_SECONDS = Histogram(
    "skybus_inbox_batch_seconds", "Time to handle and commit one batch of messages.", ["service"]
)
PUBLISHED = Counter("skybus_outbox_published", "Messages published from the outbox.", ["service"])
QUERY_SECONDS = Histogram("skybus_query_seconds", "Time to answer a query.", ["service", "type"])
LEASES = Gauge("skybus_leases_held", "Leases that this process holds.", ["service", "kind"])
RECONCILES = Counter(
    "skybus_reconciles", "Reconciler passes, by how each ended.", ["service", "kind", "result"]
)
LOOP_LAG = Histogram(
    "skybus_event_loop_lag_seconds",
    "How late a timer fires, because the process was busy.",
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
CONSUMER_LAG = Gauge(
    "skybus_consumer_lag_messages",
    "Messages in a stream that a service has yet to handle.",
    ["service", "stream"],
)
OUTBOX_AGE = Gauge(
    "skybus_outbox_age_seconds", "Age of the oldest message that is not yet published.", ["service"]
)
DEAD_LETTERS = Gauge(
    "skybus_dead_letters", "Messages that were set aside, and are still there.", ["service"]
)
HEALTHY = Gauge("skybus_service_healthy", "1 while a service's work is moving.", ["service"])
