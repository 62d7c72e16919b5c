"""Reads and writes alerts, and the messages that carry them."""

from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_alerts.records import Letter, Notice
from skybus_alerts.tables import alerts, destinations, held, messages
from skybus_shared.contracts.alerts import Channel
from skybus_shared.contracts.base import new_id, now
from skybus_shared.runtime.transaction import Transaction

DELIVERY = "delivery"  # A reconciler, keyed by a destination's name.
KEPT = timedelta(days=30)
MOST_ALERTS: dict[Channel, int] = {"webhook": 100, "slack": 1000, "email": 1000}
MOST_WEBHOOK_BYTES = 64 * 1024  # Of events. Web frameworks refuse bodies from about 100 kB.

_waiting = sa.select(alerts.c.destination).where(alerts.c.message_id.is_(None))
_unsent = sa.select(alerts.c.destination).join(messages).where(messages.c.delivered_at.is_(None))
_pending = sa.union_all(_waiting, _unsent).subquery()
_COUNT_PENDING = sa.select(_pending.c.destination, sa.func.count()).group_by(_pending.c.destination)


async def pending(db: AsyncConnection) -> dict[str, int]:
    return {row[0]: row[1] for row in await db.execute(_COUNT_PENDING)}


async def lock_destination(db: AsyncConnection, name: str) -> sa.Row[*tuple[Any, ...]]:
    new = insert(destinations).values(name=name, next_at=now())
    either = new.on_conflict_do_update(index_elements=["name"], set_={"name": name})
    return (await db.execute(either.returning(destinations))).one()


async def change_destination(db: AsyncConnection, name: str, **values: Any) -> None:
    await db.execute(sa.update(destinations).filter_by(name=name).values(values))


async def change_message(db: AsyncConnection, message_id: str, **values: Any) -> None:
    await db.execute(sa.update(messages).filter_by(id=message_id).values(values))


async def next_letter(
    db: AsyncConnection, name: str, channel: Channel, *, after_retry: bool
) -> Letter | datetime | None:
    """Or else when a rejected message is due again, if one is. Those take turns with new ones."""
    unsent = sa.select(messages).filter_by(destination=name, delivered_at=None)
    old = (await db.execute(unsent.order_by(messages.c.aside_until.nulls_first()).limit(1))).first()
    if old is None or old.aside_until:
        size = sa.func.octet_length(alerts.c.event).label("size")
        queue = sa.select(alerts.c.number, size).order_by(alerts.c.number)
        queue = queue.filter_by(destination=name, message_id=None).limit(MOST_ALERTS[channel])
        waiting = (await db.execute(queue)).all()
        if waiting and (old is None or after_retry or old.aside_until > now()):
            totals = accumulate(row.size for row in waiting)
            fit = sum(total <= MOST_WEBHOOK_BYTES or channel != "webhook" for total in totals)
            old = await _seal(db, name, [row.number for row in waiting[: max(fit, 1)]])
        elif old is None or old.aside_until > now():
            return old.aside_until if old else None
    event = alerts.c.event if channel == "webhook" else sa.null().label("event")
    fields = alerts.c["id", "condition", "summary", "owner", "workspace", "raised_at"]
    inside = sa.select(*fields, event).filter_by(message_id=old.id).order_by(alerts.c.number)
    notices = [Notice(**row._mapping) for row in await db.execute(inside)]
    return Letter(old.id, old.created_at, notices, old.tries, old.reached)


async def _seal(db: AsyncConnection, name: str, numbers: list[int]) -> sa.Row[*tuple[Any, ...]]:
    new = sa.insert(messages).values(id=f"msg_{new_id()}", destination=name, created_at=now())
    row = (await db.execute(new.returning(messages))).one()
    await db.execute(
        sa.update(alerts).where(alerts.c.number.in_(numbers)).values(message_id=row.id)
    )
    return row


async def retry_now(tx: Transaction, names: Collection[str]) -> None:
    """Ends the pauses that follow failures, and not the one that prevents a flood."""
    failing = destinations.c.name.in_(names), destinations.c.failures > 0
    await tx.db.execute(sa.update(destinations).where(*failing).values(next_at=now()))
    aside = messages.c.destination.in_(names), messages.c.aside_until.is_not(None)
    await tx.db.execute(sa.update(messages).where(*aside).values(aside_until=now()))
    for name in names:
        tx.wake(DELIVERY, name)


async def discard(db: AsyncConnection, name: str) -> None:
    await db.execute(sa.delete(alerts).filter_by(destination=name, message_id=None))
    await db.execute(sa.delete(messages).filter_by(destination=name, delivered_at=None))
    await change_destination(db, name, failures=0, error=None, next_at=now())


async def forget_old(db: AsyncConnection) -> None:
    """An alert that has not been delivered is never old."""
    await db.execute(sa.delete(messages).where(messages.c.delivered_at < now() - KEPT))
    await db.execute(sa.delete(held).where(held.c.held_at < now() - KEPT))
