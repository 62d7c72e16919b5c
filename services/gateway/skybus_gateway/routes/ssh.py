"""The routes for SSH clients. The SSH server is the gateway's own; nodes need none."""

import asyncio
import warnings
from functools import cache
from typing import TYPE_CHECKING, Annotated

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fastapi import APIRouter, Query, WebSocket
from pydantic import BaseModel, Field

from skybus_gateway.api.admitting import NoOptions, admit
from skybus_gateway.api.context import ClusterName, Reading, Writing
from skybus_shared.contracts.tunnels import Hold

if TYPE_CHECKING:
    from skybus_gateway.ssh.server import Server
    from skybus_gateway.vault import Vault

router = APIRouter(prefix="/v1", tags=["ssh"])


class HostKey(BaseModel):
    public_key: str = Field(description="As in a known_hosts file: its type, then base64.")


@router.get("/ssh/host-key")
async def get_ssh_host_key(call: Reading) -> HostKey:
    """What the gateway proves itself with in SSH connections to any of its clusters."""
    key = call.gateway.vault.ssh_host_key().public_key()
    return HostKey(public_key=key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode())


@router.websocket("/clusters/{name}/ssh")
async def ssh(
    call: Writing, socket: WebSocket, name: ClusterName, node: Annotated[int, Query(ge=0)] = 0
) -> None:
    """An SSH connection to one of its nodes, for which the bearer token is the only sign-in."""
    await admit(call, "ssh", name, NoOptions())
    reached = await call.reach(name, node)
    async with reached.tunnel(Hold()) as hold:
        server = await asyncio.to_thread(_server, call.gateway.vault)
        await socket.accept()
        await server.serve(socket, reached, hold)


@cache
def _server(vault: "Vault") -> "Server":
    """AsyncSSH is slow to load and large, and many servers never need it."""
    warnings.filterwarnings("ignore", module="asyncssh")  # Of old ciphers, which we do not offer.
    from skybus_gateway.ssh.server import Server

    return Server(vault.ssh_host_key())
