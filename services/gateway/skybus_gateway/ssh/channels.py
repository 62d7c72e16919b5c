"""An SSH channel as a stream with backpressure, and the channel that forwards a port."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import asyncssh
from asyncssh.channel import SSHChannel
from asyncssh.session import SSHSession

from skybus_gateway.racing import until_one_ends
from skybus_gateway.reaching import ReachedNode
from skybus_gateway.ssh.wire import Wire
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.tunnels import Port
from skybus_shared.runtime.pipe import Pipe, PipeClosed
from skybus_shared.runtime.waiting import woken


class Channel(SSHSession[bytes], ABC):
    _channel: SSHChannel[bytes]

    def __init__(self, node: ReachedNode, wire: Wire) -> None:
        self._node, self._wire = node, wire
        self._input = bytearray()
        self._input_ended = self._draining = False
        self._news = asyncio.Event()
        self._started = asyncio.Event()
        self._closed = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    @abstractmethod
    async def serve(self) -> None: ...

    def connection_made(self, chan: Any) -> None:
        self._channel = chan

    def session_started(self) -> None:
        self._started.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._input_ended = True
        for event in (self._closed, self._started, self._news, self._writable):
            event.set()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._input += data
        self._news.set()
        if not self._draining:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._input_ended = True
        self._news.set()
        return True  # Output goes on.

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def _read(self) -> bytes:
        """Empty at the end of the client's bytes."""
        while True:
            # AsyncSSH reopens the whole window on resuming, so all that it holds must be taken.
            self._draining = True
            self._channel.resume_reading()
            self._draining = False
            if self._input or self._input_ended:
                data, self._input = bytes(self._input), bytearray()
                return data
            await woken(self._news, None)

    async def _write(self, data: bytes, datatype: int | None = None) -> None:
        await self._writable.wait()
        await self._wire.room()
        with suppress(BrokenPipeError):  # The client has closed the channel.
            self._channel.write(data, datatype)


class Forward(Channel, asyncssh.SSHTCPSession[bytes]):
    def __init__(self, node: ReachedNode, wire: Wire, port: int) -> None:
        super().__init__(node, wire)
        self._port = port
        self.connected: asyncio.Future[Forward] = asyncio.Future()

    async def serve(self) -> None:
        try:
            async with self._node.tunnel(Port(port=self._port)) as pipe:
                self.connected.set_result(self)
                await self._started.wait()
                await until_one_ends(self._to_node(pipe), self._from_node(pipe))
                self._channel.close()
        except Refusal as refusal:
            error = asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(refusal))
            self.connected.set_exception(error)
        finally:
            self.connected.cancel()

    async def _to_node(self, pipe: Pipe) -> None:
        with suppress(PipeClosed):  # The node's last output may still be on its way.
            while data := await self._read():
                await pipe.send(data)
            await pipe.send(b"")
        await self._closed.wait()

    async def _from_node(self, pipe: Pipe) -> None:
        with suppress(PipeClosed):
            while True:
                data = await pipe.receive()
                await self._write(data) if data else self._channel.write_eof()
