"""uvicorn's HTTP protocol, with the limit on a request's line and headers that it lacks."""

import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
_PROBLEM = json.dumps(
    {
        "code": "too-large",
        "detail": f"A request's URL and headers are limited to {MAX_HEAD_BYTES >> 10} KiB.",
        "type": "urn:skybus:problem:too-large",
        "title": "Request Header Fields Too Large",
        "status": 431,
    }
)
_REFUSAL = (
    "HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n"
    f"Content-Type: application/problem+json\r\nContent-Length: {len(_PROBLEM)}\r\n\r\n{_PROBLEM}"
).encode()


class BoundedHead(HttpToolsProtocol):
    _room: int | None = MAX_HEAD_BYTES  # None within a body.

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if self._room is None:
                return super().data_received(data)
            head, data = data[: self._room], data[self._room :]
            self._room -= len(head)
            super().data_received(head)
            if self._room == 0 and not self.transport.is_closing():
                self.transport.write(_REFUSAL)
                self.transport.close()
        return None

    def on_headers_complete(self) -> None:
        self._room = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_message_complete()
