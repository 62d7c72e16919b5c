"""Writes the ledger. Rows are stored whole, so a repeat changes nothing, nor does old news."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_billing.spans import span_of
from skybus_billing.tables import marks, spans, stints
from skybus_shared.contracts.inventory import Mark, Stint, Usage


def _facts(table: sa.Table) -> list[sa.Column[Any]]:
    """What the provisioner has told us. The other columns are our own notes."""
    return [column for column in table.c if column.server_default is None]


def _keeping_the_newer(table: sa.Table, **on_change: object) -> Insert:
    """An interval changes only once, when it ends."""
    new = insert(table)
    is_stale = table.c.ended_at.is_not(None) & new.excluded.ended_at.is_(None)
    values = {column.name: new.excluded[column.name] for column in _facts(table)}
    differs = sa.tuple_(*_facts(table)).is_distinct_from(sa.tuple_(*values.values()))
    return new.on_conflict_do_update(
        table.primary_key, set_={**values, **on_change}, where=differs & ~is_stale
    )


_ADD_SPAN = _keeping_the_newer(spans, is_totalled=sa.false())
_ADD_STINT = _keeping_the_newer(stints)
_SPANS = sa.select(*_facts(spans)).where(
    spans.c.id == sa.any_(sa.bindparam("ids", type_=sa.ARRAY(sa.Text)))
)


async def add_interval(db: AsyncConnection, interval: Usage) -> None:
    await db.execute(_ADD_SPAN, dict(span_of(interval)))


async def add_usage(db: AsyncConnection, intervals: Sequence[Usage]) -> None:
    """Events have brought most of them. Each other commits alone, and so is part of no deadlock."""
    ids = [interval.id for interval in intervals]
    stored = {row.id: row._asdict() for row in await db.execute(_SPANS, {"ids": ids})}
    for interval in intervals:
        if stored.get(interval.id) != dict(span_of(interval)):
            await add_interval(db, interval)


async def add_stints(db: AsyncConnection, found: Sequence[Stint]) -> None:
    if found:
        in_order = sorted(found, key=lambda stint: (stint.node_id, stint.attempt_id))
        await db.execute(_ADD_STINT, [dict(stint) for stint in in_order])


async def read_mark(db: AsyncConnection, reading: str) -> Mark | None:
    mark: Mark | None = await db.scalar(sa.select(marks.c.mark).filter_by(reading=reading))
    return mark


async def save_mark(db: AsyncConnection, reading: str, mark: Mark | None) -> None:
    new = insert(marks).values(reading=reading, mark=mark)
    await db.execute(new.on_conflict_do_update(marks.primary_key, set_={"mark": new.excluded.mark}))
