"""A tunnel's path over core NATS: bytes both ways, flow-controlled, and never stored."""

import asyncio
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from typing import Literal

from nats.aio.msg import Msg

from skybus_shared.runtime.bus import BUS_ERRORS, Bus
from skybus_shared.runtime.waiting import woken

_FRAME_BYTES = 128 * 1024
_WINDOW_FRAMES = 16
_BEAT_SECONDS = 5
_SILENT_BEATS = 4
_HEADER = struct.Struct("!BQQ")  # Kind; frames sent before this one; frames taken from the peer.


class _Kind(IntEnum):
    DATA = 0  # Empty at the end of the sender's bytes.
    CLOSE = 1  # With the error, if there was one.
    BEAT = 2


class PipeClosed(Exception):
    def __init__(self, error: str) -> None:
        super().__init__(error)
        self.error = error  # Empty after a clean end.


class Pipe:
    """Core NATS may drop messages. A gap or a silence breaks the pipe; it never corrupts it."""

    def __init__(self, bus: Bus, peer: str) -> None:
        self._bus = bus
        self._peer = peer
        self._sent = self._received = self._taken = self._taken_by_peer = 0
        self._frames: asyncio.Queue[bytes | PipeClosed] = asyncio.Queue()
        self._credited = asyncio.Event()
        self._heard = asyncio.Event()
        self._closed: PipeClosed | None = None
        self._farewell = ""

    async def send(self, data: bytes) -> None:
        """Waits while the peer is behind. Empty data says that no more will come."""
        for start in range(0, len(data) or 1, _FRAME_BYTES):
            while not self._closed and self._sent - self._taken_by_peer >= _WINDOW_FRAMES:
                await woken(self._credited, None)
            if self._closed:
                raise self._closed
            await self._publish(_Kind.DATA, data[start : start + _FRAME_BYTES])

    async def receive(self) -> bytes:
        """Empty when the peer has no more to send. Raises PipeClosed once it has left."""
        frame = await self._frames.get()
        if isinstance(frame, PipeClosed):
            self._frames.put_nowait(frame)
            raise frame
        self._taken += 1
        if self._taken % (_WINDOW_FRAMES // 2) == 0:
            await self._publish(_Kind.BEAT)
        return frame

    def fail(self, error: str) -> None:
        """Gives the peer this cause when the pipe is closed."""
        self._farewell = error

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        bus: Bus,
        tunnel_id: str,
        side: Literal["gateway", "node"],
        beat_seconds: float = _BEAT_SECONDS,  # The same at both ends.
    ) -> AsyncIterator["Pipe"]:
        other = "node" if side == "gateway" else "gateway"
        pipe = cls(bus, f"skybus.tun.{other}.{tunnel_id}")
        async with bus.listening(f"skybus.tun.{side}.{tunnel_id}", pipe._arrive):
            beating = asyncio.create_task(pipe._beat(beat_seconds))
            try:
                yield pipe
            except BaseException:
                pipe.fail(f"the tunnel was lost at the {side}'s end")
                raise
            finally:
                beating.cancel()
                await pipe._publish(_Kind.CLOSE, pipe._farewell.encode())

    async def _publish(self, kind: _Kind, data: bytes = b"") -> None:
        frame = _HEADER.pack(kind, self._sent, self._taken) + data
        self._sent += kind is _Kind.DATA
        with suppress(*BUS_ERRORS):  # The peer notices the gap.
            await self._bus.client.publish(self._peer, frame)

    async def _arrive(self, raw: Msg) -> None:
        if self._closed:
            return
        kind, sent, self._taken_by_peer = _HEADER.unpack_from(raw.data)
        data = raw.data[_HEADER.size :]
        self._heard.set()
        self._credited.set()
        if sent != self._received:
            self._break("part of the tunnel's data was lost")
        elif kind == _Kind.CLOSE:
            self._break(data.decode(errors="replace"))
        elif kind == _Kind.DATA:
            self._received += 1
            self._frames.put_nowait(data)

    async def _beat(self, seconds: float) -> None:
        silent = 0
        while silent < _SILENT_BEATS:
            self._heard.clear()
            await asyncio.sleep(seconds)
            await self._publish(_Kind.BEAT)
            silent = 0 if self._heard.is_set() else silent + 1
        self._break("the other end of the tunnel went silent")

    def _break(self, error: str) -> None:
        self._closed = self._closed or PipeClosed(error)
        self._frames.put_nowait(self._closed)
        self._credited.set()
