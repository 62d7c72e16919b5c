"""Running sums of the ledger, whose reading does not cost more as the ledger grows."""

import sqlalchemy as sa

from skybus_shared.runtime.service import Service

_AT_ONCE = 1000
# What `totals` lacks of each span: all of it, or a correction.
_UNTOTALLED = """
    SELECT id, cloud, workspace, pricing,
        (machine_price + disk_price) * hours - totalled_spent AS spent,
        spot_saving * hours - totalled_saved AS saved,
        CASE WHEN ended_at IS NULL THEN machine_price + disk_price ELSE 0 END AS rate
    FROM spans, LATERAL (
        SELECT extract(epoch FROM coalesce(ended_at, now()) - started_at)::numeric / 3600 AS hours
    ) AS length
    WHERE NOT is_totalled
"""
# One statement, so a span counts once whatever crashes. Replicas lock the sums in one order.
_FOLD = sa.text(f"""
    WITH due AS (
        {_UNTOTALLED} AND ended_at IS NOT NULL LIMIT {_AT_ONCE} FOR UPDATE OF spans SKIP LOCKED
    ), noted AS (
        UPDATE spans SET is_totalled = true,
            totalled_spent = totalled_spent + due.spent, totalled_saved = totalled_saved + due.saved
        FROM due WHERE spans.id = due.id
    ), added AS (
        INSERT INTO totals (cloud, workspace, pricing, spent, saved)
        SELECT cloud, workspace, pricing, sum(spent), sum(saved) FROM due
        GROUP BY cloud, workspace, pricing ORDER BY cloud, workspace, pricing
        ON CONFLICT (cloud, workspace, pricing) DO UPDATE
        SET spent = totals.spent + excluded.spent, saved = totals.saved + excluded.saved
    )
    SELECT count(*) FROM due
""")
UP_TO_NOW = sa.text(f"""
    SELECT cloud, workspace, pricing,
        sum(spent)::float AS spent, sum(saved)::float AS saved, sum(rate)::float AS rate
    FROM (
        SELECT cloud, workspace, pricing, spent, saved, 0 AS rate FROM totals
        UNION ALL SELECT cloud, workspace, pricing, spent, saved, rate FROM ({_UNTOTALLED}) AS rest
    ) AS parts
    GROUP BY cloud, workspace, pricing
""")


async def add_ended_spans(service: Service) -> None:
    while True:
        async with service.connection() as db:
            if await db.scalar(_FOLD) < _AT_ONCE:
                return
