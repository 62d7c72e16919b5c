"""The audit log: who changed what, and who was refused."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.identity.records import AuditEntry, Facts
from skybus_gateway.tables import audit
from skybus_shared.contracts.base import Page, now

REFUSED = 401, 403
_LONGEST_TEXT = 300
_ADD = sa.insert(audit).returning(audit.c.id)
_CHANGE = sa.update(audit).where(audit.c.id == sa.bindparam("entry"))


@dataclass(frozen=True)
class Choice:
    """None is any."""

    user: str | None = None
    workspace: str | None = None
    operation: str | None = None
    since: datetime | None = None
    refused: bool = False


def printable(text: str) -> str:
    """What a stranger sent must be storable, and must not steer the terminal that shows it."""
    return "".join(c if c.isprintable() else "?" for c in text[:_LONGEST_TEXT])


async def add(db: AsyncConnection, facts: Facts, status: int | None, details: Facts) -> int:
    row = _plain(facts) | {"status": status, "details": _plain(details)}
    return int((await db.execute(_ADD, row)).scalar_one())


async def complete(db: AsyncConnection, entry_id: int, status: int | None, details: Facts) -> None:
    await db.execute(_CHANGE, {"entry": entry_id, "status": status, "details": _plain(details)})


def _plain(facts: Facts) -> Facts:
    texts = {k: printable(v) for k, v in facts.items() if isinstance(v, str)}
    lists = {k: [*map(printable, v)] for k, v in facts.items() if isinstance(v, list)}
    return {**facts, **texts, **lists}


async def page(
    db: AsyncConnection, choice: Choice, *, after: int | None, limit: int
) -> Page[AuditEntry]:
    listing = sa.select(audit)
    if choice.user is not None:  # The built-in administrator's name may have capitals.
        name = printable(choice.user)
        listing = listing.where(audit.c.user.in_([name, name.lower()]))
    for key in "workspace", "operation":
        if (value := getattr(choice, key)) is not None:
            listing = listing.where(audit.c[key] == printable(value))
    if choice.since:
        listing = listing.where(audit.c.time >= choice.since)
    if choice.refused:
        listing = listing.where(audit.c.status.in_(REFUSED))
    if after is not None:
        listing = listing.where(audit.c.id < after)
    rows = await db.execute(listing.order_by(audit.c.id.desc()).limit(limit + 1))
    found = [AuditEntry.model_validate(row._mapping) for row in rows]
    return Page[AuditEntry].cut(found, limit, lambda last: str(last.id))


async def forget_old(db: AsyncConnection, keep_days: float) -> None:
    await db.execute(sa.delete(audit).where(audit.c.time < now() - timedelta(days=keep_days)))
