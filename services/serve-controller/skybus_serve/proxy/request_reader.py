"""Takes a client's bytes apart, one request at a time. Pure.

httptools is of no use here. It refuses unregistered methods, skips the body of a request that
offers an upgrade, and cannot stop at the end of a request.
"""

import re
from dataclasses import dataclass

from skybus_serve.proxy import heads
from skybus_serve.proxy.heads import MAX_HEAD_BYTES

_TOKEN = rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]"
_TEXT = rb"[\t -~\x80-\xff]"
_FIRST_LINE = re.compile(rb"(%b{1,64}) ([!-~\x80-\xff]+) HTTP/1\.([01])\r\n" % _TOKEN)
_FIELDS = re.compile(rb"(?:%b+:%b*\r\n)*" % (_TOKEN, _TEXT))
_VALID_FIELD = re.compile(rb"([^:]+):[ \t]*([^\r]*[^ \t\r]|)[ \t]*\r\n")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})(?:;%b*)?\r\n" % _TEXT)
_BLANK_LINES = re.compile(rb"(?:\r\n)*")
_NEVER_VALID = re.compile(rb"(?<!\r)\n|\r[^\n]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


class BadRequest(Exception):
    def __init__(self, detail: str, status: int = 400) -> None:
        self.status, self.detail = status, detail


@dataclass(slots=True)
class Request:
    method: bytes
    target: bytes
    headers: list[heads.Header]
    named: dict[bytes, bytes]
    is_modern: bool  # The client speaks HTTP/1.1.
    keeps_alive: bool
    upgrade: bytes | None = None


class RequestReader:
    def __init__(self) -> None:
        self.is_in_body = False
        self._data = b""
        self._at = 0
        self._searched = 0  # Of the unread bytes, for the end of a line or of a head.
        self._left = 0  # Of the body, or of the chunk.
        self._is_chunked = self._is_after_chunk = self._is_at_trailers = False

    @property
    def unread(self) -> int:
        return len(self._data) - self._at

    def add(self, data: bytes) -> None:
        self._data, self._at = self._data[self._at :] + data, 0

    def take_all(self) -> bytes:
        return self._take(self.unread)

    def take_head(self) -> Request | None:
        if self._data.startswith(b"\r\n", self._at):
            blank = _BLANK_LINES.match(self._data, self._at)
            assert blank is not None
            self._take(len(blank[0]))
        if (head := self._take_through(b"\r\n\r\n", "head")) is None:
            return None
        if (first := _FIRST_LINE.match(head)) is None:
            raise BadRequest("The request's first line is not `METHOD TARGET HTTP/1.1`.")
        method, target, minor = first.groups()
        if method == b"CONNECT":
            raise BadRequest("This is the endpoint of a service, and no proxy for others.", 501)
        headers = _fields(head, first.end())
        named, is_modern = heads.index(headers), minor == b"1"
        if len(named) < len(headers) and sum(name.lower() == b"host" for name, _ in headers) > 1:
            raise BadRequest("The request has more than one Host.")
        self._frame(named, is_modern=is_modern)
        request = Request(method, target, headers, named, is_modern, is_modern)
        if listed := named.get(b"connection"):
            options = heads.tokens(listed)
            request.keeps_alive = b"close" not in options and (
                is_modern or b"keep-alive" in options
            )
            if b"upgrade" in options and is_modern and not self.is_in_body:
                upgrade = named.get(b"upgrade", b"")
                # Over HTTP/2 later requests would pass unseen, and with no token asked for.
                request.upgrade = upgrade if upgrade and b"h2" not in upgrade.lower() else None
        return request

    def take_body(self) -> bytes:
        """What has come of it. Chunks are framed anew, so that no replica can misread them."""
        if not self._is_chunked:
            data = self._take(self._left)
            self._left -= len(data)
            self.is_in_body = self._left > 0
            return data
        data = self._take_chunks()
        framed = heads.chunk(data) if data else b""
        if self._is_at_trailers and (trailers := self._take_trailers()) is not None:
            self.is_in_body = self._is_at_trailers = False
            return framed + heads.last_chunk(trailers)
        return framed

    def _frame(self, named: dict[bytes, bytes], *, is_modern: bool) -> None:
        length, coding = named.get(b"content-length"), named.get(b"transfer-encoding")
        if coding is not None:
            if length is not None:
                raise BadRequest("The request has both Content-Length and Transfer-Encoding.")
            if coding.lower() != b"chunked" or not is_modern:
                raise BadRequest("Transfer-Encoding can only be `chunked`, and only in HTTP/1.1.")
        elif length is not None:
            if not length.isdigit() or len(length) > 18:
                raise BadRequest("Content-Length must be one number, of at most 18 digits.")
            self._left = int(length)
        self._is_chunked = coding is not None
        self.is_in_body = self._is_chunked or self._left > 0

    def _take_chunks(self) -> bytes:
        pieces = []
        while not self._is_at_trailers:
            if self._left:
                pieces.append(piece := self._take(self._left))
                self._left -= len(piece)
            if self._left or (line := self._take_through(b"\r\n", "chunk size")) is None:
                break
            if self._is_after_chunk:
                if line != b"\r\n":
                    raise BadRequest("A chunk of the request is longer than its size.")
                self._is_after_chunk = False
            elif size := _CHUNK_SIZE.fullmatch(line):
                self._left = int(size[1], 16)
                self._is_after_chunk, self._is_at_trailers = self._left > 0, self._left == 0
            else:
                raise BadRequest("A chunk of the request does not start with its size.")
        return b"".join(pieces)

    def _take_trailers(self) -> list[heads.Header] | None:
        if self._data.startswith(b"\r\n", self._at):
            self._take(2)
            return []
        section = self._take_through(b"\r\n\r\n", "trailer section")
        return None if section is None else _fields(section, 0)

    def _take_through(self, mark: bytes, part: str) -> bytes | None:
        data, at = self._data, self._at
        start = at + max(self._searched - 3, 0)
        if (found := data.find(mark, start, at + MAX_HEAD_BYTES)) >= 0:
            return self._take(found + len(mark) - at)
        if len(data) - at >= MAX_HEAD_BYTES:
            raise BadRequest(f"The request's {part} is over 64 KiB.", 431)
        if _NEVER_VALID.search(data, start):  # Its end may never come, so it is not waited for.
            raise BadRequest(f"The request's {part} has a bare CR or LF, or a control character.")
        self._searched = len(data) - at
        return None

    def _take(self, most: int) -> bytes:
        taken = self._data[self._at : self._at + most]
        self._at, self._searched = self._at + len(taken), 0
        if self._at == len(self._data):
            self._data, self._at = b"", 0
        return taken


def _fields(section: bytes, start: int) -> list[heads.Header]:
    end = len(section) - 2
    if not _FIELDS.fullmatch(section, start, end):
        raise BadRequest("A header of the request is not `NAME: VALUE` on a line of its own.")
    return _VALID_FIELD.findall(section, start, end)
