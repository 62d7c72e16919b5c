"""Finds a Python for the agent on a machine, and sends one if there is none."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from shlex import quote

from pydantic import BaseModel, ConfigDict

from skybus_provisioner.providers import portable_python
from skybus_provisioner.providers.protocol import (
    ByteStream,
    Command,
    ProviderContext,
    ProviderError,
)
from skybus_provisioner.providers.remote import shell
from skybus_provisioner.providers.remote.shell import ScriptFailed, Shell

_NONE_FOUND = 97
_PLACEHOLDER = "\0python"
_IS_FIT = (
    "import sys; from importlib.machinery import PathFinder; import fcntl, zlib, _socket; "
    'sys.version_info >= (3, 8) and PathFinder.find_spec("asyncio") and print(sys.executable)'
)
# Sets `python`. The one that we may have sent is in the folder `portable`.
FIND = f"""
find_python() {{
  python=$portable/bin/python3
  [ ! -x "$python" ] || return 0
  for python in python3 python /usr/bin/python3 /usr/local/bin/python3 /opt/conda/bin/python3 \\
    python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python3.8; do
    python=$("$python" -I -S -c {quote(_IS_FIT)} 2>/dev/null </dev/null) && [ -x "$python" ] &&
      return
  done
  return 1
}}
"""
REQUIRE = f"{FIND}find_python || {{ echo; uname -m; exit {_NONE_FOUND}; }}\n"
# Each file is answered before the next is sent, since some `head`s read ahead.
_RECEIVE = """
while read -r size mode path && [ -n "$path" ]; do
  file=$portable/$path
  mkdir -p "${file%/*}" && echo && head -c "$size" >"$file.$$" &&
    [ "$(wc -c <"$file.$$")" -eq "$size" ] && chmod "$mode" "$file.$$" &&
    mv -f "$file.$$" "$file" && echo || exit
done
"""


class SendsPython(BaseModel):
    model_config = ConfigDict(extra="forbid")

    python_archive: str | None = None
    """A tar file or a folder to send to nodes with no Python, in place of conda-forge's."""


def words_of(command: Command) -> str:
    return " ".join(
        '"$python"' if word == _PLACEHOLDER else quote(word) for word in command(_PLACEHOLDER)
    )


class Pythons:
    """In each method, `checks` is shell code that sets `portable`, and exits if it is too late."""

    def __init__(self, context: ProviderContext) -> None:
        settings: SendsPython = context.settings
        self._cache = context.folder.parent / "portable-python"
        self._archive = context.path(settings.python_archive) if settings.python_archive else None

    @asynccontextmanager
    async def stream(self, machine: Shell, checks: str, command: str) -> AsyncIterator[ByteStream]:
        async with AsyncExitStack() as stack:

            async def connect() -> None:
                opened = shell.stream(machine, checks + REQUIRE, command)
                streams.append(await stack.enter_async_context(opened))

            streams: list[ByteStream] = []
            await self.providing(machine, checks, connect)
            yield streams[0]

    async def providing(
        self, machine: Shell, checks: str, attempt: Callable[[], Awaitable[object]]
    ) -> None:
        """For a script with REQUIRE in it, which is tried again once a Python has been sent."""
        try:
            await attempt()
        except ScriptFailed as failure:
            if failure.status != _NONE_FOUND:
                raise
            await self.send(machine, checks, failure.output.split()[-1])
            await attempt()

    async def send(self, machine: Shell, checks: str, architecture: str) -> None:
        files = await portable_python.files_for(architecture, self._cache, self._archive)
        async with shell.stream(machine, checks, _RECEIVE) as (reader, writer):
            for file in files:
                data = await asyncio.to_thread(file.source.read_bytes)
                heading = f"{len(data)} {755 if file.executable else 644} {file.path}\n"
                for part in heading.encode(), data:
                    writer.write(part)
                    if (answer := await reader.readline()) != b"\n":
                        cause = shell.last_words(answer.decode(errors="replace"))
                        raise ProviderError(
                            "it has no Python 3.8 or later, and sending one failed: "
                            + (cause or "the connection ended early")
                        )
            writer.write(b"\n")
