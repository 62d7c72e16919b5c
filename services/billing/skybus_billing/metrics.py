"""Billing's metrics."""

from collections import Counter

import sqlalchemy as sa
from prometheus_client import Gauge

from skybus_shared.runtime.service import Service

_BY = ["cloud", "workspace", "pricing"]
_SPENT = Gauge("skybus_spend_dollars", "All that the ledger holds.", _BY)
_RATE = Gauge("skybus_spend_dollars_per_hour", "What machines and disks cost now.", _BY)
_SAVED = Gauge("skybus_spot_savings_dollars", "Against the same hours on demand.", ["cloud"])
_TOTALS = sa.text("""
    SELECT cloud, workspace, pricing, sum((machine_price + disk_price) * hours) AS spent,
        sum(machine_price + disk_price) FILTER (WHERE ended_at IS NULL) AS rate,
        sum(spot_saving * hours) AS saved
    FROM spans, LATERAL (
        SELECT date_part('epoch', coalesce(ended_at, now()) - started_at) / 3600 AS hours
    ) AS length
    GROUP BY cloud, workspace, pricing
""")


async def set_gauges(service: Service) -> None:
    async with service.connection() as db:
        rows = (await db.execute(_TOTALS)).all()
    saved: Counter[str] = Counter()
    for row in rows:
        _SPENT.labels(*row[:3]).set(row.spent)
        _RATE.labels(*row[:3]).set(row.rate or 0)
        saved[row.cloud] += row.saved
    for cloud, dollars in saved.items():
        _SAVED.labels(cloud).set(dollars)
