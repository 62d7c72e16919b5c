"""Reads and writes workspaces and their members."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from skybus_gateway.identity import tokens
from skybus_gateway.identity.records import Workspace
from skybus_gateway.identity.rights import DEFAULT_WORKSPACE
from skybus_gateway.tables import members, workspaces
from skybus_gateway.vault import stored
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile

MAX_WORKSPACES = 1000


class Workspaces:
    """One exists if config.yaml names it, or if it was made through the API."""

    def __init__(self, config: LiveFile[Config]) -> None:
        self._config = config

    def is_in_config(self, name: str) -> bool:
        return name == DEFAULT_WORKSPACE or name in self._config.last_good().workspaces

    async def names(self, db: AsyncConnection) -> list[str]:
        made = await db.scalars(sa.select(workspaces.c.name))
        return sorted({DEFAULT_WORKSPACE, *self._config.last_good().workspaces, *made})

    async def exists(self, db: AsyncConnection, name: str) -> bool:
        if self.is_in_config(name):
            return True
        made = sa.select(workspaces.c.name).filter_by(name=name)
        return name.isascii() and name.isprintable() and bool(await db.scalar(made))

    async def require(self, db: AsyncConnection, name: str) -> None:
        if not await self.exists(db, name):
            hint = "`skybus workspace list` has them, and `skybus workspace create` makes one."
            raise Refusal("not-found", f"There is no workspace {name[:64]!r}.", hint)

    async def describe(self, db: AsyncConnection, names: list[str]) -> list[Workspace]:
        found: dict[str, list[str]] = {name: [] for name in names}
        listing = sa.select(members).where(members.c.workspace.in_(names)).order_by(members.c.user)
        for row in await db.execute(listing):
            found[row.workspace].append(row.user)
        return [
            Workspace(name=name, members=users, in_config=self.is_in_config(name))
            for name, users in found.items()
        ]

    async def get(self, db: AsyncConnection, name: str) -> Workspace:
        await self.require(db, name)
        return (await self.describe(db, [name]))[0]

    async def create(self, db: AsyncConnection, name: str) -> None:
        """One that config.yaml names, or once named, keeps its members and its secrets."""
        names = await self.names(db)
        if name not in names and len(names) >= MAX_WORKSPACES:
            raise Refusal("conflict", f"There are {MAX_WORKSPACES} workspaces, which is the limit.")
        await db.execute(insert(workspaces).values(name=name).on_conflict_do_nothing())

    def require_deletable(self, name: str) -> None:
        if name == DEFAULT_WORKSPACE:
            raise Refusal("conflict", "The default workspace cannot be deleted.")
        if self.is_in_config(name):
            detail = f"Workspace {name} exists for as long as config.yaml names it."
            raise Refusal("conflict", detail, "Take it out of `workspaces` there.")

    async def delete(self, db: AsyncConnection, name: str) -> None:
        await db.execute(sa.delete(workspaces).filter_by(name=name))
        await db.execute(sa.delete(members).filter_by(workspace=name))
        await tokens.revoke_all_in(db, name)
        await stored.remove_all(db, "workspace", name)

    async def add_member(self, db: AsyncConnection, name: str, user: str) -> None:
        await db.execute(insert(members).values(workspace=name, user=user).on_conflict_do_nothing())

    async def remove_member(self, db: AsyncConnection, name: str, user: str) -> None:
        await db.execute(sa.delete(members).filter_by(workspace=name, user=user))
