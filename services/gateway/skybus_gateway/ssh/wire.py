"""A WebSocket as the transport of an SSH connection."""

import asyncio
from contextlib import suppress
from typing import Any

from asyncssh import SSHServerConnection
from fastapi import WebSocket, WebSocketDisconnect

from skybus_shared.runtime.waiting import woken

_MESSAGE_BYTES = 256 * 1024


class Wire(asyncio.Transport):
    """AsyncSSH writes as much as the client's window allows, so writers first await `room`."""

    def __init__(self, socket: WebSocket) -> None:
        super().__init__()
        self._socket = socket
        self._unsent = bytearray()
        self._closing = False
        self._news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_room.set()

    def write(self, data: Any) -> None:
        self._unsent += data
        self._news.set()
        if len(self._unsent) >= _MESSAGE_BYTES:
            self._has_room.clear()

    def abort(self) -> None:
        """How AsyncSSH ends any connection, so what it wrote last is still sent."""
        self._closing = True
        self._news.set()

    async def room(self) -> None:
        await self._has_room.wait()

    async def pass_in(self, connection: SSHServerConnection) -> None:
        """Returns when the client has left, or has said that it will send no more."""
        while (data := (await self._socket.receive()).get("bytes")) is not None:
            if not self._closing:
                connection.data_received(data)
            await self.room()

    async def pass_out(self) -> None:
        """Returns when the connection has ended and all is sent, or the client has left."""
        with suppress(WebSocketDisconnect):
            while self._unsent or not self._closing:
                if not self._unsent:
                    await woken(self._news, None)
                    continue
                data = bytes(self._unsent[:_MESSAGE_BYTES])
                del self._unsent[:_MESSAGE_BYTES]
                if len(self._unsent) < _MESSAGE_BYTES:
                    self._has_room.set()
                await self._socket.send_bytes(data)
