"""The alerts service's Prometheus metrics."""

from itertools import product
from typing import get_args

from prometheus_client import Counter, Gauge

from skybus_alerts import store
from skybus_alerts.records import Rejected, Undelivered
from skybus_shared.contracts.alerts import Channel
from skybus_shared.runtime.service import Service

_DELIVERIES = Counter(
    "skybus_alert_deliveries", "Tries to send a message of alerts.", ["channel", "result"]
)
_PENDING = Gauge("skybus_alerts_pending", "Alerts that their destinations have yet to get.")

# Prometheus sees no increase in a series that first appears with a count.
for _labels in product(get_args(Channel), ("delivered", "failed", "rejected")):
    _DELIVERIES.labels(*_labels)


def count_delivery(channel: Channel, failure: Undelivered | None) -> None:
    result = "rejected" if isinstance(failure, Rejected) else "failed" if failure else "delivered"
    _DELIVERIES.labels(channel, result).inc()


async def set_gauges(service: Service) -> None:
    async with service.connection() as db:
        _PENDING.set(sum((await store.pending(db)).values()))
