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
_BEAT_SECONDS = 1
_SILENCE_SECONDS = 20
_ABSENT_BEATS = 3  # That nobody listens for. A peer that moves to another server is back sooner.
_LOST = "part of the tunnel's data was lost"
_HEADER = struct.Struct("!BQQ")  # Kind; frames sent before this one; frames taken from the peer.


class _Kind(IntEnum):
    DATA = 0  # Empty at the end of the sender's bytes.
    CLOSE = 1  # With the error, if there was one.
    BEAT = 2
    AGAIN = 3  # Asks for the frames from the number in its data on.


class PipeClosed(Exception):
    def __init__(self, error: str) -> None:
        super().__init__(error)
        self.error = error  # Empty after a clean end.


class Pipe:
    """Frames that core NATS drops are sent again. A peer that is gone or silent breaks the pipe."""

    def __init__(self, bus: Bus, own: str, peer: str) -> None:
        self._bus = bus
        self._own = own
        self._peer = peer
        self._sent = self._received = self._taken = self._taken_by_peer = 0
        self._frames: asyncio.Queue[bytes | PipeClosed] = asyncio.Queue()
        self._credited = asyncio.Event()
        self._untaken: dict[int, bytes] = {}  # Sent frames by number, in case they are asked for.
        self._silent_beats = self._absent_beats = 0
        self._has_met = self._has_asked = False
        self._closed: PipeClosed | None = None
        self._farewell = ""

    async def send(self, data: bytes) -> None:
        """Waits while the peer is behind. Empty data says that no more will come."""
        for start in range(0, len(data) or 1, _FRAME_BYTES):
            while not self._closed and self._sent - self._taken_by_peer >= _WINDOW_FRAMES:
                await woken(self._credited, None)
            if self._closed:
                raise self._closed
            number, self._sent, self._has_met = self._sent, self._sent + 1, True
            self._untaken[number] = data[start : start + _FRAME_BYTES]
            await self._publish(_Kind.DATA, self._untaken[number], number)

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
        silence_seconds: float = _SILENCE_SECONDS,
    ) -> AsyncIterator["Pipe"]:
        other = "node" if side == "gateway" else "gateway"
        pipe = cls(bus, f"skybus.tun.{side}.{tunnel_id}", f"skybus.tun.{other}.{tunnel_id}")
        async with bus.listening(pipe._own, pipe._arrive):
            beating = asyncio.create_task(pipe._beat(silence_seconds))
            try:
                yield pipe
            except BaseException:
                pipe.fail(f"the tunnel was lost at the {side}'s end")
                raise
            finally:
                beating.cancel()
                await pipe._publish(_Kind.CLOSE, pipe._farewell.encode())

    async def _publish(
        self, kind: _Kind, data: bytes = b"", number: int | None = None, reply: str = ""
    ) -> None:
        frame = _HEADER.pack(kind, self._sent if number is None else number, self._taken) + data
        with suppress(*BUS_ERRORS):  # The peer notices the gap.
            await self._bus.client.publish(self._peer, frame, reply)

    async def _arrive(self, raw: Msg) -> None:
        if self._closed:
            return
        if not raw.data:  # This is how NATS says that nobody listened for a beat.
            self._absent_beats += self._has_met
            if self._absent_beats >= _ABSENT_BEATS:
                self._break("the other end of the tunnel is gone")
            return
        kind, sent, taken = _HEADER.unpack_from(raw.data)
        data = raw.data[_HEADER.size :]
        self._silent_beats, self._absent_beats, self._has_met = 0, 0, True
        while self._taken_by_peer < min(taken, self._sent):
            del self._untaken[self._taken_by_peer]
            self._taken_by_peer += 1
        self._credited.set()
        if kind == _Kind.AGAIN:
            for number, frame in list(self._untaken.items()):
                if number >= int(data):
                    await self._publish(_Kind.DATA, frame, number)
        if kind == _Kind.CLOSE:
            is_whole = sent == self._received
            self._break(data.decode(errors="replace") if is_whole else _LOST)
        elif sent > self._received and not self._has_asked:
            self._has_asked = True
            await self._publish(_Kind.AGAIN, b"%d" % self._received)
        elif kind == _Kind.DATA and sent == self._received:
            self._received += 1
            self._frames.put_nowait(data)

    async def _beat(self, silence_seconds: float) -> None:
        while self._silent_beats * _BEAT_SECONDS <= silence_seconds:
            await asyncio.sleep(_BEAT_SECONDS)
            self._silent_beats, self._has_asked = self._silent_beats + 1, False
            if self._bus.client.is_connected:  # Beats that queued up would all find nobody at once.
                await self._publish(_Kind.BEAT, reply=self._own)
        self._break("the other end of the tunnel went silent")

    def _break(self, error: str) -> None:
        self._closed = self._closed or PipeClosed(error)
        self._frames.put_nowait(self._closed)
        self._credited.set()
