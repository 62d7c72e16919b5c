"""Billing's metrics."""

from collections import Counter

from prometheus_client import Gauge

from skybus_billing import totals
from skybus_shared.runtime.service import Service

_BY = ["cloud", "workspace", "pricing"]
_SPENT = Gauge("skybus_spend_dollars", "All that the ledger holds.", _BY)
_RATE = Gauge("skybus_spend_dollars_per_hour", "What machines and disks cost now.", _BY)
_SAVED = Gauge("skybus_spot_savings_dollars", "Against the same hours on demand.", ["cloud"])


async def set_gauges(service: Service) -> None:
    async with service.connection() as db:
        rows = (await db.execute(totals.UP_TO_NOW)).all()
    saved: Counter[str] = Counter()
    for row in rows:
        _SPENT.labels(*row[:3]).set(row.spent)
        _RATE.labels(*row[:3]).set(row.rate)
        saved[row.cloud] += row.saved
    for cloud, dollars in saved.items():
        _SAVED.labels(cloud).set(dollars)
