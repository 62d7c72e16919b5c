"""Reads and writes the optimizer's rows."""

import hashlib
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_optimizer.market import Mark
from skybus_optimizer.tables import downloads, price_lists, shortages
from skybus_shared import fit
from skybus_shared.contracts.base import now
from skybus_shared.contracts.placement import Shortage
from skybus_shared.contracts.prices import PriceListInfo

_LISTS = sa.select(*price_lists.c["cloud", "origin", "dated", "rows", "digest"])
_FILES = sa.select(*price_lists.c["digest", "machines", "zones"])
_MARKS = (
    sa.select(shortages.c.shortage, shortages.c.expires_at)
    .where(
        shortages.c.expires_at > sa.bindparam("now"),
        shortages.c.workspace.is_(None) | (shortages.c.workspace == sa.bindparam("workspace")),
    )
    .order_by(shortages.c.key)
)


def _upsert(table: sa.Table, *, only_if_greater: str | None = None) -> sa.Insert:
    new = insert(table)
    values = {column.name: new.excluded[column.name] for column in table.c}
    where = table.c[only_if_greater] < new.excluded[only_if_greater] if only_if_greater else None
    return new.on_conflict_do_update(table.primary_key, set_=values, where=where)


_MARK = _upsert(shortages, only_if_greater="expires_at")


async def lists(db: AsyncConnection) -> dict[str, tuple[PriceListInfo, str]]:
    """With the digest of each one's files."""
    rows = await db.execute(_LISTS)
    return {row.cloud: (PriceListInfo.model_validate(row._mapping), row.digest) for row in rows}


async def files(db: AsyncConnection, cloud: str) -> tuple[str, bytes, bytes | None]:
    row = (await db.execute(_FILES.filter_by(cloud=cloud))).first()
    digest, machines, zones = row or ("", b"", None)
    return digest, machines, zones


async def save_list(
    db: AsyncConnection, info: PriceListInfo, machines: bytes, zones: bytes | None
) -> str:
    digest = hashlib.sha256(machines).hexdigest() + hashlib.sha256(zones or b"").hexdigest()
    row = info.model_dump(include={"cloud", "origin", "dated", "rows"})
    row |= {"digest": digest, "machines": machines, "zones": zones}
    await db.execute(_upsert(price_lists), row)
    return digest


async def remove_list(db: AsyncConnection, cloud: str) -> None:
    for table in price_lists, downloads:
        await db.execute(sa.delete(table).filter_by(cloud=cloud))


async def claim_download(db: AsyncConnection, cloud: str, every: timedelta) -> bool:
    """True for only one replica, once it is time. A failed download is due sooner."""
    again = sa.case((downloads.c.error.is_(None), every), else_=min(every, timedelta(minutes=15)))
    new = insert(downloads).values(cloud=cloud, tried_at=now(), error="it has not finished")
    claim = new.on_conflict_do_update(
        index_elements=[downloads.c.cloud],
        set_={"tried_at": new.excluded.tried_at, "error": new.excluded.error},
        where=downloads.c.tried_at + again <= now(),
    )
    return await db.scalar(claim.returning(downloads.c.cloud)) is not None


async def note_download(db: AsyncConnection, cloud: str, error: str | None) -> None:
    await db.execute(_upsert(downloads), {"cloud": cloud, "tried_at": now(), "error": error})


async def download_errors(db: AsyncConnection) -> dict[str, str | None]:
    return {row.cloud: row.error for row in await db.execute(sa.select(downloads))}


async def marks(db: AsyncConnection, workspace: str) -> list[Mark]:
    return [Mark(*row) for row in await db.execute(_MARKS, {"now": now(), "workspace": workspace})]


async def mark(
    db: AsyncConnection, shortage: Shortage, workspace: str, expires_at: datetime
) -> None:
    whose = workspace if shortage.kind == "quota" else None
    key = f"{shortage.kind} {shortage.scope} {shortage.nodes} {fit.spell_machine(shortage.machine)}"
    row = {"key": f"{key} {whose}", "workspace": whose, "shortage": shortage}
    await db.execute(_MARK, row | {"expires_at": expires_at})


async def forget_old(db: AsyncConnection) -> None:
    await db.execute(sa.delete(shortages).where(shortages.c.expires_at < now()))
