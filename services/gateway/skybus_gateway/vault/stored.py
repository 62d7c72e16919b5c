"""Stored secrets: a user's own, a workspace's, and everyone's."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import Field, SecretStr
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.tables import stored_secrets
from skybus_gateway.vault.core import LOST, Vault, encrypted
from skybus_shared.contracts.base import Model, Owned, Page, Refusal

Scope = Literal["personal", "workspace", "global"]
SCOPES: tuple[Scope, ...] = "personal", "workspace", "global"  # The nearest first.
MAX_VALUE_BYTES = 64 * 1024
MAX_IN_A_SCOPE = 500  # Of one user, of one workspace, and global ones.

_LISTED = sa.select(
    *stored_secrets.c["name", "scope", "set_by", "updated_at"],
    (stored_secrets.c.key_id == LOST).label("is_lost"),
)
_ORDER = (stored_secrets.c.scope + "." + stored_secrets.c.name).collate("C")


class StoredSecret(Model):
    """No call returns its value."""

    name: str
    scope: Scope
    set_by: str
    updated_at: datetime
    is_lost: bool = Field(description="Its key was given up, so it must be set again.")


def _holder(caller: Owned, scope: Scope) -> str:
    return {"personal": caller.owner, "workspace": caller.workspace, "global": ""}[scope]


def _held(scope: Scope, holder: str) -> sa.ColumnElement[bool]:
    return (stored_secrets.c.scope == scope) & (stored_secrets.c.holder == holder)


def _usable_by(caller: Owned, scopes: Collection[Scope] = SCOPES) -> sa.ColumnElement[bool]:
    return sa.or_(*(_held(scope, _holder(caller, scope)) for scope in scopes))


def _row_id(caller: Owned, scope: Scope, name: str) -> str:
    return f"{scope}/{_holder(caller, scope)}/{name}"


async def lock(db: AsyncConnection, caller: Owned, scope: Scope, name: str) -> StoredSecret | None:
    """Locks the whole scope, so that its count is exact, and a new name has one first owner."""
    await db.execute(
        sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(_row_id(caller, scope, ""))))
    )
    chosen = _LISTED.where(stored_secrets.c.id == _row_id(caller, scope, name))
    row = (await db.execute(chosen)).first()
    return StoredSecret.model_validate(row._mapping) if row else None


async def put(
    db: AsyncConnection, vault: Vault, caller: Owned, secret: StoredSecret, value: str
) -> None:
    scope, row_id = secret.scope, _row_id(caller, secret.scope, secret.name)
    others = sa.select(sa.func.count()).where(
        _usable_by(caller, [scope]), stored_secrets.c.id != row_id
    )
    if (await db.execute(others)).scalar_one() >= MAX_IN_A_SCOPE:
        detail = f"There are {MAX_IN_A_SCOPE} {scope} secrets, which is the limit."
        raise Refusal("conflict", detail, "Remove some with `skybus secrets delete`.")
    row = {
        **encrypted(await vault.key_in_use(db), row_id, value.encode()),
        **secret.model_dump(exclude={"is_lost"}),
        "holder": _holder(caller, scope),
    }
    await db.execute(
        insert(stored_secrets).values(row).on_conflict_do_update(index_elements=["id"], set_=row)
    )


async def remove(db: AsyncConnection, caller: Owned, scope: Scope, name: str) -> None:
    await db.execute(sa.delete(stored_secrets).filter_by(id=_row_id(caller, scope, name)))


async def remove_all(db: AsyncConnection, scope: Scope, holder: str) -> None:
    """So that whoever has the user's or the workspace's name next inherits nothing."""
    await db.execute(sa.delete(stored_secrets).where(_held(scope, holder)))


async def page(
    db: AsyncConnection, caller: Owned, scope: Scope | None, after: str | None, limit: int
) -> Page[StoredSecret]:
    usable = _usable_by(caller, [scope] if scope else SCOPES)
    listing = _LISTED.where(usable, (after or "") < _ORDER).order_by(_ORDER).limit(limit + 1)
    found = [StoredSecret.model_validate(row._mapping) for row in await db.execute(listing)]
    return Page[StoredSecret].cut(found, limit, lambda last: f"{last.scope}.{last.name}")


async def values(
    db: AsyncConnection, vault: Vault, caller: Owned, names: Collection[str]
) -> dict[tuple[Scope, str], SecretStr | None]:
    """Of these names, in each scope that has them. None is for one that is lost."""
    chosen = sa.select(stored_secrets).where(
        _usable_by(caller),
        stored_secrets.c.name == sa.any_(sa.literal(list(names), sa.ARRAY(sa.Text))),
    )
    plain = {(row.scope, row.name): vault.decrypt(row) for row in await db.execute(chosen)}
    return {key: None if each is None else SecretStr(each.decode()) for key, each in plain.items()}
