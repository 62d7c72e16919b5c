"""The link's wire format, free of I/O: a kind, a channel and a length, then the payload."""

from __future__ import annotations

import json
import struct
from enum import IntEnum
from typing import Any, NamedTuple

MAX_PAYLOAD = 64 * 1024
_HEADER = struct.Struct(">BII")


class LinkError(Exception):
    """The link could not be made, has ended, or its peer broke the protocol."""


class Kind(IntEnum):
    OPEN = 1  # The channel's header, as JSON.
    DATA = 2
    CREDIT = 3  # How many more bytes the peer may send, as a big-endian number.
    END = 4  # No more data in this direction.
    CLOSE = 5  # The reason, if any. A channel is gone once both sides have sent this.
    PING = 6


class Frame(NamedTuple):
    kind: Kind
    channel: int
    payload: bytes


def encode(kind: Kind, channel: int = 0, payload: bytes = b"") -> bytes:
    if len(payload) > MAX_PAYLOAD:
        raise LinkError(f"a frame of {len(payload)} bytes is over the limit of {MAX_PAYLOAD}")
    return _HEADER.pack(kind, channel, len(payload)) + payload


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """Returns the frames that `data` completes. A bad header is refused before its payload."""
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            kind, channel, size = _HEADER.unpack_from(buffer)
            if not Kind.OPEN <= kind <= Kind.PING:
                raise LinkError(f"unknown kind of frame: {bytes(buffer[:40])!r}")
            if size > MAX_PAYLOAD:
                raise LinkError(f"a frame of {size} bytes is over the limit of {MAX_PAYLOAD}")
            end = _HEADER.size + size
            if len(buffer) < end:
                break
            frames.append(Frame(Kind(kind), channel, bytes(buffer[_HEADER.size : end])))
            del buffer[:end]
        return frames


def dump_json(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode()


def load_json(data: bytes) -> Any:
    try:
        return json.loads(data.decode(), parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        raise LinkError("a message is not valid JSON, or is nested too deeply") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


def printable(data: bytes) -> str:
    """A peer's words, made safe for a log line or a terminal."""
    text = " ".join(data.decode(errors="replace").split())
    return "".join(character if character.isprintable() else "?" for character in text)
