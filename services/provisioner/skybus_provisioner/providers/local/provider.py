"""The `local` provider."""

import asyncio
import fcntl
import ipaddress
import os
import shutil
import socket
import stat
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated

import psutil
from pydantic import BaseModel, ConfigDict, Field

from skybus_provisioner.providers.local import gpus
from skybus_provisioner.providers.local.gpus import Gpu
from skybus_provisioner.providers.protocol import (
    ByteStream,
    Instance,
    NoCapacity,
    NodeRequest,
    ProviderContext,
    ProviderError,
)
from skybus_shared import environment
from skybus_shared.contracts.placement import Machine, ProviderStatus
from skybus_shared.link import leftovers

# Outside the server's virtual environment, which may be moved or removed.
_PYTHON = os.path.realpath(sys.executable)


class LocalSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    enabled: bool = True
    max_nodes: int = Field(default=32, ge=1)
    # Stands in for discovery: models and counts, numbered from device 0 in this order.
    gpus: dict[str, Annotated[int, Field(ge=0, le=1024)]] | None = None


class _Record(BaseModel):
    request: NodeRequest
    gpus: list[str]


class _Folder:
    """All there is of one node."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.record = root / "node.json"
        self.stopped = root / "stopped"

    def instance(self) -> Instance | None:
        try:
            record = _Record.model_validate_json(self.record.read_bytes())
        except FileNotFoundError:
            return None
        # Linux answers on all of 127.0.0.0/8, so there the nodes can be told apart.
        offset = record.request.index if sys.platform == "linux" else 0
        return Instance(
            id=self.root.name,
            running=not self.stopped.exists(),
            address=str(ipaddress.IPv4Address("127.0.0.1") + offset),
            gpus=record.gpus,
            shared_host=True,
            halt_command=["touch", str(self.stopped)],
        )


class LocalProvider:
    settings_model = LocalSettings
    settle_seconds = 0.0
    boot_seconds = 30.0

    def __init__(self, context: ProviderContext) -> None:
        self._settings: LocalSettings = context.settings
        self._environ = environment.select(context.environ, environment.HOST_VARIABLES)
        self._root = context.folder

    async def check(self) -> ProviderStatus:
        if not self._settings.enabled:
            mend = "Remove `enabled: false` from the `local` section of config.yaml."
            return ProviderStatus(name="local", enabled=False, detail="switched off", hint=mend)
        if os.pathsep in str(self._root):  # Jobs would run another `pip` than their own.
            detail = f"PATH cannot hold a node's folder, which has {os.pathsep!r} in its path"
            mend = "Choose a SKYBUS_HOME without it."
            return ProviderStatus(name="local", enabled=False, detail=detail, hint=mend)
        host = Machine(
            cloud="local",
            cpus=os.cpu_count() or 1,
            memory=round(psutil.virtual_memory().total / 2**30, 1),
        )
        hint = None
        try:
            found = await asyncio.to_thread(self._gpus)
        except ProviderError as error:
            found, hint = [], f"GPUs are left out: {error}"
        free = await asyncio.to_thread(self._free, found)
        models = {gpu.model: gpu.memory for gpu in free}
        hosts = [
            host.model_copy(
                update={
                    "accelerators": {model: sum(gpu.model == model for gpu in free)},
                    "gpu_memory": memory,
                    "gpu_vendor": "nvidia" if memory else None,
                }
            )
            for model, memory in models.items()
        ]
        gpu_text = f"{len(free)} of {len(found)} GPUs free" if found else "no GPUs"
        return ProviderStatus(
            name="local",
            enabled=True,
            detail=f"this machine: {host.cpus:g} CPUs, {host.memory:g} GB, {gpu_text}",
            hint=hint,
            last_resort=True,
            max_nodes=self._settings.max_nodes,
            hosts=hosts or [host],
        )

    async def launch(self, request: NodeRequest) -> Instance:
        return await asyncio.to_thread(self._switch_on, request)

    start = launch

    async def find(self, key: str) -> Instance | None:
        return _Folder(self._root / key).instance()

    async def stop(self, key: str) -> None:
        await asyncio.to_thread(self._switch_off, _Folder(self._root / key))

    async def terminate(self, key: str) -> None:
        await asyncio.to_thread(self._remove, _Folder(self._root / key))

    @asynccontextmanager
    async def open_stream(
        self, key: str, command: Callable[[str], list[str]]
    ) -> AsyncIterator[ByteStream]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await asyncio.to_thread(
                    self._spawn, key, command(_PYTHON), theirs.fileno()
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

    def _spawn(self, key: str, argv: list[str], stream: int) -> subprocess.Popen[bytes]:
        folder = _Folder(self._root / key)
        with self._locked():
            instance = folder.instance()
            if not instance or not instance.running:
                raise ProviderError("the node is not running")
            folder.home.mkdir(mode=0o700, exist_ok=True)  # A job may have deleted it.
            process = subprocess.Popen(
                argv,
                stdin=stream,
                stdout=stream,
                stderr=stream,
                cwd=folder.home,
                env={**self._environ, "HOME": str(folder.home)},
                start_new_session=True,
            )
            # So that a stop which comes while the agent is starting finds it.
            leftovers.record_relay(folder.home, process.pid)
            return process

    def _switch_on(self, request: NodeRequest) -> Instance:
        folder = _Folder(self._root / request.key)
        found = self._gpus() if request.machine.accelerators else []
        with self._locked():
            if (instance := folder.instance()) and instance.running:
                return instance
            devices = []
            for model, count in (request.machine.accelerators or {}).items():
                devices = [gpu.device for gpu in self._free(found) if gpu.model == model][:count]
                if len(devices) < count:
                    raise NoCapacity(f"it needs {model}:{count}, and {len(devices)} are free")
            folder.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_durably(folder.record, _Record(request=request, gpus=devices).model_dump_json())
            folder.stopped.unlink(missing_ok=True)
            instance = folder.instance()
            assert instance is not None
            return instance

    def _switch_off(self, folder: _Folder) -> None:
        # The lock keeps the node's GPUs taken until the processes that use them are gone.
        with self._locked():
            if folder.root.exists():
                leftovers.end_processes(folder.home)
                leftovers.remove_links(folder.home)
                folder.stopped.touch()

    def _remove(self, folder: _Folder) -> None:
        self._switch_off(folder)
        # The record goes last: until then, `find` shows that there is something left to remove.
        for tree in folder.home, folder.root:
            if tree.exists():
                _remove_tree(tree)

    def _gpus(self) -> list[Gpu]:
        if self._settings.gpus is None:
            return gpus.discover(self._environ)
        models = [model for model, count in self._settings.gpus.items() for _ in range(count)]
        return [Gpu(str(device), model) for device, model in enumerate(models)]

    def _free(self, found: list[Gpu]) -> list[Gpu]:
        nodes = (_Folder(path).instance() for path in self._root.glob("*/")) if found else ()
        taken = {device for node in nodes if node and node.running for device in node.gpus}
        return [gpu for gpu in found if gpu.device not in taken]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child may still share the descriptor.
            os.close(descriptor)


def _write_durably(path: Path, text: str) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    partial.replace(path)


def _remove_tree(tree: Path) -> None:
    """Also removes read-only folders, such as Go's module cache, but never enters a mount."""
    tree.chmod(stat.S_IRWXU)
    for parent, folders, _ in os.walk(tree):
        for path in (Path(parent, name) for name in folders):
            if path.is_mount():
                raise ProviderError(f"{path} is a mount; unmount it, so that it is not emptied")
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(stat.S_IRWXU)
    shutil.rmtree(tree)
