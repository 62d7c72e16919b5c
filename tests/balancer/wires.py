"""Raw sockets for both ends, which a test scripts step by step."""

import select
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

from tests.waiting import LIMIT_SECONDS

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FLOOD_BYTES = 2**27
# Far more than the buffers of four sockets hold.
BOUNDED_BYTES = FLOOD_BYTES // 2


def request(method="GET", target="/", *lines, body=None):
    if body is not None:
        lines = (*lines, f"Content-Length: {len(body)}")
    head = "\r\n".join([f"{method} {target} HTTP/1.1", "Host: web", *lines, "", ""])
    return head.encode("latin-1") + (body or b"")


@dataclass
class Message:
    first: str
    headers: list
    body: bytes = b""
    trailers: list | None = None

    @property
    def status(self):
        return int(self.first.split()[1])

    def all(self, name):
        return [value for key, value in self.headers if key.lower() == name]


class Wire:
    def __init__(self, sock):
        self.sock, self._unread = sock, bytearray()
        sock.settimeout(LIMIT_SECONDS)

    def send(self, data):
        self.sock.sendall(data)
        return self

    def take(self, count):
        while len(self._unread) < count:
            self._receive()
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken

    def line(self):
        while (end := self._unread.find(b"\r\n")) < 0:
            self._receive()
        return self.take(end + 2)[:-2].decode("latin-1")

    def head(self):
        return Message(self.line(), self._fields())

    def chunk(self):
        data = self.take(int(self.line(), 16))
        assert not data or self.line() == ""
        return data

    def message(self):
        message = self.head()
        if message.all("transfer-encoding"):
            assert not message.all("content-length")
            message.body, message.trailers = b"".join(iter(self.chunk, b"")), self._fields()
        elif length := message.all("content-length"):
            message.body = self.take(int(*length))
        return message

    def rest(self):
        """All that comes until an orderly close."""
        with suppress(EOFError):
            while True:
                self._receive()
        return self.take(len(self._unread))

    def flood(self):
        """Sends until the other end takes no more, and returns how much that was."""
        sent, block = 0, bytes(2**16)
        while sent < FLOOD_BYTES and select.select([], [self.sock], [], 0.1)[1]:
            sent += self.sock.send(block)
        return sent

    def close(self):
        self.sock.close()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()

    def _fields(self):
        return [tuple(line.split(": ", 1)) for line in iter(self.line, "")]

    def _receive(self):
        if not (data := self.sock.recv(2**20)):
            raise EOFError(f"closed after {bytes(self._unread[-200:])}")
        self._unread += data


class Replica:
    """Until it listens, its port refuses connections."""

    def __init__(self, number, is_linked=False):
        self.id, self.wires, self.is_linked = number, [], is_linked
        self.sock = socket.socket()
        self.sock.bind(("127.0.0.1", 0))
        self.sock.settimeout(LIMIT_SECONDS)
        self.port = self.sock.getsockname()[1]

    def listen(self):
        self.sock.listen(128)
        return self

    def accept(self):
        self.wires.append(wire := Wire(self.sock.accept()[0]))
        wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return wire

    def answer(self, response=OK):
        """Serves one request on a new connection, and returns that request."""
        wire = self.accept()
        message = wire.message()
        wire.send(response)
        return message

    @property
    def is_called(self):
        return bool(select.select([self.sock], [], [], 0)[0])

    def order(self, *, takes_requests=True, weight=1):
        place = (
            {"host": None, "port": 1}
            if self.is_linked
            else {"host": "127.0.0.1", "port": self.port}
        )
        return {"id": self.id, "weight": weight, "takes_requests": takes_requests, **place}

    def close(self):
        for each in self.sock, *self.wires:
            each.close()


def first_called(replicas):
    ready = select.select([each.sock for each in replicas], [], [], LIMIT_SECONDS)[0]
    return next(each for each in replicas if each.sock in ready)
