"""What the job-controller did for a managed job or a pool, in words."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_jobs.tables import callbacks, managed_jobs, notebook, pools
from skybus_shared.contracts.managed import MANAGED_SIGNAL, Journal, ReadJournal
from skybus_shared.runtime.transaction import Transaction


async def write(tx: Transaction, uid: str, texts: Sequence[str]) -> None:
    if texts:
        await notebook.write(tx.db, uid, texts)
        tx.signal(MANAGED_SIGNAL, uid)


async def read(db: AsyncConnection, query: ReadJournal) -> Journal:
    is_open = sa.or_(
        sa.exists().where(managed_jobs.c.uid == query.uid, managed_jobs.c.ended_at.is_(None)),
        sa.exists().where(pools.c.uid == query.uid, ~pools.c.ended),
        sa.exists().where(callbacks.c.job_uid == query.uid),
    )
    settled = not await db.scalar(sa.select(is_open))
    return await notebook.read(db, query.uid, query.after, settled=settled)
