"""The provisioner's half of starting a link. The node's half is `relay`, which is sent to it."""

from __future__ import annotations

import asyncio
from functools import lru_cache
from pathlib import Path

from skybus_shared.link.bundle import Bundle
from skybus_shared.link.frames import LinkError, printable
from skybus_shared.link.mux import Link
from skybus_shared.link.relay import MARKER, ONLY_THIS
from skybus_shared.versions import RELEASE

CONNECT_SECONDS = 60
MAX_BANNER_BYTES = 256 * 1024

# One line with no single quote or backslash, so that it passes through any login shell.
_LOADER = (
    "import sys; "
    'sys.version_info < (3, 8) and sys.exit(print("Python 3.8 or later is needed, not", '
    "sys.version.split()[0]) or 1); "
    "skybus = sys.stdin.buffer; exec(skybus.read(int(skybus.readline())))"
)


def command(python: str) -> list[str]:
    """What to run on the node, with HOME set, and with stdin and stdout as the byte stream."""
    return [python, "-I", "-S", "-c", _LOADER]


async def connect(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    bundle: Bundle,
    *,
    downgrade: bool = False,
) -> Link:
    """Returns a link to this agent, or to one of a later release that runs there already.

    On any failure the stream is closed.
    """
    request = f"{bundle.digest} {len(bundle.data)} {ONLY_THIS if downgrade else RELEASE}\n".encode()
    try:
        try:
            await asyncio.wait_for(_start(reader, writer, request, bundle), CONNECT_SECONDS)
        except asyncio.TimeoutError:
            raise LinkError(f"the agent did not start in {CONNECT_SECONDS} seconds") from None
        except (OSError, ValueError) as error:  # ValueError: a line over the reader's limit.
            raise LinkError(f"the stream failed before the agent started: {error}") from None
    except BaseException:
        writer.close()
        raise
    return Link(reader, writer)


async def _start(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes, bundle: Bundle
) -> None:
    source = _relay_source()
    if not writer.is_closing():  # If the command has failed already, its last words say why.
        writer.write(b"%d\n" % len(source) + source + request)
    answer = await _answer(reader)
    if answer == "send":
        writer.write(bundle.data)
        answer = await _answer(reader)
    if answer != "ready":
        raise LinkError(f"the agent could not start: {answer}")


async def _answer(reader: asyncio.StreamReader) -> str:
    banner = bytearray()
    while line := await reader.readline():
        if line.startswith(MARKER):
            return printable(line[len(MARKER) :][:2000])
        banner += line
        if len(banner) > MAX_BANNER_BYTES:
            raise LinkError(f"the node printed over {MAX_BANNER_BYTES} bytes at login")
    last_words = printable(bytes(banner[-1000:])) or "it printed nothing"
    raise LinkError(f"the node's command ended before the agent started: {last_words}")


@lru_cache(maxsize=1)
def _relay_source() -> bytes:
    return Path(__file__).with_name("relay.py").read_bytes()
