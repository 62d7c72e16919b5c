"""What the job-controller did for a managed job or a pool, in words."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs.tables import callbacks, managed_jobs, notes, pools
from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Note
from skybus_shared.contracts.managed import MANAGED_SIGNAL, Journal, ReadJournal
from skybus_shared.runtime.transaction import Transaction

_NOTES_AT_ONCE = 200
_LONGEST_NOTE = 4000


async def write(tx: Transaction, uid: str, texts: Sequence[str]) -> None:
    if texts:
        rows = [{"subject": uid, "time": now(), "text": text[:_LONGEST_NOTE]} for text in texts]
        await tx.db.execute(sa.insert(notes), rows)
        tx.signal(MANAGED_SIGNAL, uid)


async def read(db: AsyncConnection, query: ReadJournal) -> Journal:
    is_open = sa.or_(
        sa.exists().where(managed_jobs.c.uid == query.uid, managed_jobs.c.ended_at.is_(None)),
        sa.exists().where(pools.c.uid == query.uid, ~pools.c.ended),
        sa.exists().where(callbacks.c.job_uid == query.uid),
    )
    settled = not await db.scalar(sa.select(is_open))
    listing = sa.select(notes).where(notes.c.subject == query.uid, notes.c.id > query.after)
    rows = (await db.execute(listing.order_by(notes.c.id).limit(_NOTES_AT_ONCE))).all()
    return Journal(
        notes=[Note(time=row.time, text=row.text) for row in rows],
        last=rows[-1].id if rows else query.after,
        settled=settled,
    )
