"""What a route is given: the gateway's parts, the authorised caller, and common parameters."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Query, Security
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from skybus_gateway.api import options
from skybus_gateway.identity import DEFAULT_WORKSPACE, Action, Identity
from skybus_gateway.reaching import ReachedNode
from skybus_gateway.uploads import Uploads
from skybus_gateway.vault import Vault
from skybus_shared.contracts.base import Owned, Reply
from skybus_shared.contracts.base import Query as BusQuery
from skybus_shared.runtime.config import Config, LiveFile
from skybus_shared.runtime.service import Service


@dataclass(frozen=True)
class Gateway:
    service: Service
    identity: Identity
    vault: Vault
    uploads: Uploads
    config: LiveFile[Config]


@dataclass(frozen=True)
class Call:
    """A route can reach the gateway's parts only through this, so only once it is authorised."""

    gateway: Gateway
    caller: Owned
    authorization: str = field(repr=False)

    def require(self, action: Action) -> None:
        """For an option that needs more rights than its route does."""
        self.gateway.identity.authorise(self.authorization, action, self.caller.workspace)

    async def ask(self, query: BusQuery[Reply]) -> Reply:
        return await self.gateway.service.bus.ask(query)

    async def reach(self, cluster: str, node: int) -> ReachedNode:
        return await ReachedNode.find(self.gateway.service.bus, self.caller, cluster, node)


class _Bearer(HTTPBearer):
    """Describes the scheme in OpenAPI. Unlike its parent, it also serves WebSockets."""

    async def __call__(self, connection: HTTPConnection) -> str:  # type: ignore[override]
        return connection.headers.get("authorization", "")


class _Authorised:
    def __init__(self, action: Action) -> None:
        self._action = action

    async def __call__(
        self,
        connection: HTTPConnection,
        authorization: Annotated[str, Security(_Bearer(scheme_name="token"))],
        workspace: str = DEFAULT_WORKSPACE,
    ) -> Call:
        gateway: Gateway = connection.app.state.gateway
        caller = gateway.identity.authorise(authorization, self._action, workspace)
        options.refuse_unknown(connection)
        return Call(gateway, caller, authorization)


def _name_of(kind: str, name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?", name):
        raise ValueError(
            f"a {kind}'s name has up to 63 letters, digits, '-', '_' and '.', "
            "starts with a letter and ends with a letter or digit"
        )
    return name


Reading = Annotated[Call, Depends(_Authorised("read"))]
Writing = Annotated[Call, Depends(_Authorised("write"))]
Administering = Annotated[Call, Depends(_Authorised("administer"))]
ClusterName = Annotated[str, AfterValidator(lambda name: _name_of("cluster", name))]
BudgetName = Annotated[str, AfterValidator(lambda name: _name_of("budget", name))]
PoolName = Annotated[str, AfterValidator(lambda name: _name_of("pool", name))]
ServiceName = Annotated[str, AfterValidator(lambda name: _name_of("service", name))]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in a page.")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the request to end.")]
