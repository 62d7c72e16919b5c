"""Reads and writes users and service accounts."""

import getpass
from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.identity import tokens
from skybus_gateway.identity.records import User
from skybus_gateway.identity.rights import Principal, Role, UserKind
from skybus_gateway.tables import members, users
from skybus_gateway.vault import stored
from skybus_shared.contracts.base import SERVER, Page, Refusal, now
from skybus_shared.runtime.prepared import Prepared
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import SettingError, Settings

_OWN = sa.select(members.c.workspace).where(members.c.user == users.c.name)
_WORKSPACES = sa.func.array(_OWN.order_by(members.c.workspace).scalar_subquery())
_PUBLIC = sa.select(users, _WORKSPACES.label("workspaces"))
_BY_NAME = Prepared(_PUBLIC.where(users.c.name == sa.bindparam("name")))


def principal_of(user: User) -> Principal:
    return Principal.of(user.name, user.kind, user.role, frozenset(user.workspaces))


class Users:
    """The built-in administrator has no row, and so can be neither demoted nor locked out."""

    def __init__(self, settings: Settings) -> None:
        self.built_in = User(
            name=settings.environ.get("SKYBUS_ADMIN_USER") or _login_name(),
            kind="built-in",
            role="admin",
            workspaces=[],
            created_at=None,
            removed_at=None,
        )

    async def refuse_namesake(self, service: Service) -> None:
        """As the gateway starts. That user's tokens would be the administrator's."""
        name = self.built_in.name.lower()
        async with service.connection() as db:
            if await db.scalar(sa.select(users.c.name).filter_by(name=name)):
                raise SettingError(
                    f"The built-in administrator would be named {name}, which is a user's name. "
                    "Set SKYBUS_ADMIN_USER to another."
                )

    async def find(self, db: AsyncConnection, name: str) -> User | None:
        """Also one who has been removed."""
        if self._is_built_in(name):
            return self.built_in
        row = await _BY_NAME.first(db, {"name": name})
        return User.model_validate(row._asdict()) if row else None

    async def get(self, db: AsyncConnection, name: str, *, removed: bool = False) -> User:
        user = await self.find(db, name)
        if user is None:
            raise Refusal("not-found", f"There is no user {name}.", "See `skybus users list`.")
        if user.removed_at and not removed:
            hint = f"`skybus users add {name}` brings the user back."
            raise Refusal("not-found", f"{name} was removed on {user.removed_at:%F}.", hint)
        return user

    async def page(
        self, db: AsyncConnection, *, removed: bool, after: str | None, limit: int
    ) -> Page[User]:
        name = users.c.name.collate("C")  # As Python sorts.
        listing = _PUBLIC.where(name > (after or ""), name != self.built_in.name.lower())
        if not removed:
            listing = listing.where(users.c.removed_at.is_(None))
        rows = await db.execute(listing.order_by(name).limit(limit + 1))
        found = [User.model_validate(row._mapping) for row in rows]
        found += [self.built_in] * (self.built_in.name > (after or ""))
        return Page[User].cut(sorted(found, key=lambda u: u.name), limit, lambda last: last.name)

    async def add(
        self,
        db: AsyncConnection,
        name: str,
        *,
        kind: UserKind,
        role: Role,
        workspaces: Iterable[str],
        bring_back: bool = False,
    ) -> User:
        """Needs a transaction. Only an admin may bring back a user who was removed."""
        if self._is_built_in(name) or name == SERVER["owner"]:
            raise Refusal("conflict", f"The name {name} is the server's own.", "Choose another.")
        terms = {"kind": kind, "role": role, "removed_at": None}
        may_replace = users.c.removed_at.is_not(None) if bring_back else sa.false()
        adding = insert(users).values(name=name, **terms)
        adding = adding.on_conflict_do_update(
            index_elements=["name"], set_=terms, where=may_replace
        )
        if not await db.scalar(adding.returning(users.c.name)):
            raise Refusal(
                "conflict", f"There is already a user {name}.", "See `skybus users list`."
            )
        await tokens.revoke_all_of(db, name)  # The built-in administrator may have had this name.
        for workspace in set(workspaces):
            await db.execute(sa.insert(members).values(user=name, workspace=workspace))
        return await self.get(db, name)

    async def set_role(self, db: AsyncConnection, name: str, role: Role) -> User:
        await self.lock(db, name)
        await db.execute(sa.update(users).filter_by(name=name).values(role=role))
        return await self.get(db, name)

    async def remove(self, db: AsyncConnection, name: str) -> User:
        if not (await self.get(db, name, removed=True)).removed_at:
            await self.lock(db, name)
            await db.execute(sa.update(users).filter_by(name=name).values(removed_at=now()))
            await db.execute(sa.delete(members).filter_by(user=name))
            await tokens.revoke_all_of(db, name)
            await stored.remove_all(db, "personal", name)
        return await self.get(db, name, removed=True)

    async def lock(self, db: AsyncConnection, name: str) -> User:
        """A user who can be changed, and who is not removed before the transaction ends."""
        if self._is_built_in(name):
            detail = f"{name} is the built-in administrator, who is always an admin everywhere."
            raise Refusal("conflict", detail, "To shut it out, change its token.")
        await db.execute(sa.select(users.c.name).filter_by(name=name).with_for_update())
        return await self.get(db, name)

    def _is_built_in(self, name: str) -> bool:
        return name.lower() == self.built_in.name.lower()


def _login_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # In a container, a user id may have no name.
        return "admin"
    return "admin" if name == SERVER["owner"] else name
