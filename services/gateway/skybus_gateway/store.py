"""Reads and writes requests."""

import re
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.records import REQUEST_SIGNAL, Request, Route
from skybus_gateway.tables import requests
from skybus_shared.contracts.base import Owned, Page, Refusal
from skybus_shared.runtime.transaction import Transaction

_PUBLIC = sa.select(*requests.c[tuple(Request.model_fields)])
_BY_ID = _PUBLIC.filter_by(id=sa.bindparam("id"))
_LOCK = _BY_ID.add_columns(requests.c.route).with_for_update()
_ADD = insert(requests).on_conflict_do_nothing().returning(requests.c.id)
_CHANGE = sa.update(requests).where(requests.c.id == sa.bindparam("request"))


async def add(
    db: AsyncConnection, request: Request, route: Route, key: str | None, fingerprint: str
) -> str:
    """Returns its id, or the id of the request that first came with this idempotency key."""
    row = dict(request) | {"route": route, "idempotency_key": key, "fingerprint": fingerprint}
    if await db.scalar(_ADD, row):
        return request.id
    first = await first_with_key(db, request.owner, key, fingerprint)
    assert first is not None
    return first


async def first_with_key(
    db: AsyncConnection, owner: str, key: str | None, fingerprint: str
) -> str | None:
    earlier = sa.select(requests.c.id, requests.c.fingerprint)
    first = (await db.execute(earlier.filter_by(owner=owner, idempotency_key=key))).first()
    if first is None:
        return None
    if first.fingerprint != fingerprint:
        detail = "This Idempotency-Key was used for a different call."
        raise Refusal("conflict", detail, "Use a new key for each new call.")
    return str(first.id)


async def get(db: AsyncConnection, request_id: str) -> Request:
    return Request.model_validate((await db.execute(_BY_ID, {"id": request_id})).one()._mapping)


async def lock(db: AsyncConnection, request_id: str) -> tuple[Request, Route] | None:
    row = (await db.execute(_LOCK, {"id": request_id})).first()
    return row and (Request.model_validate(row._mapping), row.route)


async def lock_launches(
    db: AsyncConnection, workspace: str, cluster_name: str
) -> list[tuple[Request, Route]]:
    """Those that have not ended."""
    chosen = _PUBLIC.add_columns(requests.c.route).filter_by(
        workspace=workspace, cluster_name=cluster_name, kind="launch", finished_at=None
    )
    rows = await db.execute(chosen.order_by(requests.c.sequence).with_for_update())
    return [(Request.model_validate(row._mapping), row.route) for row in rows]


async def change(tx: Transaction, request: Request, **values: Any) -> None:
    await tx.db.execute(_CHANGE, {"request": request.id, "version": request.version + 1, **values})
    tx.signal(REQUEST_SIGNAL, request.id)


async def forget_old(db: AsyncConnection, keep_days: float) -> None:
    is_old = requests.c.finished_at < sa.func.now() - timedelta(days=keep_days)
    await db.execute(sa.delete(requests).where(is_old))


async def resolve(db: AsyncConnection, caller: Owned, prefix: str) -> str:
    found = []
    if re.fullmatch("[0-9a-f]{1,32}", prefix):
        ids = sa.select(requests.c.id).filter_by(workspace=caller.workspace).limit(2)
        found = list(await db.scalars(ids.where(requests.c.id.between(prefix, prefix + "g"))))
    if not found:
        detail = f"There is no request {prefix[:32]!r}."
        raise Refusal("not-found", detail, "`skybus api status -a` lists them.")
    if len(found) > 1:
        raise Refusal("invalid", f"Several requests start with {prefix}.", "Give more of the id.")
    return str(found[0])


async def latest(
    db: AsyncConnection, caller: Owned, cluster_name: str | None, limit: int
) -> list[Request]:
    """Everyone's in the workspace, newest first."""
    listing = _PUBLIC.filter_by(workspace=caller.workspace)
    if cluster_name:
        listing = listing.filter_by(cluster_name=cluster_name)
    rows = await db.execute(listing.order_by(requests.c.sequence.desc()).limit(limit))
    return [Request.model_validate(row._mapping) for row in rows]


async def page(
    db: AsyncConnection,
    caller: Owned,
    *,
    unfinished: bool,
    all_users: bool,
    after: int | None,
    limit: int,
) -> Page[Request]:
    listing = _PUBLIC.add_columns(requests.c.sequence).filter_by(workspace=caller.workspace)
    if unfinished:
        listing = listing.filter_by(finished_at=None)
    if not all_users:
        listing = listing.filter_by(owner=caller.owner)
    if after is not None:
        listing = listing.where(requests.c.sequence < after)
    rows = (await db.execute(listing.order_by(requests.c.sequence.desc()).limit(limit + 1))).all()
    positions = {row.id: str(row.sequence) for row in rows}
    found = [Request.model_validate(row._mapping) for row in rows]
    return Page[Request].cut(found, limit, lambda last: positions[last.id])
