"""What the provisioner needs of a provider."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from pydantic import BaseModel

from skybus_shared.contracts.base import Model
from skybus_shared.contracts.placement import Machine, ProviderStatus

ByteStream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ProviderError(Exception):
    """The call may or may not have taken effect. The key is looked up, and the call repeated."""


class Rejected(ProviderError):
    """Repeating the call cannot help. The message tells the user what to fix."""


class NoCapacity(Rejected):
    """There is no such machine to be had here just now."""


@dataclass(frozen=True)
class ProviderContext:
    settings: Any  # The provider's section of config.yaml, as its `settings_model`.
    environ: Mapping[str, str]  # The user's current variables; read this, not os.environ.
    folder: Path  # For the provider's own files.


class NodeRequest(Model):
    key: str  # Saved before the first call, and unique. It names the machine from then on.
    index: int
    machine: Machine
    tags: dict[str, str]


class Instance(Model):
    id: str
    running: bool
    address: str | None
    gpus: list[str] = []
    shared_host: bool  # We did not create the machine, so nothing outside the home is ours.
    halt_command: list[str] | None  # Run on the node, this stops it.


class Provider(Protocol):
    """Built anew whenever its settings or the environment change, so it keeps no state."""

    settings_model: ClassVar[type[BaseModel]]
    settle_seconds: ClassVar[float]  # How long a new machine may be missing from `find`.
    boot_seconds: ClassVar[float]  # How long it may take to accept a link.

    def __init__(self, context: ProviderContext) -> None: ...

    async def check(self) -> ProviderStatus: ...

    async def launch(self, request: NodeRequest) -> Instance: ...

    async def find(self, key: str) -> Instance | None:
        """None only if the machine is known not to exist. When in doubt, raise."""

    async def terminate(self, key: str) -> None:
        """Succeeds if the machine is gone already."""

    def open_stream(
        self, key: str, command: Callable[[str], list[str]]
    ) -> AbstractAsyncContextManager[ByteStream]:
        """Runs `command(path of the node's Python)` there, and connects to its stdin and stdout."""


@runtime_checkable
class SupportsStop(Protocol):
    async def stop(self, key: str) -> None: ...

    async def start(self, request: NodeRequest) -> Instance: ...
