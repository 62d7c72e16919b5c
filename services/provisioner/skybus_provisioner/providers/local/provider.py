"""The `local` provider."""

import asyncio
import os
import time
from contextlib import AbstractAsyncContextManager
from typing import Annotated

import psutil
from pydantic import BaseModel, ConfigDict, Field

from skybus_provisioner.providers import gpus
from skybus_provisioner.providers.folder_volumes import FOLDER, FolderVolumes
from skybus_provisioner.providers.gpus import Gpu
from skybus_provisioner.providers.process_nodes import ProcessNodes, address_of, write_durably
from skybus_provisioner.providers.protocol import (
    INSTALLATION_TAG,
    ByteStream,
    Command,
    Instance,
    Listed,
    NoCapacity,
    NodeRef,
    NodeRequest,
    ProviderContext,
    ProviderError,
    Rejected,
)
from skybus_provisioner.providers.volumes import VolumeRequest, VolumeSite
from skybus_shared.contracts.placement import Abilities, Host, ProviderStatus

_RECORD = "node.json"
_LISTING_SECONDS = 10


class LocalSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    enabled: bool = True
    """Whether tasks may run on the server's own machine."""
    max_nodes: int = Field(default=32, ge=1)
    """In one cluster."""
    gpus: dict[str, Annotated[int, Field(ge=0, le=1024)]] | None = None
    """Models and counts, in place of asking `nvidia-smi`. Numbered from device 0 in this order."""


class _Record(BaseModel):
    request: NodeRequest
    gpus: list[str]


class LocalProvider(FolderVolumes):
    settings_model = LocalSettings
    runs_on_server = True
    settle_seconds = 0.0
    call_seconds = 300.0
    boot_seconds = 30.0

    def __init__(self, context: ProviderContext) -> None:
        self._settings: LocalSettings = context.settings
        self._nodes = ProcessNodes(context.folder, context.environ, proof=_RECORD)
        self._volumes = context.folder.with_name(f"{context.folder.name}-volumes")
        self._listing: tuple[float, list[Gpu]] | None = None

    async def check(self) -> ProviderStatus:
        if not self._settings.enabled:
            mend = "Remove `enabled: false` from the `local` section of config.yaml."
            return ProviderStatus(name="local", enabled=False, detail="switched off", hint=mend)
        if cause := self._nodes.why_unusable():
            mend = "Choose a SKYBUS_HOME without it."
            return ProviderStatus(name="local", enabled=False, detail=cause, hint=mend)
        host = Host(
            cloud="local",
            cpus=os.cpu_count() or 1,
            memory=round(psutil.virtual_memory().total / 2**30, 1),
            features=["ports"],
        )
        hint = None
        try:
            found = await asyncio.to_thread(self._gpus)
        except ProviderError as error:
            found, hint = [], f"GPUs are left out: {error}"
        free = await asyncio.to_thread(self._free, found)
        gpu_text = f"{len(free)} of {len(found)} GPUs free" if found else "no GPUs"
        return ProviderStatus(
            name="local",
            enabled=True,
            detail=f"this machine: {host.cpus:g} CPUs, {host.memory:g} GB, {gpu_text}",
            hint=hint,
            chosen="last_resort",
            abilities=Abilities(max_nodes=self._settings.max_nodes, stops=True, volumes=[FOLDER]),
            hosts=gpus.one_for_each_model(host, found, free),
        )

    async def launch(self, request: NodeRequest) -> Instance:
        return await asyncio.to_thread(self._switch_on, request)

    start = launch

    async def find(self, node: NodeRef) -> Instance | None:
        listed = self._read(node.key)
        return listed.instance if listed else None

    async def stop(self, node: NodeRef) -> None:
        await asyncio.to_thread(self._nodes.switch_off, node.key)

    async def terminate(self, node: NodeRef) -> None:
        await asyncio.to_thread(self._nodes.remove, node.key)

    async def list_owned(self, installation: str) -> list[Listed]:
        everyone = await asyncio.to_thread(self._all)
        return [listed for listed in everyone if listed.tags.get(INSTALLATION_TAG) == installation]

    def open_stream(
        self, node: NodeRef, command: Command
    ) -> AbstractAsyncContextManager[ByteStream]:
        return self._nodes.open_stream(node.key, command)

    async def place_volume(self, request: VolumeRequest) -> VolumeSite:
        if request.region or request.zone:
            raise Rejected("it has no regions or zones")
        return await super().place_volume(request)

    def _read(self, key: str) -> Listed | None:
        folder = self._nodes.folder(key)
        try:
            record = _Record.model_validate_json((folder.root / _RECORD).read_bytes())
        except FileNotFoundError:
            return None
        instance = Instance(
            id=key,
            running=not folder.stopped.exists(),
            address=address_of(record.request.index),
            gpus=record.gpus,
            shared_host=True,
            halt_command=folder.halt_command,
        )
        return Listed(node=NodeRef(key=key), tags=record.request.tags, instance=instance)

    def _all(self) -> list[Listed]:
        return [node for path in self._nodes.root.glob("*/") if (node := self._read(path.name))]

    def _switch_on(self, request: NodeRequest) -> Instance:
        folder = self._nodes.folder(request.key)
        found = self._gpus() if request.machine.accelerators else []
        with self._nodes.locked():
            if (listed := self._read(request.key)) and listed.instance.running:
                return listed.instance
            devices = []
            for model, count in (request.machine.accelerators or {}).items():
                free = [gpu.device for gpu in self._free(found) if gpu.model == model]
                if len(free) < count:
                    raise NoCapacity(f"it needs {model}:{count}, and {len(free)} are free")
                devices = free[: int(count)]
            folder.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            record = _Record(request=request, gpus=devices)
            write_durably(folder.root / _RECORD, record.model_dump_json())
            folder.stopped.unlink(missing_ok=True)
            listed = self._read(request.key)
            assert listed is not None
            return listed.instance

    def _gpus(self) -> list[Gpu]:
        if self._settings.gpus is not None:
            return gpus.numbered(self._settings.gpus)
        # Every open page asks again and again, and nvidia-smi can take seconds.
        if self._listing is None or time.monotonic() - self._listing[0] > _LISTING_SECONDS:
            found = gpus.discover(self._nodes.environ)
            self._listing = time.monotonic(), found
        return self._listing[1]

    def _free(self, found: list[Gpu]) -> list[Gpu]:
        nodes = (listed.instance for listed in self._all()) if found else ()
        taken = {device for node in nodes if node.running for device in node.gpus}
        return [gpu for gpu in found if gpu.device not in taken]
