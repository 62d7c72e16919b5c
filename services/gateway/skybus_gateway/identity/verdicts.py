"""Lets the calls that are checked together share their answers."""

from collections.abc import Awaitable, Callable, Hashable

from starlette.requests import HTTPConnection

from skybus_gateway.identity.gate import Identity, credentials_of
from skybus_gateway.identity.rights import Action, Principal
from skybus_shared.contracts.base import Refusal


class Verdicts:
    """It forgets nothing, so each round of checks needs a new one."""

    def __init__(self) -> None:
        self._given: dict[Hashable, Principal | Refusal] = {}

    async def admitted(
        self, identity: Identity, connection: HTTPConnection, action: Action, workspace: str | None
    ) -> Principal:
        credentials = credentials_of(connection)
        principal = await self._once(credentials, lambda: identity.authenticate(connection))

        async def admit() -> Principal:
            await identity.admit(principal, action, workspace)
            return principal

        return await self._once((credentials, action, workspace), admit)

    async def _once(self, key: Hashable, ask: Callable[[], Awaitable[Principal]]) -> Principal:
        if key not in self._given:
            try:
                self._given[key] = await ask()
            except Refusal as refusal:
                self._given[key] = refusal
        if isinstance(verdict := self._given[key], Refusal):
            raise verdict.with_traceback(None)
        return verdict
