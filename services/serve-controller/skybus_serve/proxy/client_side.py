"""A client's connection. It reads requests, and serves them one after another."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, cast

import httptools

from skybus_serve.proxy import heads
from skybus_serve.proxy.exchange import Exchange

if TYPE_CHECKING:
    from skybus_serve.proxy.site import Site

IDLE_SECONDS = 75  # Between requests, with the time that the next one's head takes to arrive.
_LINGER_SECONDS = 5
_METHOD = re.compile(rb"([-!#$%&'*+.^_`|~0-9a-zA-Z]{1,64}) ")


class _Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


class ClientSide(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, site: Site, scheme: bytes) -> None:
        self.site = site
        self.is_full = False  # It is not reading the response as fast as we could write it.
        self._scheme = scheme
        self._caller = b"unknown"
        self._parser = httptools.HttpRequestParser(self)
        self._line: deque[Exchange] = deque()  # The first is being served.
        self._reading: Exchange | None = None  # The one whose body is arriving.
        self._idle_since = monotonic()
        self._is_paused = self._is_closing = self._is_advancing = False
        self._is_between = True  # No byte of the next request has come.
        self._is_chunked = self._declines_upgrade = False
        self._after_upgrade: bytes | None = None  # What came before the replica agreed to it.
        self._head_bytes = self._begun = 0
        self._method: bytes | None = None  # In place of the one that the parser was shown.
        self._target = b""
        self._headers: list[heads.Header] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if peer := transport.get_extra_info("peername"):
            self._caller = peer[0].encode()
        self.site.clients.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.site.clients.discard(self)
        self._drop_all()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        if self._after_upgrade is None:
            try:
                self._parse(data)
            except _Refused as refused:
                self._refuse(refused)
                return
        elif self._line[0].is_switched:
            self._line[0].add(data)
        else:
            self._after_upgrade += data
        self._advance()

    def _parse(self, data: bytes) -> None:
        starts_afresh, self._begun = self._is_between, 0
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            rest = data[upgrade.args[0] :]
            if not self._declines_upgrade:
                self._after_upgrade = rest
                return
            # The parser has stopped short of the body. It is shown the request as a plain one.
            version, self._method = self._parser.get_http_version(), self._parsed_method()
            self._parse_anew(heads.without_upgrade(self._target, version, self._headers) + rest)
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, _Refused):
                raise error.__context__ from None
            method = _METHOD.match(data)
            is_its_first_word = starts_afresh and self._begun == 1 and not self._reading
            if not (method and is_its_first_word and method[1] != b"POST"):
                raise _Refused(400, f"This is not valid HTTP/1.1: {error}.") from None
            self._method = method[1]  # The parser knows only the registered ones.
            self._parse_anew(b"POST" + data[method.end(1) :])
        else:
            if not (self._is_between or self._reading):
                self._head_bytes += len(data) if starts_afresh == self._begun < 2 else 0
                if self._head_bytes > heads.MAX_HEAD_BYTES:
                    raise _Refused(431, "The request's head is over 64 KiB.")

    def _parse_anew(self, data: bytes) -> None:
        self._parser, self._is_between = httptools.HttpRequestParser(self), True
        self._parse(data)

    def _parsed_method(self) -> bytes:
        return self._method or self._parser.get_method()

    def on_message_begin(self) -> None:
        self._is_between = self._declines_upgrade = False
        self._begun += 1
        self._target, self._headers, self._head_bytes = b"", [], 0

    def on_url(self, target: bytes) -> None:
        self._target += target

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))
        if self._reading and len(self._headers) > 100:
            raise _Refused(431, "The request has over 100 trailers.")

    def on_headers_complete(self) -> None:
        parser, named, method = self._parser, heads.index(self._headers), self._parsed_method()
        if method == b"CONNECT":
            raise _Refused(501, "This is the endpoint of a service, and no proxy for others.")
        self._is_chunked, upgrade = b"transfer-encoding" in named, None
        if parser.should_upgrade():
            upgrade = named[b"upgrade"]
            has_body = self._is_chunked or named.get(b"content-length", b"0") != b"0"
            # Over HTTP/2 later requests would pass unseen, and with no token asked for.
            if has_body or b"h2" in upgrade.lower():
                self._declines_upgrade = True
                return
        head = heads.for_replica(
            method,
            self._target,
            self._headers,
            named,
            caller=self._caller,
            scheme=self._scheme,
            upgrade=upgrade,
        )
        if len(head) > heads.MAX_HEAD_BYTES:
            raise _Refused(431, "The request's head is over 64 KiB.")
        is_modern, keeps_alive = parser.get_http_version() == "1.1", parser.should_keep_alive()
        exchange = Exchange(self, method, head, is_modern=is_modern, keeps_alive=keeps_alive)
        exchange.upgrade = upgrade
        exchange.affinity = named.get(self.site.affinity_header)
        exchange.credentials = named.get(b"authorization", b"")
        self._reading, self._method, self._headers = exchange, None, []
        self._line.append(exchange)

    def on_body(self, data: bytes) -> None:
        assert self._reading is not None
        self._reading.add(heads.chunk(data) if self._is_chunked else data)

    def on_message_complete(self) -> None:
        exchange, self._reading, self._is_between = self._reading, None, True
        if exchange:
            if self._is_chunked:
                exchange.add(heads.LAST_CHUNK + heads.lines(self._headers) + b"\r\n")
            exchange.is_read = True

    def switch(self, exchange: Exchange) -> None:
        exchange.add(self._after_upgrade or b"")
        self._after_upgrade = b""
        self._advance()

    def finish(self, exchange: Exchange) -> None:
        if self._is_closing:
            return
        self._line.popleft()
        self._idle_since = monotonic()
        if not (exchange.keeps_alive and exchange.is_read):
            self._close(has_more=not exchange.is_read or bool(self._line))
        elif self._line or self._is_paused:
            self._advance()

    def _advance(self) -> None:
        if self._is_advancing:  # A long line of refusals must not deepen the stack.
            return
        self._is_advancing = True
        while self._line and not (first := self._line[0]).is_begun:
            first.is_begun = True
            self.site.admit(first)
        self._is_advancing = False
        if self._line:
            self._line[0].forward()
        self.adjust_reading()

    def adjust_reading(self) -> None:
        line = self._line
        should_pause = bool(line) and (
            len(line) > 1 or line[0].is_clogged or bool(self._after_upgrade)
        )
        if should_pause != self._is_paused and not self.transport.is_closing():
            self._is_paused = should_pause
            self.transport.pause_reading() if should_pause else self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.is_full = True
        if self._line and (replica := self._line[0].replica):
            replica.transport.pause_reading()

    def resume_writing(self) -> None:
        self.is_full = False
        if self._line and (replica := self._line[0].replica):
            replica.transport.resume_reading()

    @property
    def exchange(self) -> Exchange | None:
        return self._line[0] if self._line else None

    def close_if_idle(self, now: float) -> None:
        idle = now - self._idle_since
        if self._line:
            return
        if idle > 2 * IDLE_SECONDS:  # It has not taken its last response.
            self.transport.abort()
        elif idle > (_LINGER_SECONDS if self._is_closing or self.site.is_closing else IDLE_SECONDS):
            self.transport.close()

    def _refuse(self, refused: _Refused) -> None:
        first = self.exchange
        if first and first.is_begun:
            first.keeps_alive = False
            if not first.is_read:
                first.refuse(refused.status, refused.detail)
            return
        self.site.tally.answers[refused.status] += 1
        own = b"Connection: close\r\n"
        self.transport.write(heads.refusal(refused.status, refused.detail, own))
        self._close(has_more=True)

    def _close(self, *, has_more: bool) -> None:
        """To close on unread input would reset the connection, and lose the client its answer."""
        self._drop_all()
        self._idle_since = monotonic()
        if not has_more:
            self.transport.close()
        elif not self.transport.is_closing():
            self.adjust_reading()
            if self.transport.can_write_eof():
                with suppress(OSError):
                    self.transport.write_eof()

    def _drop_all(self) -> None:
        first, self._is_closing = self.exchange, True
        self._line.clear()
        if first and first.is_begun and not first.is_over:
            first.abandon()
