"""What a service did for something that it keeps, in words that a user can follow."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_shared.contracts.base import now
from skybus_shared.contracts.clusters import Note
from skybus_shared.contracts.managed import Journal
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.tables import TIME

_NOTES_AT_ONCE = 200
_LONGEST_NOTE = 4000


class Notebook:
    def __init__(self, metadata: sa.MetaData) -> None:
        self.table = sa.Table(
            "notes",
            metadata,
            sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
            sa.Column("subject", sa.Text, nullable=False),
            sa.Column("time", TIME, nullable=False),
            sa.Column("text", sa.Text, nullable=False),
            sa.Index("ix_notes_subject", "subject", "id"),
        )
        self._add = Prepared(sa.insert(self.table).inline())

    async def write(self, db: AsyncConnection, subject: str, texts: Sequence[str]) -> None:
        rows = [{"subject": subject, "time": now(), "text": text[:_LONGEST_NOTE]} for text in texts]
        await self._add.run(db, *rows)

    async def read(
        self, db: AsyncConnection, subject: str, after: int, *, settled: bool
    ) -> Journal:
        notes = self.table
        listing = sa.select(notes).where(notes.c.subject == subject, notes.c.id > after)
        rows = (await db.execute(listing.order_by(notes.c.id).limit(_NOTES_AT_ONCE))).all()
        return Journal(
            notes=[Note(time=row.time, text=row.text) for row in rows],
            last=rows[-1].id if rows else after,
            settled=settled,
        )

    async def trim(self, db: AsyncConnection, subject: str, *, keep: int) -> None:
        notes = self.table
        own = sa.select(notes.c.id).filter_by(subject=subject).order_by(notes.c.id.desc())
        newest_to_go = own.offset(keep).limit(1).scalar_subquery()
        await db.execute(
            sa.delete(notes).where(notes.c.subject == subject, notes.c.id <= newest_to_go)
        )
