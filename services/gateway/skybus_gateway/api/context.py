"""What a route is given: the gateway's parts, the authorised caller, and common parameters."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Security
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from skybus_gateway.api import options
from skybus_gateway.api.visits import Visit
from skybus_gateway.identity import rights
from skybus_gateway.identity.gate import Identity
from skybus_gateway.identity.rights import DEFAULT_WORKSPACE, Action, Principal
from skybus_gateway.identity.verdicts import Verdicts
from skybus_gateway.limits.admission import caller_of
from skybus_gateway.policy.reviewer import Reviewer
from skybus_gateway.reaching import ReachedNode
from skybus_gateway.uploads import Uploads
from skybus_gateway.vault import Vault
from skybus_shared.contracts.base import Owned, Reply
from skybus_shared.contracts.base import Query as BusQuery
from skybus_shared.contracts.clusters import GetCluster
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.service import Service


@dataclass(frozen=True)
class Gateway:
    service: Service
    identity: Identity
    vault: Vault
    uploads: Uploads
    config: LiveFile[Config]
    reviewer: Reviewer


def gateway_of(connection: HTTPConnection) -> Gateway:
    """For the routes that have no caller yet."""
    gateway: Gateway = connection.app.state.gateway
    return gateway


@dataclass(frozen=True)
class Session:
    """A route can reach the gateway's parts only through this, so only once it is authorised."""

    gateway: Gateway
    principal: Principal
    visit: Visit

    def require(self, action: Action, *, owner: str | None = None) -> None:
        """For an option that needs more rights than its route does, or a thing with an owner."""
        rights.authorise(self.principal, action, self.visit.workspace, owner=owner)
        self.visit.further_needs.append((action, owner))

    def note(self, **details: str | int | float | bool | list[str] | None) -> None:
        """For the call's entry in the audit log."""
        self.visit.details |= details

    async def workspaces(self) -> list[str]:
        async with self.gateway.service.connection() as db:
            names = await self.gateway.identity.workspaces.names(db)
        return [name for name in names if self.principal.sees(name)]

    async def ask(self, query: BusQuery[Reply]) -> Reply:
        return await self.gateway.service.bus.ask(query)


@dataclass(frozen=True)
class Call(Session):
    """In one workspace."""

    caller: Owned

    async def reach(self, cluster: str, node: int) -> ReachedNode:
        found = await self.ask(GetCluster(**self.caller.ownership(), name=cluster))
        self.require("write", owner=found.owner)
        return ReachedNode.of(self.gateway.service.bus, self.caller, found, node)


class _Bearer(HTTPBearer):
    """Describes the scheme in OpenAPI. Unlike its parent, it also serves WebSockets."""

    async def __call__(self, connection: HTTPConnection) -> str:  # type: ignore[override]
        return connection.headers.get("authorization", "")


_Credentials = Annotated[str, Security(_Bearer(scheme_name="token"))]


async def _admit(connection: HTTPConnection, action: Action, workspace: str | None) -> Session:
    gateway, visit = gateway_of(connection), Visit.of(connection)

    async def recheck(verdicts: Verdicts) -> Principal:
        admitted = await verdicts.admitted(gateway.identity, connection, action, workspace)
        visit.principal = admitted
        for needed, owner in visit.further_needs:
            rights.authorise(admitted, needed, workspace, owner=owner)
        return admitted

    visit.workspace = workspace
    visit.principal = principal = await caller_of(connection)
    await gateway.identity.admit(principal, action, workspace)
    visit.recheck = recheck
    options.refuse_unknown(connection)
    return Session(gateway, principal, visit)


class _InWorkspace:
    def __init__(self, action: Action) -> None:
        self.action = action

    async def __call__(
        self, connection: HTTPConnection, _: _Credentials, workspace: str = DEFAULT_WORKSPACE
    ) -> Call:
        session = await _admit(connection, self.action, workspace)
        if self.action != "read" and connection.scope.get("method") != "GET":
            await session.visit.audit(session.gateway.service)
        return Call(
            **vars(session), caller=Owned(owner=session.principal.name, workspace=workspace)
        )


class _Anywhere:
    """Clients name their workspace in every call, so these routes take one too, and ignore it."""

    def __init__(self, action: Action) -> None:
        self.action = action

    async def __call__(
        self,
        connection: HTTPConnection,
        _: _Credentials,
        workspace: Annotated[str, Query(include_in_schema=False)] = "",
    ) -> Session:
        session = await _admit(connection, self.action, None)
        if connection.scope["method"] != "GET":
            await session.visit.audit(session.gateway.service)
        return session


def _name_of(kind: str, name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?", name):
        raise ValueError(
            f"a {kind}'s name has up to 63 letters, digits, '-', '_' and '.', "
            "starts with a letter and ends with a letter or digit"
        )
    return name


Reading = Annotated[Call, Depends(_InWorkspace("read"))]
Writing = Annotated[Call, Depends(_InWorkspace("write"))]
Administering = Annotated[Call, Depends(_InWorkspace("administer"))]
SignedIn = Annotated[Session, Depends(_Anywhere("read"))]
Managing = Annotated[Session, Depends(_Anywhere("administer"))]
ClusterName = Annotated[str, AfterValidator(lambda name: _name_of("cluster", name))]
BudgetName = Annotated[str, AfterValidator(lambda name: _name_of("budget", name))]
PoolName = Annotated[str, AfterValidator(lambda name: _name_of("pool", name))]
ServiceName = Annotated[str, AfterValidator(lambda name: _name_of("service", name))]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in a page.")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the request to end.")]
