"""The route that opens a tunnel to a node: a WebSocket, as OpenAPI cannot describe."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect

from skybus_gateway.api.context import ClusterName, Writing
from skybus_shared.contracts.base import Refusal, new_id
from skybus_shared.contracts.clusters import ClusterStatus, GetCluster
from skybus_shared.contracts.tunnels import OpenTunnel
from skybus_shared.runtime.pipe import Pipe, PipeClosed

router = APIRouter(prefix="/v1/clusters/{name}")

END_OF_BYTES = "eof"
_LONGEST_REASON = 123  # What a close frame holds.


@router.websocket("/tunnel")
async def tunnel(
    call: Writing,
    socket: WebSocket,
    name: ClusterName,
    node: Annotated[int, Query(ge=0)] = 0,
    port: Annotated[int | None, Query(ge=1, le=65535)] = None,
    command: Annotated[str | None, Query(min_length=1)] = None,
) -> None:
    if (port is None) == (command is None):
        raise Refusal("invalid", "Give either a port or a command.")
    cluster = await call.ask(GetCluster(**call.caller.ownership(), name=name))
    cluster.require_node(node)
    if cluster.status not in (ClusterStatus.UP, ClusterStatus.UNREACHABLE):
        raise Refusal("conflict", f"Cluster {name} is {cluster.status}, not UP.")
    node_id = cluster.nodes[node].id
    query = OpenTunnel(
        **call.caller.ownership(), id=new_id(), node_id=node_id, port=port, command=command
    )
    async with Pipe.open(call.gateway.service.bus, query.id, "gateway") as pipe:
        await call.ask(query)
        await socket.accept()
        async with asyncio.TaskGroup() as group:
            pumps = [group.create_task(pump(socket, pipe)) for pump in (_to_node, _from_node)]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            for pump in pumps:
                pump.cancel()


async def _to_node(socket: WebSocket, pipe: Pipe) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        with suppress(PipeClosed):  # The node's last output may still be on its way.
            if data := message.get("bytes"):
                await pipe.send(data)
            elif message.get("text") == END_OF_BYTES:
                await pipe.send(b"")


async def _from_node(socket: WebSocket, pipe: Pipe) -> None:
    with suppress(WebSocketDisconnect):
        try:
            while True:
                data = await pipe.receive()
                await (socket.send_bytes(data) if data else socket.send_text(END_OF_BYTES))
        except PipeClosed as closed:
            reason = closed.error.encode()[:_LONGEST_REASON].decode(errors="ignore")
            await socket.close(1011 if reason else 1000, reason)
