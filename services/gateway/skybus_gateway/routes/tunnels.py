"""The route that opens a tunnel to a node: a WebSocket, as OpenAPI cannot describe."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from pydantic import Field

from skybus_gateway.api.admitting import admit
from skybus_gateway.api.context import ClusterName, Writing
from skybus_gateway.api.problems import close_reason
from skybus_gateway.api.tasks import Body
from skybus_gateway.racing import until_one_ends
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.tunnels import Exec, Port
from skybus_shared.runtime.pipe import Pipe, PipeClosed

router = APIRouter(prefix="/v1/clusters/{name}")

END_OF_BYTES = "eof"


class TunnelOptions(Body):
    port: int | None = Field(ge=1, le=65535)
    command: str | None


@router.websocket("/tunnel")
async def tunnel(
    call: Writing,
    socket: WebSocket,
    name: ClusterName,
    node: Annotated[int, Query(ge=0)] = 0,
    port: Annotated[int | None, Query(ge=1, le=65535)] = None,
    command: Annotated[str | None, Query(min_length=1)] = None,
) -> None:
    """Bytes to and from a TCP port, or a shell command, on one of its nodes."""
    admitted = await admit(call, "tunnel", name, TunnelOptions(port=port, command=command))
    port, command = admitted.options.port, admitted.options.command
    target: Port | Exec
    if port and not command:
        target = Port(port=port)
    elif command and not port:
        target = Exec(command=command)
    else:
        raise Refusal("invalid", "Give either a port or a command.")
    call.note(node=node, port=port)  # A command may hold a secret.
    reached = await call.reach(name, node)
    async with reached.tunnel(target) as pipe:
        await socket.accept()
        await until_one_ends(_to_node(socket, pipe), _from_node(socket, pipe))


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
            reason = close_reason(closed.error)
            await socket.close(1011 if reason else 1000, reason)
