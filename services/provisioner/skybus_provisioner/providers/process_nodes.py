"""Nodes as processes on the server's own machine, each with a home folder of its own."""

import asyncio
import fcntl
import ipaddress
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from skybus_provisioner.providers.protocol import ByteStream, Command, ProviderError
from skybus_shared import environment
from skybus_shared.link import leftovers

# Outside the server's virtual environment, which may be moved or removed.
_PYTHON = os.path.realpath(sys.executable)


class Folder:
    """All there is of one node."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.stopped = root / "stopped"
        self.halt_command = ["touch", str(self.stopped)]


def address_of(index: int) -> str:
    """Linux answers on all of 127.0.0.0/8, so there the nodes can be told apart."""
    return str(ipaddress.IPv4Address("127.0.0.1") + (index if sys.platform == "linux" else 0))


class ProcessNodes:
    def __init__(self, root: Path, environ: Mapping[str, str], *, proof: str) -> None:
        """A node exists for as long as its folder has the file named by `proof`."""
        self._proof = proof
        self.root = root
        self.environ = environment.select(environ, environment.HOST_VARIABLES)

    def folder(self, name: str) -> Folder:
        return Folder(self.root / name)

    def why_unusable(self) -> str | None:
        if os.pathsep in str(self.root):  # Jobs would run another `pip` than their own.
            return f"PATH cannot hold a node's folder, which has {os.pathsep!r} in its path"
        return None

    @asynccontextmanager
    async def open_stream(self, name: str, command: Command) -> AsyncIterator[ByteStream]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await asyncio.to_thread(
                    self._spawn, self.folder(name), command(_PYTHON), theirs.fileno()
                )
            try:
                reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
                try:
                    yield reader, writer
                finally:
                    writer.transport.abort()
            finally:
                process.kill()
                process.wait()

    def switch_off(self, name: str) -> None:
        folder = self.folder(name)
        # The lock keeps the node's GPUs taken until the processes that use them are gone.
        with self.locked():
            if folder.root.exists():
                leftovers.end_processes(folder.home)
                leftovers.remove_links(folder.home)
                folder.stopped.touch()

    def remove(self, name: str) -> None:
        self.switch_off(name)
        folder = self.folder(name)
        # The files beside the home go last: they show that there is something left to remove.
        if folder.home.exists():
            leftovers.remove_tree(folder.home)
        with self.locked():
            if folder.root.exists():
                leftovers.remove_tree(folder.root)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child may still share the descriptor.
            os.close(descriptor)

    def _spawn(self, folder: Folder, argv: list[str], stream: int) -> subprocess.Popen[bytes]:
        with self.locked():
            if not (folder.root / self._proof).exists() or folder.stopped.exists():
                raise ProviderError("the node is not running")
            folder.home.mkdir(mode=0o700, exist_ok=True)  # A job may have deleted it.
            process = subprocess.Popen(
                argv,
                stdin=stream,
                stdout=stream,
                stderr=stream,
                cwd=folder.home,
                env={**self.environ, "HOME": str(folder.home)},
                start_new_session=True,
            )
            # So that a stop which comes while the agent is starting finds it.
            leftovers.record_relay(folder.home, process.pid)
            return process


def write_durably(path: Path, text: str) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    partial.replace(path)
