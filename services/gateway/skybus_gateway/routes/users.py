"""Routes for users and service accounts."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from skybus_gateway.api.context import Limit, Managing, SignedIn
from skybus_gateway.api.tasks import Body
from skybus_gateway.identity import people
from skybus_gateway.identity.records import User, UserName
from skybus_gateway.identity.rights import DEFAULT_WORKSPACE, Role
from skybus_shared.contracts.base import Page, Refusal
from skybus_shared.runtime.config import WorkspaceName

router = APIRouter(prefix="/v1/users", tags=["users"])


class NewUser(Body):
    name: UserName
    kind: Literal["person", "service"] = "person"
    role: Role = "viewer"
    workspaces: list[WorkspaceName] = Field(default=[DEFAULT_WORKSPACE], max_length=100)


class UserChange(Body):
    role: Role


@router.get("")
async def list_users(
    call: Managing,
    removed: Annotated[bool, Query(description="Also those who were removed.")] = False,
    after: Annotated[str | None, Query(pattern=r"^[^\x00]{1,200}$")] = None,
    limit: Limit = 200,
) -> Page[User]:
    """People and service accounts."""
    async with call.gateway.service.connection() as db:
        return await call.gateway.identity.users.page(db, removed=removed, after=after, limit=limit)


@router.post("")
async def add_user(call: Managing, body: NewUser) -> User:
    """Or bring back one who was removed. What they had left running is theirs again."""
    identity = call.gateway.identity
    call.note(**dict(body))
    if not call.gateway.service.settings.is_shared:
        detail = "This server is personal: whoever sends it work can run code on its host."
        hint = "Run `skybus api stop`, and then `skybus api start --shared`."
        raise Refusal("conflict", detail, hint)
    async with call.gateway.service.transaction() as tx:
        for workspace in body.workspaces:
            await identity.workspaces.require(tx.db, workspace)
        user = await identity.users.add(tx.db, **dict(body), bring_back=True)
        await people.invite(tx.db, user)
        return user


@router.get("/{name}")
async def get_user(call: SignedIn, name: UserName) -> User:
    """An admin may ask about anyone, and others about themselves."""
    if name != call.principal.name:
        call.require("administer")
    async with call.gateway.service.connection() as db:
        return await call.gateway.identity.users.get(db, name, removed=True)


@router.patch("/{name}")
async def change_user(call: Managing, name: UserName, body: UserChange) -> User:
    """It holds at once, for all of the user's tokens."""
    call.note(**dict(body))
    async with call.gateway.service.transaction() as tx:
        return await call.gateway.identity.users.set_role(tx.db, name, body.role)


@router.delete("/{name}")
async def remove_user(call: Managing, name: UserName) -> User:
    """Revoke their tokens, and keep them from signing in. Their work runs on."""
    async with call.gateway.service.transaction() as tx:
        return await call.gateway.identity.users.remove(tx.db, name)


@router.post("/{name}/link")
async def link_user(call: Managing, name: UserName) -> User:
    """Whoever next signs in under this name is this user. Their earlier sign-ins end."""
    async with call.gateway.service.transaction() as tx:
        return await call.gateway.identity.people.link(tx.db, name)
