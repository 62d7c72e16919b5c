"""A byte stream to a port or a command on a node."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus
from websockets.sync.client import ClientConnection, connect

from skybus._errors import SkybusError, UnavailableError, WaitTimeoutError
from skybus._proxies import find_proxy
from skybus._transport import Query, Transport
from skybus._trust import context_for
from skybus_shared import versions

END_OF_STREAM = "eof"
CLEAN_CLOSE = 1000
FRAME_BYTES = 64 * 1024
_REQUEST_SECONDS = 5


class Tunnel:
    """One thread may send while another receives. Iterating receives until the end."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._ended = False

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), FRAME_BYTES):
            self._send(data[start : start + FRAME_BYTES])

    def send_eof(self) -> None:
        """Says that nothing more will be sent. Receiving goes on."""
        try:
            self._socket.send(END_OF_STREAM)
        except ConnectionClosed as closed:
            if not _is_clean(closed):
                raise _failure(closed) from None

    def recv(self, timeout: float | None = None) -> bytes:
        """The next bytes, or b"" at the end."""
        while not self._ended:
            try:
                frame = self._socket.recv(timeout)
            except TimeoutError:
                raise WaitTimeoutError("Nothing came through the tunnel in time.") from None
            except ConnectionClosed as closed:
                if not _is_clean(closed):
                    raise _failure(closed) from None
                frame = END_OF_STREAM
            if isinstance(frame, bytes) and frame:
                return frame
            self._ended = frame == END_OF_STREAM
        return b""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.recv, b"")

    def _send(self, frame: bytes) -> None:
        try:
            self._socket.send(frame)
        except ConnectionClosed as closed:
            raise _failure(closed) from None


class _Connection(ClientConnection):
    """Reads nothing until its request is out.

    TLS 1.3 servers send session tickets unasked. If the reading thread is at those while another
    writes, OpenSSL may hold the request back for ever.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._has_written = threading.Event()
        super().__init__(*arguments, **options)

    def send_data(self) -> None:
        try:
            super().send_data()
        finally:
            self._has_written.set()

    def recv_events(self) -> None:
        self._has_written.wait(_REQUEST_SECONDS)
        super().recv_events()


@contextmanager
def open_tunnel(transport: Transport, path: str, query: Query) -> Iterator[Tunnel]:
    def attempt() -> ClientConnection:
        gateway, url = transport.gateway, transport.url(path, query)
        proxy = find_proxy(urlsplit(url))
        try:
            return stack.enter_context(
                connect(
                    "ws" + url.removeprefix("http"),
                    additional_headers={
                        "Authorization": f"Bearer {gateway.token}",
                        **versions.stated(),
                    },
                    ssl=context_for(gateway.certificate) if url.startswith("https") else None,
                    proxy=proxy.geturl() if proxy else None,
                    open_timeout=transport.timeout,
                    ping_timeout=None,  # A pong waits behind data that the caller has not read.
                    compression=None,
                    max_size=None,
                    create_connection=_Connection,
                )
            )
        except InvalidStatus as refused:
            response = refused.response
            headers = {name.lower(): value for name, value in response.headers.raw_items()}
            raise transport.refusal(response.status_code, bytes(response.body), headers) from None
        except (OSError, InvalidHandshake, ConnectionClosed) as error:
            raise transport.broken(gateway, error) from None

    with ExitStack() as stack:
        yield Tunnel(transport.retry(attempt))


def _is_clean(closed: ConnectionClosed) -> bool:
    return closed.rcvd is not None and closed.rcvd.code == CLEAN_CLOSE


def _failure(closed: ConnectionClosed) -> SkybusError:
    reason = closed.rcvd.reason if closed.rcvd else "the connection to the server broke"
    return UnavailableError(f"The tunnel closed: {reason or 'the other end left'}")
