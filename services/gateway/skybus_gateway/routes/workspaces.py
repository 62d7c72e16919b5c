"""Routes for workspaces and their members."""

from typing import Any

from fastapi import APIRouter

from skybus_gateway import store
from skybus_gateway.api.context import Limit, Managing, Session, SignedIn
from skybus_gateway.identity import rights
from skybus_gateway.identity.records import UserName, Workspace
from skybus_shared.contracts.base import Owned, Page, Refusal
from skybus_shared.contracts.clusters import ListClusters
from skybus_shared.contracts.managed import ListManagedJobs
from skybus_shared.contracts.pools import ListPools
from skybus_shared.contracts.serving import ListServices
from skybus_shared.runtime.config import WorkspaceName

router = APIRouter(prefix="/v1/workspaces", tags=["workspaces"])


@router.get("")
async def list_workspaces(
    call: SignedIn, after: WorkspaceName | None = None, limit: Limit = 200
) -> Page[Workspace]:
    """Those that the caller may use."""
    names = [name for name in await call.workspaces() if name > (after or "")]
    async with call.gateway.service.connection() as db:
        found = await call.gateway.identity.workspaces.describe(db, names[: limit + 1])
    return Page[Workspace].cut(found, limit, lambda last: last.name)


@router.get("/{name}")
async def get_workspace(call: SignedIn, name: WorkspaceName) -> Workspace:
    """With its members."""
    rights.authorise(call.principal, "read", name)
    async with call.gateway.service.connection() as db:
        return await call.gateway.identity.workspaces.get(db, name)


@router.put("/{name}")
async def create_workspace(call: Managing, name: WorkspaceName) -> Workspace:
    """It does nothing to one that exists."""
    workspaces = call.gateway.identity.workspaces
    async with call.gateway.service.transaction() as tx:
        await workspaces.create(tx.db, name)
        return await workspaces.get(tx.db, name)


@router.delete("/{name}")
async def delete_workspace(call: Managing, name: WorkspaceName) -> Workspace:
    """Only one with no work. Its history stays, for a workspace that takes the name again."""
    workspaces, service = call.gateway.identity.workspaces, call.gateway.service
    workspaces.require_deletable(name)
    async with service.connection() as db:
        found = await workspaces.get(db, name)
    if held := await _work_in(call, Owned(owner=call.principal.name, workspace=name)):
        hint = f"`skybus status -u -w {name}` shows them. End them first."
        raise Refusal("conflict", f"Workspace {name} still has {' and '.join(held)}.", hint)
    async with service.transaction() as tx:
        await workspaces.delete(tx.db, name)
    return found


async def _work_in(call: Session, place: Owned) -> list[str]:
    """Requests come first: what one makes is listed by the time that it ends."""
    service, asker, first = call.gateway.service, place.ownership(), {"after": None, "limit": 1}
    async with service.connection() as db:
        requests = await store.page(db, place, unfinished=True, all_users=True, after=None, limit=1)
    jobs = {"all_users": True, "skip_finished": True}
    pages: dict[str, Page[Any]] = {
        "unfinished requests": requests,
        "managed jobs": await call.ask(ListManagedJobs.model_validate(asker | jobs | first)),
        "pools": await call.ask(ListPools(**asker, after=None, limit=1)),
        "services": await call.ask(ListServices(**asker, after=None, limit=1)),
        "clusters": await call.ask(ListClusters(**asker, all_users=True, after=None, limit=1)),
    }
    return [kind for kind, page in pages.items() if page.items]


@router.put("/{name}/members/{user}")
async def add_member(call: Managing, name: WorkspaceName, user: UserName) -> Workspace:
    """It holds at once, for all of the user's tokens."""
    identity = call.gateway.identity
    async with call.gateway.service.transaction() as tx:
        await identity.workspaces.require(tx.db, name)
        await identity.users.lock(tx.db, user)
        await identity.workspaces.add_member(tx.db, name, user)
        return await identity.workspaces.get(tx.db, name)


@router.delete("/{name}/members/{user}")
async def remove_member(call: Managing, name: WorkspaceName, user: UserName) -> Workspace:
    """Their work there runs on, for an admin to end."""
    identity = call.gateway.identity
    async with call.gateway.service.transaction() as tx:
        await identity.users.lock(tx.db, user)
        await identity.workspaces.remove_member(tx.db, name, user)
        return await identity.workspaces.get(tx.db, name)
