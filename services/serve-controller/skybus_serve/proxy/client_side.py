"""A client's connection. It serves that client's requests, one after another."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import TYPE_CHECKING, cast

from skybus_serve.proxy import heads, sockets
from skybus_serve.proxy.exchange import Exchange
from skybus_serve.proxy.request_reader import BadRequest, RequestReader

if TYPE_CHECKING:
    from skybus_serve.proxy.site import Site

HANDSHAKE_SECONDS = 20
IDLE_SECONDS = 75  # Between requests, with the time that the next one's head takes to arrive.
_LINGER_SECONDS = 5  # Of silence from a client that has had its last answer.
_LONGEST_LINGER = 30


class ClientSide(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, site: Site, scheme: bytes) -> None:
        self.site, self.scheme = site, scheme
        self.caller = b"unknown"
        self.exchange: Exchange | None = None
        self.is_full = False  # It is not reading the response as fast as we could write it.
        self._reader = RequestReader()
        self._idle_since = self._heard_at = monotonic()
        self._is_paused = self._is_closing = self._is_advancing = False
        site.newcomers[self] = self._idle_since + HANDSHAKE_SECONDS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if peer := transport.get_extra_info("peername"):
            self.caller = peer[0].encode()
        self.site.newcomers.pop(self, None)
        self.site.clients.add(self)

    def eof_received(self) -> None:
        self._drop()  # `connection_lost` comes only once the client has read all that we wrote.

    def connection_lost(self, error: Exception | None) -> None:
        self.site.clients.discard(self)
        self._drop()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            self._heard_at = monotonic()
        else:
            self._reader.add(data)
            self.advance()

    def advance(self) -> None:
        if self._is_advancing:  # A long line of refusals must not deepen the stack.
            return
        self._is_advancing = True
        try:
            if self.exchange:
                self._read_more(self.exchange)
                self.exchange.forward()
            while self.exchange is None and not (self.is_full or self._is_closing):
                if not (self._reader.unread and (request := self._reader.take_head())):
                    break
                exchange = self.exchange = Exchange(self, request)
                self._read_more(exchange)
                self.site.admit(exchange)
        except BadRequest as bad:
            self._refuse(bad)
        finally:
            self._is_advancing = False
        self.adjust_reading()

    def _read_more(self, exchange: Exchange) -> None:
        reader = self._reader
        if reader.is_in_body:
            exchange.add(reader.take_body())
        elif exchange.is_switched:
            exchange.add(reader.take_all())
        exchange.is_read = not reader.is_in_body

    def finish(self, exchange: Exchange) -> None:
        if self._is_closing:
            return
        self.exchange, self._idle_since = None, monotonic()
        if not exchange.keeps_alive:
            may_send = exchange.is_switched and self.transport.can_write_eof()
            self._close(has_more=may_send or not exchange.is_read or self._reader.unread > 0)
        elif self._is_paused or self._reader.unread:
            self.advance()

    def adjust_reading(self) -> None:
        should_pause = self._reader.unread > heads.MAX_HEAD_BYTES or (
            self.exchange is not None and self.exchange.is_clogged
        )
        if should_pause != self._is_paused and not self.transport.is_closing():
            self._is_paused = should_pause
            self.transport.pause_reading() if should_pause else self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.is_full = True
        if self.exchange and (replica := self.exchange.replica):
            replica.transport.pause_reading()

    def resume_writing(self) -> None:
        self.is_full = False
        if self.exchange is None:  # Not from here: the transport is in the middle of a write.
            asyncio.get_running_loop().call_soon(self.advance)
        elif replica := self.exchange.replica:
            replica.transport.resume_reading()

    def has_left_unheard(self) -> bool:
        return self._is_paused and sockets.has_hung_up(self.transport)

    def close_if_idle(self, now: float) -> None:
        idle = now - self._idle_since
        if self._is_closing or self.site.is_closing:
            silence = now - max(self._idle_since, self._heard_at)
            is_due = silence > _LINGER_SECONDS or idle > _LONGEST_LINGER
        else:
            is_due = idle > IDLE_SECONDS
        if idle > 2 * IDLE_SECONDS:  # It has not taken its last response.
            self.reset()
        elif is_due:
            self.close()

    def close(self) -> None:
        self._drop()
        self.transport.close()

    def reset(self) -> None:
        self._drop()
        sockets.reset(self.transport)

    def _refuse(self, bad: BadRequest) -> None:
        if self.exchange:
            self.exchange.refuse(bad.status, bad.detail)
            return
        self.site.tally.answers[bad.status] += 1
        if not self.transport.is_closing():
            self.transport.write(heads.refusal(bad.status, bad.detail, b"Connection: close\r\n"))
        self._idle_since = monotonic()
        self._close(has_more=True)

    def _close(self, *, has_more: bool) -> None:
        """To close on unread input would reset the connection, and lose the client its answer."""
        self._drop()
        if not has_more:
            self.transport.close()
        elif not self.transport.is_closing():
            self.adjust_reading()
            if self.transport.can_write_eof():
                self.transport.write_eof()

    def _drop(self) -> None:
        exchange, self.exchange, self._is_closing = self.exchange, None, True
        self._reader.take_all()
        if exchange and not exchange.is_over:
            exchange.abandon()
