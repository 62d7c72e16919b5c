"""The packets of SFTP version 3 (draft-ietf-secsh-filexfer-02)."""

from __future__ import annotations

import os
import stat
import struct
import time
from enum import IntEnum
from typing import NamedTuple

_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES = 1, 2, 4, 8
_HALF_A_YEAR = 182 * 86400


class Reply(IntEnum):
    VERSION = 2
    STATUS = 101
    HANDLE = 102
    DATA = 103
    NAME = 104
    ATTRIBUTES = 105
    EXTENDED = 201


class Status(IntEnum):
    OK = 0
    END = 1
    NO_SUCH_FILE = 2
    DENIED = 3
    FAILURE = 4
    BAD_MESSAGE = 5
    UNSUPPORTED = 8


class Attributes(NamedTuple):
    size: int | None
    owner: tuple[int, int] | None
    mode: int | None
    times: tuple[int, int] | None  # Last read, last changed.


class Request:
    """Takes a packet's fields in turn. One that is cut short raises ValueError."""

    def __init__(self, packet: bytes) -> None:
        self._packet, self._position = packet, 0

    def number(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size), "big")

    def string(self) -> bytes:
        return self._take(self.number())

    def attributes(self) -> Attributes:
        flags = self.number()
        return Attributes(
            self.number(8) if flags & _HAS_SIZE else None,
            (self.number(), self.number()) if flags & _HAS_OWNER else None,
            self.number() & 0o7777 if flags & _HAS_MODE else None,
            (self.number(), self.number()) if flags & _HAS_TIMES else None,
        )

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._packet):
            raise ValueError("the request is cut short")
        return self._packet[start : self._position]


def number(value: int, size: int = 4) -> bytes:
    return value.to_bytes(size, "big")


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def status(code: Status, message: str = "") -> tuple[Reply, bytes]:
    return Reply.STATUS, number(code) + string(message.encode(errors="replace")) + string(b"en")


def attributes(found: os.stat_result) -> bytes:
    times = (min(max(int(moment), 0), 2**32 - 1) for moment in (found.st_atime, found.st_mtime))
    flags = _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES
    fields = found.st_size, found.st_uid, found.st_gid, found.st_mode
    return struct.pack(">IQIIIII", flags, *fields, *times)


def bare_name(name: bytes) -> tuple[Reply, bytes]:
    return Reply.NAME, number(1) + string(name) + string(name) + number(0)


def listed(name: bytes, found: os.stat_result) -> bytes:
    """With a line as from `ls -ln`: a node's users may have no names."""
    is_recent = abs(time.time() - found.st_mtime) < _HALF_A_YEAR
    day = time.strftime("%b %e %H:%M" if is_recent else "%b %e  %Y", time.localtime(found.st_mtime))
    owner = f"{found.st_uid:<8} {found.st_gid:<8}"
    line = f"{stat.filemode(found.st_mode)} {found.st_nlink:>4} {owner} {found.st_size:>8} {day} "
    return string(name) + string(line.encode() + name) + attributes(found)
