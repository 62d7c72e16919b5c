"""Serves SSH connections. Their WebSockets are authenticated, so no user key is asked for."""

import asyncio
import ipaddress
import logging
from contextlib import suppress
from typing import Any

import asyncssh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fastapi import WebSocket, WebSocketDisconnect
from starlette.websockets import WebSocketState

from skybus_gateway.racing import until_one_ends
from skybus_gateway.reaching import ReachedNode
from skybus_gateway.ssh.channels import Channel, Forward
from skybus_gateway.ssh.sessions import Session
from skybus_gateway.ssh.wire import Wire
from skybus_shared.runtime.pipe import Pipe, PipeClosed

logging.getLogger("asyncssh").setLevel(logging.WARNING)  # Below that, it logs users' commands.

# OpenSSH tells only a server whose name starts like its own that output is no longer read.
_VERSION = "OpenSSH_compatible Skybus"
# The client picks, and would prefer ciphers that cost the gateway far more.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
_FAREWELL_SECONDS = 5


class Server:
    def __init__(self, host_key: Ed25519PrivateKey) -> None:
        pem = host_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        self._settings: dict[str, Any] = {
            "server_host_keys": [asyncssh.import_private_key(pem)],
            "server_version": _VERSION,
            "encryption_algs": _CIPHERS,
            "compression_algs": None,
            "gss_host": None,
            "agent_forwarding": False,
            "line_editor": False,
            "encoding": None,
        }

    async def serve(self, socket: WebSocket, node: ReachedNode, hold: Pipe) -> None:
        """Returns when the client has left, or `hold` has closed."""
        wire = Wire(socket)
        channels = _Channels(node, wire)
        options = await asyncssh.SSHServerConnectionOptions.construct(
            server_factory=lambda: channels, **self._settings
        )
        connection = asyncssh.SSHServerConnection(asyncio.get_running_loop(), options)
        connection.connection_made(wire)
        try:
            await until_one_ends(
                wire.pass_in(connection),
                wire.pass_out(),
                channels.serve(),
                _end_with(hold, connection, node),
            )
        finally:
            connection.abort()
        if socket.client_state is socket.application_state is WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await socket.close()


async def _end_with(
    hold: Pipe, connection: asyncssh.SSHServerConnection, node: ReachedNode
) -> None:
    with suppress(PipeClosed):
        await hold.receive()
    reason = f"Cluster {node.cluster_name} was shut down, or the link to its node was lost."
    connection.disconnect(asyncssh.DISC_BY_APPLICATION, reason)
    await asyncio.sleep(_FAREWELL_SECONDS)  # Cut short once that has been sent.


class _Channels(asyncssh.SSHServer):
    """What one connection may open. Whatever is not here, such as `ssh -R`, is refused."""

    def __init__(self, node: ReachedNode, wire: Wire) -> None:
        self._node, self._wire = node, wire
        self._opened: asyncio.Queue[Channel] = asyncio.Queue()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._opened.get()).serve())

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> Session:
        session = Session(self._node, self._wire)
        self._opened.put_nowait(session)
        return session

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> "asyncio.Future[Any]":
        if not _is_localhost(dest_host):
            reason = "Skybus forwards only to the node's own localhost"
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
        forward = Forward(self._node, self._wire, dest_port)
        self._opened.put_nowait(forward)
        return forward.connected


def _is_localhost(host: str) -> bool:
    """Not all of 127.0.0.0/8: the agent connects to these addresses alone."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host)) in ("127.0.0.1", "::1", "0.0.0.0", "::")
    return host.lower() == "localhost"
