"""Carries the workers' connections to replicas that only their nodes' links lead to."""

import asyncio
import hmac
import secrets
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, suppress
from typing import cast

from skybus_serve.proxy import sockets
from skybus_serve.proxy.door import BACKLOG
from skybus_serve.proxy.orders import TUNNEL_IS_OPEN, TunnelsOrder
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.bus import BUS_ERRORS
from skybus_shared.runtime.pipe import Pipe, PipeClosed

Opener = Callable[[str, int], AbstractAsyncContextManager[Pipe]]  # Takes a service and a replica.
_ASK_SECONDS = 5


class Tunnels:
    """Over TCP, since only its reset can tell a worker that a tunnel broke, and did not end."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        # The password keeps this host's other users from going round a service's token.
        self.order = TunnelsOrder(
            port=self._listener.getsockname()[1], password=secrets.token_hex(16)
        )

    async def serve(self) -> asyncio.Server:
        return await asyncio.start_server(self._carry, sock=self._listener, backlog=BACKLOG)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, *BUS_ERRORS):
            async with asyncio.timeout(_ASK_SECONDS):
                password, uid, replica = (await reader.readline()).split()
            if not hmac.compare_digest(password, self.order["password"].encode()):
                return
            try:
                async with self._opener(uid.decode(), int(replica)) as pipe:
                    writer.write(TUNNEL_IS_OPEN)
                    pumps = map(asyncio.create_task, (_up(reader, pipe), _down(pipe, writer)))
                    _, left = await asyncio.wait(list(pumps), return_when=asyncio.FIRST_COMPLETED)
                    for pump in left:
                        pump.cancel()
            except Refusal as refusal:
                writer.write(f"through its link: {refusal}".encode())


async def _up(reader: asyncio.StreamReader, pipe: Pipe) -> None:
    """Returns when the worker has left."""
    with suppress(OSError):
        while data := await reader.read(2**17):
            with suppress(PipeClosed):  # The replica's last bytes may still be on their way.
                await pipe.send(data)


async def _down(pipe: Pipe, writer: asyncio.StreamWriter) -> None:
    try:
        while (data := await pipe.receive()) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    except (OSError, PipeClosed):
        sockets.reset(cast(asyncio.Transport, writer.transport))
