"""An SFTP server on standard input and output, with the extensions that OpenSSH's clients use."""

from __future__ import annotations

import errno
import os
import struct
from contextlib import suppress
from itertools import count
from typing import Callable, Tuple

from skybus_agent import forks, mounts
from skybus_agent.node import Node
from skybus_agent.sftp_wire import (
    Attributes,
    Reply,
    Request,
    Status,
    attributes,
    bare_name,
    listed,
    number,
    status,
    string,
)

Answer = Tuple[Reply, bytes]

MAX_PACKET = 2**18
MAX_DATA = MAX_PACKET - 1024
MAX_HANDLES = 512
_VERSION = 3
_INIT = 1
_NAMES_AT_ONCE = 100
_ACCESS = {1: os.O_RDONLY, 2: os.O_WRONLY, 3: os.O_RDWR}
_OPEN_FLAGS = {4: os.O_APPEND, 8: os.O_CREAT, 16: os.O_TRUNC, 32: os.O_EXCL}
_STATUSES = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.ELOOP), Status.NO_SUCH_FILE),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), Status.DENIED),
}
# Version 3 has no status for these, and OpenSSH prints only "Failure".
_WORTH_SAYING = (errno.ENOSPC, errno.EDQUOT)


def serve(node: Node) -> int:
    forks.set_title("skybus-sftp")
    mounts.enter(node)
    os.chdir(node.home)
    server = _Server(bytes(node.home))
    with open(0, "rb") as requests, open(1, "wb") as replies:
        while size := int.from_bytes(requests.read(4), "big"):
            if size > MAX_PACKET:
                raise ValueError(f"an SFTP packet is over the limit of {MAX_PACKET} bytes")
            replies.write(string(server.answer(Request(requests.read(size)))))
            replies.flush()
    return 0


class _Server:
    def __init__(self, home: bytes) -> None:
        self._home = home
        self._files: dict[bytes, int] = {}
        self._folders: dict[bytes, tuple[bytes, list[bytes]]] = {}  # With the names left to list.
        self._serial = count()
        self._said: set[int] = set()
        path, file = self._path, self._file
        # By a request's type. Returning None means success.
        self._actions: dict[int, Callable[[Request], Answer | None]] = {
            3: self._open,
            4: self._close,
            5: self._read,
            6: self._write,
            7: lambda r: (Reply.ATTRIBUTES, attributes(os.lstat(path(r)))),
            8: lambda r: (Reply.ATTRIBUTES, attributes(os.stat(file(r)))),
            9: lambda r: _change(path(r), r.attributes()),
            10: lambda r: _change(file(r), r.attributes()),
            11: self._open_folder,
            12: self._list,
            13: lambda r: os.unlink(path(r)),
            14: lambda r: os.mkdir(path(r), _mode(r.attributes(), 0o777)),
            15: lambda r: os.rmdir(path(r)),
            16: lambda r: bare_name(os.path.realpath(path(r))),
            17: lambda r: (Reply.ATTRIBUTES, attributes(os.stat(path(r)))),
            18: lambda r: _rename_to_free_name(path(r), path(r)),
            19: lambda r: bare_name(os.readlink(path(r))),
            20: lambda r: os.symlink(r.string(), path(r)),  # OpenSSH's order, not the draft's.
            200: lambda r: self._extensions.get(r.string(), (b"", _unsupported))[1](r),
        }
        # By name, each with its version.
        self._extensions: dict[bytes, tuple[bytes, Callable[[Request], Answer | None]]] = {
            b"posix-rename@openssh.com": (b"1", lambda r: os.rename(path(r), path(r))),
            b"hardlink@openssh.com": (b"1", lambda r: os.link(path(r), path(r))),
            b"fsync@openssh.com": (b"1", lambda r: os.fsync(file(r))),
            b"statvfs@openssh.com": (b"2", lambda r: _disk_space(path(r))),
            b"limits@openssh.com": (b"1", _limits),
        }

    def answer(self, request: Request) -> bytes:
        kind, request_id = request.number(1), request.number()
        if kind == _INIT:
            offers = (string(name) + string(v) for name, (v, _) in self._extensions.items())
            return number(Reply.VERSION, 1) + number(_VERSION) + b"".join(offers)
        try:
            reply, body = self._actions.get(kind, _unsupported)(request) or status(Status.OK)
        except OSError as error:
            code = error.errno or 0
            if code in _WORTH_SAYING and code not in self._said:
                self._said.add(code)
                os.write(2, f"skybus: {os.strerror(code)}\n".encode())
            reply, body = status(_STATUSES.get(code, Status.FAILURE), os.strerror(code))
        except (ValueError, OverflowError) as error:
            reply, body = status(Status.BAD_MESSAGE, str(error))
        return number(reply, 1) + number(request_id) + body

    def _path(self, request: Request) -> bytes:
        path = request.string() or b"."
        return self._home + path[1:] if path == b"~" or path.startswith(b"~/") else path

    def _file(self, request: Request) -> int:
        return self._files.get(request.string(), -1)  # The system refuses that descriptor.

    def _new_handle(self) -> bytes:
        if len(self._files) + len(self._folders) >= MAX_HANDLES:
            raise OSError(errno.EMFILE, "too many handles")
        return number(next(self._serial), 8)

    def _open(self, request: Request) -> Answer:
        path, wanted, handle = self._path(request), request.number(), self._new_handle()
        flags = _ACCESS.get(wanted & 3, os.O_RDONLY) | os.O_NOCTTY
        flags |= sum(flag for bit, flag in _OPEN_FLAGS.items() if wanted & bit)
        self._files[handle] = os.open(path, flags, _mode(request.attributes(), 0o666))
        return Reply.HANDLE, string(handle)

    def _close(self, request: Request) -> None:
        handle = request.string()
        if self._folders.pop(handle, None) is None:
            os.close(self._files.pop(handle, -1))

    def _read(self, request: Request) -> Answer:
        file, offset, size = self._file(request), request.number(8), request.number()
        data = os.pread(file, min(size, MAX_DATA), offset)
        return (Reply.DATA, string(data)) if data or not size else status(Status.END)

    def _write(self, request: Request) -> None:
        file, offset, data = self._file(request), request.number(8), request.string()
        written = 0
        while written < len(data):
            written += os.pwrite(file, data[written:], offset + written)

    def _open_folder(self, request: Request) -> Answer:
        path, handle = self._path(request), self._new_handle()
        self._folders[handle] = path, [*os.listdir(path), b"..", b"."]
        return Reply.HANDLE, string(handle)

    def _list(self, request: Request) -> Answer:
        if (listing := self._folders.get(request.string())) is None:
            raise OSError(errno.EBADF, "no such handle")
        folder, names = listing
        entries: list[bytes] = []
        while names and len(entries) < _NAMES_AT_ONCE:
            name = names.pop()
            with suppress(FileNotFoundError):
                entries.append(listed(name, os.lstat(os.path.join(folder, name))))
        if not entries:
            return status(Status.END)
        return Reply.NAME, number(len(entries)) + b"".join(entries)


def _mode(wanted: Attributes, default: int) -> int:
    return default if wanted.mode is None else wanted.mode


def _change(target: bytes | int, wanted: Attributes) -> None:
    if wanted.size is not None:
        os.truncate(target, wanted.size)
    if wanted.owner is not None:
        os.chown(target, *wanted.owner)
    if wanted.mode is not None:
        os.chmod(target, wanted.mode)
    if wanted.times is not None:
        os.utime(target, wanted.times)


def _rename_to_free_name(old: bytes, new: bytes) -> None:
    if os.path.lexists(new):
        raise OSError(errno.EEXIST, "the name is taken")
    os.rename(old, new)


def _disk_space(path: bytes) -> Answer:
    disk = os.statvfs(path)
    counts = tuple(disk)[:8]  # Sizes, blocks and inodes, in the order that the reply has them.
    flags = disk.f_flag & (os.ST_RDONLY | os.ST_NOSUID)
    return Reply.EXTENDED, struct.pack(">11Q", *counts, disk.f_fsid, flags, disk.f_namemax)


def _limits(_: Request) -> Answer:
    return Reply.EXTENDED, struct.pack(">4Q", MAX_PACKET, MAX_DATA, MAX_DATA, MAX_HANDLES)


def _unsupported(_: Request) -> Answer:
    return status(Status.UNSUPPORTED, "This server does not know that request")
