"""The provider for the cloud of stand-ins, written as a third party's would be."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from skybus_provisioner.providers.protocol import (
    INSTALLATION_TAG,
    ByteStream,
    Command,
    Instance,
    Listed,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
)
from skybus_shared.contracts.placement import Abilities, Offer, ProviderStatus

NAME = "standin"
_OFFERS = [
    Offer(
        instance_type=f"cpu-{cpus}",
        cpus=cpus,
        memory=4 * cpus,
        regions=["east", "west"],
        zones={"east": ["east-a", "east-b"], "west": ["west-a", "west-b"]},
        hourly_price=0.05 * cpus,
        spot_hourly_price=0.015 * cpus,
    )
    for cpus in (2, 8, 32)
]


class StandInSettings(BaseModel):
    socket: str = ""


class StandInProvider:
    settings_model = StandInSettings
    settle_seconds = 0.0
    call_seconds = 60.0
    boot_seconds = 600.0

    def __init__(self, context: ProviderContext) -> None:
        self._socket: str = context.settings.socket
        self._connecting: asyncio.Task[asyncio.StreamWriter] | None = None
        self._unanswered: deque[asyncio.Future[Any]] = deque()

    async def check(self) -> ProviderStatus:
        return ProviderStatus(
            name=NAME,
            enabled=bool(self._socket),
            detail="stand-in nodes",
            chosen="when_named",
            simulated=True,
            abilities=Abilities(spot=True),
            offers=_OFFERS,
        )

    async def launch(self, request: NodeRequest) -> Instance:
        return _instance(
            request.key, await self._call("launch", request.key, request.zone, request.tags)
        )

    async def find(self, node: NodeRef) -> Instance | None:
        since = await self._call("find", node.key)
        return _instance(node.key, since) if since else None

    async def terminate(self, node: NodeRef) -> None:
        await self._call("terminate", node.key)

    async def list_owned(self, installation: str) -> list[Listed]:
        return [
            Listed(
                node=NodeRef(key=key, region=zone.partition("-")[0], zone=zone),
                tags=tags,
                instance=_instance(key, since),
            )
            for key, zone, tags, since in await self._call("listing")
            if tags.get(INSTALLATION_TAG) == installation
        ]

    @asynccontextmanager
    async def open_stream(self, node: NodeRef, command: Command) -> AsyncIterator[ByteStream]:
        if await self.find(node) is None:
            raise ProviderError("the node is not running")
        reader, writer = await asyncio.open_unix_connection(self._socket)
        with closing(writer):
            writer.write(f"{node.key}\n".encode())
            yield reader, writer

    async def _call(self, *call: object) -> Any:
        self._connecting = self._connecting or asyncio.create_task(self._connect())
        writer = await asyncio.shield(self._connecting)
        self._unanswered.append(answer := asyncio.get_running_loop().create_future())
        writer.write(json.dumps(call).encode() + b"\n")
        return await answer

    async def _connect(self) -> asyncio.StreamWriter:
        reader, writer = await asyncio.open_unix_connection(self._socket, limit=2**28)
        writer.write(b"\n")
        self._reading = asyncio.create_task(self._read(reader))
        return writer

    async def _read(self, reader: asyncio.StreamReader) -> None:
        while line := await reader.readline():
            if not (answer := self._unanswered.popleft()).done():
                answer.set_result(json.loads(line))


def _instance(key: str, since: float) -> Instance:
    return Instance(
        id=key,
        running=True,
        since=datetime.fromtimestamp(since, UTC),
        address="127.0.0.1",
        shared_host=False,
        halt_command=["true"],
    )
