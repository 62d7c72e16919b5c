"""Lists usage and jobs' stints as they changed, for billing to reconcile its ledger with."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import pydantic_core
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_provisioner.tables import assignments, clusters, usage
from skybus_shared.contracts.base import Item, now
from skybus_shared.contracts.inventory import Changes, ListStints, ListUsage, Mark, Stint, Usage

_AT_ONCE = 500
_PAGE_BYTES = 700 * 1024  # Labels can be long, and a page too large to send would block the rest.
_LONGEST_TRANSACTION = timedelta(seconds=30)  # A row is dated a little before it is committed.
# A managed job's or a replica's own cluster is all its own, so it needs no stints.
_SHARED = (
    sa.select(*assignments.c["attempt_id", "node_id", "job_id", "job_name", "gpus", "progress"])
    .join(clusters)
    .where(clusters.c.managed_by.is_(None) | clusters.c.managed_by.startswith("pool "))
    .where(assignments.c.job_id > 0, sa.text("progress ->> 'started_at' IS NOT NULL"))
)
Rows = Sequence[sa.Row[*tuple[Any, ...]]]


async def list_usage(db: AsyncConnection, query: ListUsage) -> Changes[Usage]:
    listing = sa.select(*(column for column in usage.c if column is not usage.c.changed_at))
    rows = await _after(db, listing, usage.c.changed_at, usage.c.id, query.after)
    intervals = (Usage.model_validate(row._mapping) for row in rows)
    return _page(Changes[Usage], rows, intervals)


async def list_stints(db: AsyncConnection, query: ListStints) -> Changes[Stint]:
    key = assignments.c.attempt_id + assignments.c.node_id
    rows = await _after(db, _SHARED, assignments.c.changed_at, key, query.after)
    stints = (Stint.model_validate({**row._mapping, **dict(row.progress)}) for row in rows)
    return _page(Changes[Stint], rows, stints)


async def _after(
    db: AsyncConnection,
    listing: sa.Select[*tuple[Any, ...]],
    changed_at: sa.ColumnElement[Any],
    key: sa.ColumnElement[str],
    mark: Mark | None,
) -> Rows:
    if mark:
        is_later = sa.tuple_(changed_at, key) > (mark.changed_at, mark.id)
        listing = listing.where(changed_at >= mark.changed_at, is_later)
    listing = listing.add_columns(changed_at, key.label("key")).order_by(changed_at, key)
    return (await db.execute(listing.limit(_AT_ONCE))).all()


def _page(kind: type[Changes[Item]], rows: Rows, found: Iterable[Item]) -> Changes[Item]:
    items: list[Item] = []
    size = 0
    for item in found:
        size += len(pydantic_core.to_json(item))
        if items and size > _PAGE_BYTES:
            break
        items.append(item)
    is_full = len(items) == _AT_ONCE or len(items) < len(rows)
    last = rows[len(items) - 1] if is_full else None
    return kind(
        items=items,
        next=Mark(changed_at=last.changed_at, id=last.key) if last else None,
        settled=Mark(changed_at=now() - _LONGEST_TRANSACTION),
    )
