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
