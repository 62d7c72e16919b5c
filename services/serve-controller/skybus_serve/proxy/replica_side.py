"""A connection to a replica. It reads responses, and hands them to the exchange that it serves."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, cast

import httptools

from skybus_serve.proxy import heads, sockets

if TYPE_CHECKING:
    from skybus_serve.proxy.exchange import Exchange


class _Ended(Exception):
    """Stops the parser, which cannot know that the answer to HEAD has no body."""


class _Faulty(Exception):
    """Stops the parser at an answer that it would let through."""


class ReplicaSide(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.exchange: Exchange | None = None
        self.idle_since = 0.0
        self.is_reused = False
        self.is_full = False  # It is not reading the request as fast as we could write it.
        self._is_raw = False
        self._parser = httptools.HttpResponseParser(self)
        self._is_whole = self._keeps_alive = self._ends_at_close = False
        self._framing_bytes = 0  # Since the last head or piece of a body.
        self._status = 0
        self._reason = b""
        self._headers: list[heads.Header] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def serve(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._is_whole = self._ends_at_close = False
        self._framing_bytes = self._status = 0

    def data_received(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange is None:
            self.transport.abort()
        elif self._is_raw:
            exchange.respond_with(data)
            exchange.flush()
        elif (fault := self._parse(exchange, data)) and not self._is_whole:
            exchange.replica_failed(fault)
        elif self._is_whole:
            exchange.complete(reusable=self._keeps_alive and not fault)
        else:
            exchange.flush()

    def _parse(self, exchange: Exchange, data: bytes) -> str | None:
        exchange.is_heard = True
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._is_raw = True
            exchange.switch(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, _Faulty):
                return str(error.__context__)
            if not (self._is_whole and exchange.method == b"HEAD"):
                return f"its answer is not HTTP: {error}"
            self._parser = httptools.HttpResponseParser(self)
            self._keeps_alive &= data.endswith(b"\r\n\r\n")
        if self._framing_bytes > heads.MAX_HEAD_BYTES:
            return "its answer has over 64 KiB of headers or trailers"
        return None

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise _Ended
        self._reason, self._headers = b"", []

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        exchange, headers, self._headers = self.exchange, self._headers, []
        assert exchange is not None
        status = self._status = self._parser.get_status_code()
        named, self._framing_bytes = heads.index(headers), 0
        if status < 100:
            raise _Faulty(f"its answer has the status {status}")
        if status == 101 and not (exchange.upgrade and self._parser.should_upgrade()):
            raise _Faulty("it switched to a protocol that was not agreed on")
        if status < 200:
            exchange.inform(status, self._reason, headers, named)
            return
        has_body = exchange.method != b"HEAD" and status not in (204, 304)
        is_sized = b"content-length" in named or not has_body
        coding = named.get(b"transfer-encoding")
        if has_body and coding is not None and coding.strip(b" ").lower() != b"chunked":
            raise _Faulty("its answer has a Transfer-Encoding other than `chunked`")
        self._ends_at_close = not is_sized and coding is None
        self._keeps_alive = self._parser.should_keep_alive()
        exchange.begin_response(status, self._reason, headers, named, is_sized=is_sized)
        if exchange.method == b"HEAD":
            self.on_message_complete()
            raise _Ended

    def on_body(self, data: bytes) -> None:
        assert self.exchange is not None
        if self._status < 200:
            raise _Faulty(f"its answer of {self._status} has a body")
        self._framing_bytes = 0
        self.exchange.respond_with(data)

    def on_message_complete(self) -> None:
        if self._status >= 200 and self.exchange:
            self._is_whole = True
            self.exchange.end_response(self._headers)

    def eof_received(self) -> None:
        """`connection_lost` comes only once the replica has read all that we wrote."""
        self._end(is_orderly=True)

    def connection_lost(self, error: Exception | None) -> None:
        if error and self.exchange:  # It may have answered an upload, and not waited for the rest.
            for data in sockets.unread(self.transport):
                self.data_received(data)
        self._end(is_orderly=isinstance(error, BrokenPipeError))  # A reset that followed its close.

    def _end(self, *, is_orderly: bool) -> None:
        if (exchange := self.exchange) is None:
            return
        if self._is_raw or (self._ends_at_close and is_orderly):
            exchange.end_response([])
            exchange.complete(reusable=False)
        else:
            exchange.replica_failed("it closed the connection")

    def pause_writing(self) -> None:
        self._set_full(True)

    def resume_writing(self) -> None:
        self._set_full(False)

    def _set_full(self, is_full: bool) -> None:
        self.is_full = is_full
        if self.exchange:
            self.exchange.client.adjust_reading()
