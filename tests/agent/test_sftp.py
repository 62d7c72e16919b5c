"""What OpenSSH's clients never send. tests/client/test_ssh.py has what they do."""

import struct

import pytest

from tests.agent.sessions import Session

OPEN, CLOSE, READ, WRITE, STAT, RENAME, EXTENDED = 3, 4, 5, 6, 17, 18, 200
STATUS, HANDLE, DATA = 101, 102, 103
OK, END, NO_SUCH_FILE, FAILURE, BAD_MESSAGE, UNSUPPORTED = 0, 1, 2, 4, 5, 8
FOR_READING, FOR_BOTH, CREATE, EXCLUSIVE = 1, 3, 8, 32


def field(value):
    """A tuple holds a number of 64 bits."""
    if isinstance(value, bytes):
        return struct.pack(">I", len(value)) + value
    return struct.pack(">Q", *value) if isinstance(value, tuple) else struct.pack(">I", value)


class Sftp(Session):
    async def ask(self, kind, *fields):
        self.out.clear()
        await self.send(field(bytes([kind]) + b"".join(map(field, (77, *fields)))))
        await self.until(lambda: len(self.out) == 4 + int.from_bytes(self.out[:4]))
        assert self.out[5:9] == field(77)
        if self.out[4] == STATUS:
            return STATUS, int.from_bytes(self.out[9:13])
        return self.out[4], bytes(self.out[13:])


@pytest.fixture
async def sftp(node):
    session = Sftp(await node.open(kind="sftp"))
    await session.send(field(b"\1" + field(3)))
    await session.shows(b"limits@openssh.com" + field(b"1"))
    assert session.out[4:9] == b"\2" + field(3)
    return session


async def test_names_are_bytes_and_offsets_pass_four_gibibytes(node, sftp):
    kind, handle = await sftp.ask(OPEN, b"~/caf\xe9", FOR_BOTH | CREATE, 0)
    assert kind == HANDLE
    assert await sftp.ask(WRITE, handle, (2**32,), b"far") == (STATUS, OK)
    assert await sftp.ask(READ, handle, (2**32 - 1,), 2**32 - 1) == (DATA, b"\0far")
    assert await sftp.ask(READ, handle, (2**32 + 3,), 1) == (STATUS, END)
    assert await sftp.ask(CLOSE, handle) == (STATUS, OK)
    assert await sftp.ask(CLOSE, handle) == (STATUS, FAILURE)
    assert (node.home / "caf\udce9").stat().st_size == 2**32 + 3
    (node.home / "caf\udce9").unlink()


async def test_a_bad_request_is_refused_and_loses_nothing(node, sftp):
    for name in "ab":
        (node.home / name).write_text(name)
    _, read_only = await sftp.ask(OPEN, b"a", FOR_READING, 0)
    for request, status in {
        (OPEN, b"missing", FOR_READING, 0): NO_SUCH_FILE,
        (OPEN, b"a", FOR_BOTH | CREATE | EXCLUSIVE, 0): FAILURE,
        (OPEN, b"a"): BAD_MESSAGE,
        (STAT, b"a\0b"): BAD_MESSAGE,
        (WRITE, read_only, (0,), b"x"): FAILURE,
        (WRITE, b"no handle", (0,), b"x"): FAILURE,
        (READ, read_only, (2**64 - 1,), 1): BAD_MESSAGE,
        (RENAME, b"a", b"b"): FAILURE,
        (EXTENDED, b"unheard-of"): UNSUPPORTED,
        (99,): UNSUPPORTED,
    }.items():
        assert await sftp.ask(*request) == (STATUS, status), request
    assert [(node.home / name).read_text() for name in "ab"] == ["a", "b"]

    await sftp.send(field(2**31))
    assert await sftp.status() == 255
    assert b"over the limit of 262144 bytes" in sftp.err
