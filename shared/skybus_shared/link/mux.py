"""Many flow-controlled channels over one byte stream.

A sender may run only a window ahead of its reader, so the stream itself is always being read and
a stalled channel holds up no other. Everything a peer can make us keep is bounded.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, Sized

from skybus_shared.link import frames
from skybus_shared.link.frames import MAX_PAYLOAD, Frame, Kind, LinkError

__all__ = ["Channel", "ChannelClosed", "Link", "LinkError", "MessageTooLarge"]

MAX_CHANNELS = 512  # Opened by each side.
MAX_REASON_BYTES = 1000
MAX_UNSENT_BYTES = 2 * MAX_CHANNELS * MAX_PAYLOAD + 2**20
PING_SECONDS = 7.5
MISSED_PINGS = 4
_LENGTH_BYTES = 4


class Limits(NamedTuple):
    window: int
    message: int
    header: int


UP = Limits(window=256 * 1024, message=2**20, header=4096)
DOWN = Limits(window=2 * 2**20, message=16 * 2**20, header=MAX_PAYLOAD)


class ChannelClosed(LinkError):
    def __init__(self, reason: str | None) -> None:
        super().__init__(reason or "the channel is closed")
        self.reason = reason


class MessageTooLarge(LinkError):
    """Nothing was sent, and the channel is still usable."""


class Channel:
    """One two-way stream. Whoever holds it must close it; `with channel:` does."""

    def __init__(self, link: Link, number: int, header: dict[str, Any]) -> None:
        self.header = header
        self._link = link
        self._number = number
        self._credit = link._sending.window
        self._window = link._receiving.window
        self._buffer = bytearray()
        self._consumed = 0  # Read, and not yet given back as credit.
        self._message = bytearray()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._over = asyncio.Event()
        self._turn = asyncio.Lock()
        self.close_reason: str | None = None
        self._accepted = self._ended = self._closed = False
        self._peer_ended = self._peer_closed = False

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send(self, data: bytes) -> None:
        """Waits for credit as it goes. If it is cancelled, part of `data` may have been sent."""
        async with self._turn:
            sent = 0
            while sent < len(data):
                if self._over.is_set() or self._ended:
                    raise ChannelClosed(self.close_reason)
                size = min(len(data) - sent, self._credit, MAX_PAYLOAD)
                if size == 0:
                    self._writable.clear()
                    await self._writable.wait()
                    continue
                self._credit -= size
                self._link._post(Kind.DATA, self._number, data[sent : sent + size])
                sent += size
                await self._link._has_room.wait()

    async def receive(self, limit: int = DOWN.window) -> bytes:
        """Returns what has arrived, or b"" after the peer's `end`. Data comes before any error."""
        while not self._buffer:
            if self._peer_ended:
                return b""
            if self._over.is_set():
                raise ChannelClosed(self.close_reason)
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._buffer[:limit])
        del self._buffer[:limit]
        self._consumed += len(data)
        if self._consumed >= self._window // 4 and not self._over.is_set():
            self._link._post(Kind.CREDIT, self._number, self._consumed.to_bytes(4, "big"))
            self._consumed = 0
        self._release_if_spent()
        return data

    @property
    def unread(self) -> Sized:
        """It grows as data arrives."""
        return self._buffer

    async def send_json(self, message: object) -> None:
        data = frames.dump_json(message)
        limit = self._link._sending.message
        if len(data) > limit:
            raise MessageTooLarge(f"a message of {len(data)} bytes is over the limit of {limit}")
        await self.send(len(data).to_bytes(_LENGTH_BYTES, "big") + data)

    async def receive_json(self) -> Any:
        """Returns the next message, or None after the peer's `end`. Safe to cancel."""
        if not await self._gather(_LENGTH_BYTES):
            return None
        size = int.from_bytes(self._message[:_LENGTH_BYTES], "big")
        limit = self._link._receiving.message
        if size > limit:
            self._link._refuse(f"a message of {size} bytes is over the limit of {limit}")
        await self._gather(_LENGTH_BYTES + size)
        data, self._message = bytes(self._message[_LENGTH_BYTES:]), bytearray()
        try:
            return frames.load_json(data)
        except LinkError as error:
            self._link._refuse(str(error))

    def widen(self) -> None:
        """Lets a node send as far ahead as we may, for bulk data that is sure to be read."""
        more, self._window = DOWN.window - self._window, DOWN.window
        if more and not self._over.is_set():
            self._link._post(Kind.CREDIT, self._number, more.to_bytes(4, "big"))

    def end(self) -> None:
        """Says that no more will be sent. Receiving goes on."""
        if not self._ended and not self._over.is_set():
            self._ended = True
            self._link._post(Kind.END, self._number)

    def close(self, error: str | None = None) -> None:
        """Ends both directions. The peer still gets what was sent, and then `error`."""
        if self._closed:
            return
        self._closed = True
        self._buffer.clear()
        self._stop(error)
        reason = (error or "").encode(errors="replace")[:MAX_REASON_BYTES]
        self._link._post(Kind.CLOSE, self._number, reason)
        if self._peer_closed:
            self._link._forget(self._number)

    async def wait_closed(self) -> None:
        """Returns once either side has closed the channel, or the link has ended."""
        await self._over.wait()

    async def _gather(self, size: int) -> bool:
        while len(self._message) < size:
            data = await self.receive(size - len(self._message))
            if not data:
                if self._message:
                    raise ChannelClosed("the channel ended in the middle of a message")
                return False
            self._message += data
        return True

    def _handle(self, frame: Frame) -> None:
        if self._peer_closed or (self._peer_ended and frame.kind in (Kind.DATA, Kind.END)):
            raise LinkError("the peer used a channel after ending it")
        if frame.kind is Kind.CLOSE:
            self._peer_closed = True
            self._stop(frames.printable(frame.payload[:MAX_REASON_BYTES]) or None)
            if self._closed:
                self._link._forget(self._number)
            self._release_if_spent()
        elif self._closed:
            return  # It crossed our CLOSE on the way.
        elif frame.kind is Kind.CREDIT:
            self._credit += int.from_bytes(frame.payload, "big")
            if self._credit > DOWN.window:
                raise LinkError("the peer gave more credit than was used")
            self._writable.set()
        else:
            self._peer_ended = frame.kind is Kind.END
            self._buffer += frame.payload
            if len(self._buffer) + self._consumed > self._window:
                raise LinkError("the peer sent more than its credit")
            self._readable.set()

    def _release_if_spent(self) -> None:
        # Until then the channel keeps its slot, which bounds what closed channels can hold.
        if self._peer_closed and self._accepted and not self._buffer:
            self.close()

    def _stop(self, reason: str | None) -> None:
        if not self._over.is_set():
            self.close_reason = reason
            for event in (self._over, self._readable, self._writable):
                event.set()


class Link:
    """Nothing moves unless `run` is running."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        *,
        on_node: bool = False,
        ping_seconds: float = PING_SECONDS,
    ) -> None:
        self.failure: str | None = None  # Why the link ended.
        self._reader, self._writer = reader, writer
        self._sending, self._receiving = (UP, DOWN) if on_node else (DOWN, UP)
        self._ping_seconds = ping_seconds
        self._missed_pings = 0
        self._next_number = int(on_node)  # The node's channels are odd.
        self._ours: dict[int, Channel] = {}
        self._theirs: dict[int, Channel] = {}
        self._arrivals: list[Channel] = []
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_slot = asyncio.Event()
        self._has_arrival = asyncio.Event()
        self._over = asyncio.Event()
        self._has_room.set()

    async def run(self) -> NoReturn:
        """Pumps until the link ends, then raises `LinkError` with the cause."""
        pumps = [self._read(), self._write(), self._ping(), self._over.wait()]
        tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(pump) for pump in pumps]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for error in [task.exception() for task in tasks if task.done()]:
                if error:
                    self._fail(str(error) or type(error).__name__)
        finally:
            self.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        raise LinkError(self.failure)

    async def open(self, header: dict[str, Any]) -> Channel:
        """Waits for a free slot if this side has `MAX_CHANNELS` open."""
        while self.failure is None and len(self._ours) >= MAX_CHANNELS:
            self._has_slot.clear()
            await self._has_slot.wait()
        if self.failure is not None:
            raise LinkError(self.failure)
        payload = frames.dump_json(header)
        if len(payload) > self._sending.header:
            raise MessageTooLarge(f"a channel's header is over {self._sending.header} bytes")
        self._next_number += 2
        channel = self._ours[self._next_number] = Channel(self, self._next_number, header)
        channel._accepted = True
        self._post(Kind.OPEN, self._next_number, payload)
        return channel

    async def accept(self) -> Channel:
        while self.failure is None and not self._arrivals:
            self._has_arrival.clear()
            await self._has_arrival.wait()
        if self.failure is not None:
            raise LinkError(self.failure)
        channel = self._arrivals.pop(0)
        channel._accepted = True
        channel._release_if_spent()
        return channel

    def close(self) -> None:
        if self.failure is None and self._unsent:
            with suppress(OSError, RuntimeError):
                self._writer.write(bytes(self._unsent))
        self._fail("the link was closed")

    def _fail(self, reason: str) -> None:
        if self.failure is not None:
            return
        self.failure = reason
        self._unsent.clear()
        for channel in (*self._ours.values(), *self._theirs.values()):
            channel._stop(reason)
        for event in (self._over, self._has_room, self._has_slot, self._has_arrival):
            event.set()
        with suppress(OSError, RuntimeError):
            # A plain close would wait for ever on a peer that has stopped reading.
            transport = getattr(self._writer, "transport", None)
            if transport is not None and transport.get_write_buffer_size():
                transport.abort()
            else:
                self._writer.close()

    def _refuse(self, reason: str) -> NoReturn:
        self._fail(reason)
        raise LinkError(reason)

    def _post(self, kind: Kind, number: int = 0, payload: bytes = b"") -> None:
        if self.failure is not None:
            return
        self._unsent += frames.encode(kind, number, payload)
        self._has_unsent.set()
        if len(self._unsent) > MAX_UNSENT_BYTES:
            self._fail("the peer has stopped reading")
        elif len(self._unsent) >= MAX_PAYLOAD:
            self._has_room.clear()

    def _forget(self, number: int) -> None:
        self._theirs.pop(number, None)
        if self._ours.pop(number, None):
            self._has_slot.set()

    async def _write(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            data, self._unsent = bytes(self._unsent), bytearray()
            self._has_room.set()
            self._writer.write(data)
            await self._writer.drain()

    async def _ping(self) -> None:
        # Counting turns, not seconds, spares the peer when it is we who were suspended.
        while self._missed_pings < MISSED_PINGS:
            self._missed_pings += 1
            await asyncio.sleep(self._ping_seconds)
            self._post(Kind.PING)
        raise LinkError(f"nothing heard for {MISSED_PINGS * self._ping_seconds:g} seconds")

    async def _read(self) -> None:
        decoder = frames.Decoder()
        while data := await self._reader.read(4 * MAX_PAYLOAD):
            self._missed_pings = 0
            for frame in decoder.feed(data):
                self._dispatch(frame)
        raise LinkError("the other end closed the link")

    def _dispatch(self, frame: Frame) -> None:
        if frame.kind is Kind.PING:
            return
        channel = self._ours.get(frame.channel) or self._theirs.get(frame.channel)
        if frame.kind is not Kind.OPEN:
            if channel is None:
                raise LinkError(f"the peer used channel {frame.channel}, which is not open")
            channel._handle(frame)
            return
        if channel is not None or frame.channel % 2 == self._next_number % 2:
            raise LinkError(f"the peer may not open channel {frame.channel}")
        if len(self._theirs) >= MAX_CHANNELS:
            raise LinkError(f"the peer opened more than {MAX_CHANNELS} channels")
        if len(frame.payload) > self._receiving.header:
            raise LinkError(f"a channel's header is over {self._receiving.header} bytes")
        header = frames.load_json(frame.payload)
        if not isinstance(header, dict):
            raise LinkError("a channel's header is not a JSON object")
        self._theirs[frame.channel] = Channel(self, frame.channel, header)
        self._arrivals.append(self._theirs[frame.channel])
        self._has_arrival.set()
