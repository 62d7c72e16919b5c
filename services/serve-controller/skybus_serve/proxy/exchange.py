"""One request and its response, from whichever replica comes to give it."""

from __future__ import annotations

import asyncio
import os
from time import monotonic
from typing import TYPE_CHECKING

from skybus_serve.proxy import heads, sockets
from skybus_serve.proxy.backend import Backend
from skybus_serve.proxy.replica_side import ReplicaSide
from skybus_serve.proxy.request_reader import Request

if TYPE_CHECKING:
    from skybus_serve.proxy.client_side import ClientSide

MAX_KEPT_BYTES = 64 * 1024  # Of a body that waits for a replica, or may have to be sent again.
MAX_SENDS = 3
CLIENT_LEFT = 499  # As nginx counts it.
_IDEMPOTENT = frozenset([b"GET", b"HEAD", b"OPTIONS", b"TRACE", b"PUT", b"DELETE"])


class Exchange:
    # Most requests leave most of these as they are.
    backend: Backend | None = None
    replica: ReplicaSide | None = None
    tried: tuple[Backend, ...] = ()  # Those that may have seen it.
    unreached: frozenset[Backend] = frozenset()  # Those that it could not connect to.
    is_counted = is_read = is_heard = is_switched = is_over = False
    arrived_at = active_at = 0.0
    _connecting: asyncio.Task[None] | None = None
    _status = 0
    _body_bytes = _unsent_bytes = _sends = 0
    _timed_from = 0.0
    _chunks_response = _ends_at_close = False

    def __init__(self, client: ClientSide, request: Request) -> None:
        self.client, self.site, self.method = client, client.site, request.method
        self.named, self.upgrade = request.named, request.upgrade
        self.keeps_alive = request.keeps_alive and not request.upgrade
        self._is_modern = request.is_modern
        head = heads.for_replica(
            request.method,
            request.target,
            request.headers,
            request.named,
            caller=client.caller,
            scheme=client.scheme,
            upgrade=request.upgrade,
        )
        self._unsent = [head]
        self._kept = [head] if request.method in _IDEMPOTENT else None
        self._out: list[bytes] = []

    @property
    def is_clogged(self) -> bool:
        return self.replica.is_full if self.replica else self._unsent_bytes > MAX_KEPT_BYTES

    def add(self, data: bytes) -> None:
        """More of the request, framed as the replica should get it."""
        if not data:
            return
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        if self._kept is not None:
            self._kept.append(data)
            self._body_bytes += len(data)
            if self._body_bytes > MAX_KEPT_BYTES:
                self._kept = None

    def forward(self) -> None:
        if self.replica and self._unsent and not self.replica.transport.is_closing():
            data, self._unsent, self._unsent_bytes = b"".join(self._unsent), [], 0
            self.active_at = monotonic()
            self.replica.transport.write(data)

    def send_to(self, backend: Backend, now: float) -> None:
        self.backend, self.active_at = backend, now
        self._timed_from = self._timed_from or now
        backend.in_flight += 1
        if connection := backend.take_idle(now, can_repeat=self._kept is not None):
            self._use(connection)
            return
        if backend.failures:
            backend.scout = self
        self._connecting = asyncio.create_task(self._connect(backend))

    async def _connect(self, backend: Backend) -> None:
        try:
            connection = await backend.connect()
        except OSError as error:
            self._connecting = None
            self.unreached |= {backend}
            self._let_go(reusable=False)
            self.site.note_trouble(backend, f"could not connect: {_in_words(error)}")
            self.site.tally.retries += 1
            self.site.dispatch(self, monotonic())
        else:
            self._connecting = None
            self._use(connection)
            self.client.adjust_reading()
            if backend.scout is self:
                backend.scout = None
                self.site.release_held()

    def _use(self, connection: ReplicaSide) -> None:
        self.replica = connection
        self._sends += 1
        connection.serve(self)
        if self.client.is_full:
            connection.transport.pause_reading()
        self.forward()

    def inform(
        self, status: int, reason: bytes, headers: list[heads.Header], named: dict[bytes, bytes]
    ) -> None:
        """A response that is not the final one, unless the protocol is switched."""
        if status == 101:
            own = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % named[b"upgrade"]
            self._status = status
            self._out.append(heads.for_client(status, reason, headers, named, own))
        elif self._is_modern:
            self._out.append(heads.for_client(status, reason, headers, named, b""))

    def switch(self, first: bytes) -> None:
        self.is_switched, self._kept = True, None
        self.respond_with(first)
        self.client.advance()

    def begin_response(
        self,
        status: int,
        reason: bytes,
        headers: list[heads.Header],
        named: dict[bytes, bytes],
        *,
        is_sized: bool,
    ) -> None:
        self._status, self._kept = status, None
        self._chunks_response = not is_sized and self._is_modern
        self._ends_at_close = not (is_sized or self._is_modern)
        own = self._connection_line()
        if self._chunks_response:
            own += b"Transfer-Encoding: chunked\r\n"
        self._out.append(heads.for_client(status, reason, headers, named, own))

    def respond_with(self, data: bytes) -> None:
        if self._timed_from:
            self._time()
        self._out.append(heads.chunk(data) if self._chunks_response else data)

    def end_response(self, trailers: list[heads.Header]) -> None:
        if self._timed_from:
            self._time()
        if self._chunks_response:
            self._out.append(heads.last_chunk(trailers))

    def flush(self) -> None:
        self.active_at = monotonic()
        if self._out and not self.client.transport.is_closing():
            data, self._out = b"".join(self._out), []
            self.client.transport.write(data)

    def complete(self, *, reusable: bool) -> None:
        self.flush()
        is_sent = self.is_read and not self._unsent
        self._end(self._status, reusable=reusable and is_sent and not self.upgrade)

    def replica_failed(self, why: str) -> None:
        """It may have acted on the request, so only one that is safe to repeat goes again."""
        backend, was_reused = self.backend, bool(self.replica and self.replica.is_reused)
        assert backend is not None
        if self.replica:
            self.tried += (backend,)
            if self._kept is None or self.is_heard or self._sends >= MAX_SENDS:
                self.site.note_trouble(backend, f"a request failed: {why}")
                self.refuse(502, f"The replica failed: {why}.")
                return
            self._unsent, self._unsent_bytes = self._kept[:], self._body_bytes
        self._let_go(reusable=False)
        now = monotonic()
        if was_reused and not self.site.candidates(self, now):  # Only the connection may be stale.
            self.tried = self.tried[:-1]
            backend.close_idle(float("inf"))
        self.site.tally.retries += 1
        self.site.dispatch(self, now)
        self.client.adjust_reading()

    def time_out(self, seconds: float) -> None:
        if self._timed_from:
            self._time()
        waits_for_client = self.client.is_full or not (self.is_read or self.is_clogged)
        if self.backend and not waits_for_client:
            self.site.note_trouble(self.backend, f"a request stood still for {seconds:g} seconds")
        self.refuse(504, f"Nothing passed to or from the replica for {seconds:g} seconds.")

    def refuse(self, status: int, detail: str) -> None:
        """If the response has begun, the client is left to see that it has no proper end."""
        self.keeps_alive &= not self._status
        if not self._status:
            own, with_body = self._connection_line(), self.method != b"HEAD"
            self._out.append(heads.refusal(status, detail, own, with_body=with_body))
        self.flush()
        if self._ends_at_close:  # A proper close would pass for the end of the body.
            sockets.reset(self.client.transport)
        self._end(status, reusable=False)

    def abandon(self) -> None:
        """Closing the connection to the replica is how that learns of it."""
        self.keeps_alive = False
        self._end(self._status or CLIENT_LEFT, reusable=False)

    def _connection_line(self) -> bytes:
        self.keeps_alive &= self.is_read and not (self._ends_at_close or self.site.is_closing)
        if not self.keeps_alive:
            return b"Connection: close\r\n"
        return b"" if self._is_modern else b"Connection: keep-alive\r\n"

    def _time(self) -> None:
        self.site.tally.time(monotonic() - self._timed_from)
        self._timed_from = 0

    def _end(self, status: int, *, reusable: bool) -> None:
        self.is_over = True
        self._unsent, self._unsent_bytes, self._kept = [], 0, None
        self._let_go(reusable=reusable)
        self.site.forget(self, status)
        self.client.finish(self)

    def _let_go(self, *, reusable: bool) -> None:
        backend, connection = self.backend, self.replica
        self.backend = self.replica = None
        if self._connecting:
            self._connecting.cancel()
            self._connecting = None
        if backend is None:
            return
        backend.in_flight -= 1
        if backend.scout is self:
            backend.scout = None
        if connection:
            connection.exchange = None
            if reusable and backend.takes_requests and not connection.is_full:
                connection.idle_since, connection.is_reused = self.active_at, True
                connection.transport.resume_reading()
                backend.idle.append(connection)
            elif self.is_switched and not connection.is_full:
                connection.transport.close()
            else:
                connection.transport.abort()
        if not (backend.takes_requests or backend.in_flight):
            self.site.report_soon()


def _in_words(error: OSError) -> str:
    if error.errno and error.errno > 0:  # Those of name lookup are negative.
        return os.strerror(error.errno).lower()
    return error.strerror or str(error) or "no answer"
