"""Carries the workers' connections to replicas that only their nodes' links lead to."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, suppress

from skybus_serve.proxy.door import BACKLOG
from skybus_serve.proxy.orders import TUNNEL_IS_OPEN
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.bus import BUS_ERRORS
from skybus_shared.runtime.pipe import Pipe, PipeClosed

Opener = Callable[[str, int], AbstractAsyncContextManager[Pipe]]  # Takes a service and a replica.


class Tunnels:
    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._server: asyncio.Server | None = None
        self._folder: str | None = None

    async def path(self) -> str:
        """Of a socket that only this user can reach. It is made when first needed."""
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="skybus-")
            path = f"{self._folder}/tunnels"
            self._server = await asyncio.start_unix_server(self._carry, path, backlog=BACKLOG)
        return f"{self._folder}/tunnels"

    def close(self) -> None:
        if self._server:
            self._server.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, *BUS_ERRORS):
            uid, _, replica = (await reader.readuntil()).decode().partition("/")
            try:
                async with self._opener(uid, int(replica)) as pipe:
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
    with suppress(OSError, PipeClosed):
        while (data := await pipe.receive()) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
