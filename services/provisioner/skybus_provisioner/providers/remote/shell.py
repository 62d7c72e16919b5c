"""Runs scripts in a machine's `sh`, whatever carries the bytes and whatever the login shell is."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from shlex import quote

from skybus_provisioner.providers.protocol import ByteStream, ProviderError
from skybus_shared.link.frames import printable
from skybus_shared.link.protocol import NOTICE_FILE
from skybus_shared.link.relay import STATE_FOLDER

# The script comes as the first line of the input, so no other shell parses it and `ps` hides it.
ENTRY = ["sh", "-c", 'IFS= read -r _script; eval "$(printf %b "$_script")"']
MAX_OUTPUT_BYTES = 32 * 2**20
CHUNK_BYTES = 2**18
# Waits on a node until its provider's own script there has written the notice.
NOTICE_COMMAND = (
    f"notice=~/{STATE_FOLDER}/{NOTICE_FILE}; "
    'until [ -s "$notice" ]; do sleep 2; done; tail -n 1 "$notice"'
)
_MARK = "skybus-shell:"

Shell = Callable[[], AbstractAsyncContextManager[ByteStream]]  # Starts ENTRY on the machine.


class Unreachable(ProviderError):
    """Nothing was sent, so nothing was done."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class ScriptFailed(ProviderError):
    def __init__(self, status: int, output: str) -> None:
        super().__init__(last_words(output) or f"a command ended with status {status}")
        self.status, self.output = status, output


def last_words(output: str) -> str:
    return printable(output[-600:].encode())


def variables(**values: object) -> str:
    return "".join(f"{name}={quote(str(value))}\n" for name, value in values.items())


def folder(path: str) -> str:
    """Shell code for a path on the machine, where a relative one is in the user's home."""
    return quote(path) if path.startswith("/") else '"$HOME"/' + quote(path.removeprefix("~/"))


async def run(shell: Shell, script: str, data: bytes = b"") -> str:
    """Its output and errors. `data` is its input, which has no end: read it with `head -c`."""
    async with _started(shell, f"(\n{script}\n)\n{_saying('$?')}") as (reader, writer):
        writer.write(data)
        output, status = await _until_mark(reader)
    if status != "0":
        raise ScriptFailed(int(status), output)
    return output


@asynccontextmanager
async def stream(shell: Shell, checks: str, command: str) -> AsyncIterator[ByteStream]:
    """Connects to the command, unless the checks that go before it exit."""
    script = f"_ended() {{ {_saying('$?')}; }}; trap _ended EXIT\n{checks}\ntrap - EXIT\n"
    async with _started(shell, f"{script}{_saying('go')}\n{command}") as (reader, writer):
        output, status = await _until_mark(reader)
        if status != "go":
            raise ScriptFailed(int(status), output)
        yield reader, writer


@asynccontextmanager
async def bridged(
    receive: Callable[[], Awaitable[bytes]], send: Callable[[bytes], Awaitable[None]]
) -> AsyncIterator[ByteStream]:
    """Plain streams over another library's channel. Any failure of that is an end of input."""
    ours, theirs = socket.socketpair()
    inner_reader, inner_writer = await asyncio.open_unix_connection(sock=ours, limit=CHUNK_BYTES)
    reader, writer = await asyncio.open_unix_connection(sock=theirs, limit=CHUNK_BYTES)

    async def pass_up() -> None:
        with suppress(Exception):
            while data := await receive():
                inner_writer.write(data)
                await inner_writer.drain()
        with suppress(OSError, RuntimeError):
            inner_writer.write_eof()

    async def pass_down() -> None:
        with suppress(OSError):
            while data := await inner_reader.read(CHUNK_BYTES):
                with suppress(Exception):  # Reading goes on, so that no writer waits for ever.
                    await send(data)

    pumps = asyncio.create_task(pass_up()), asyncio.create_task(pass_down())
    try:
        yield reader, writer
    finally:
        for pump in pumps:
            pump.cancel()
        writer.transport.abort()
        inner_writer.transport.abort()


@asynccontextmanager
async def _started(shell: Shell, script: str) -> AsyncIterator[ByteStream]:
    async with shell() as (reader, writer):
        writer.write(_as_one_line(f"exec 2>&1\n{_saying('begin')}\n{script}"))
        await _until_mark(reader)  # What comes before it is from the user's start-up files.
        yield reader, writer


def _as_one_line(script: str) -> bytes:
    if "\0" in script:
        raise Unreachable("a setting holds a NUL character")
    plain = range(32, 127)
    parts = (chr(c) if c in plain and c != ord("\\") else f"\\0{c:03o}" for c in script.encode())
    return "".join(parts).encode() + b"\n"


def _saying(word: str) -> str:
    return f"printf '\\n{_MARK}%s\\n' {word}"


async def _until_mark(reader: asyncio.StreamReader) -> tuple[str, str]:
    output = bytearray()
    with suppress(OSError, ValueError):  # ValueError: a line over the reader's limit.
        while (line := await reader.readline()) and len(output) < MAX_OUTPUT_BYTES:
            if line.startswith(_MARK.encode()):
                return output[:-1].decode(errors="replace"), line[len(_MARK) :].decode().strip()
            output += line
    said = last_words(output.decode(errors="replace"))
    raise ProviderError("the connection ended early" + f": {said}" * bool(said))
