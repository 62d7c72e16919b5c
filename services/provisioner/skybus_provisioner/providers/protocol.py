"""What the provisioner needs of a provider. docs/providers.md says how to write one."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

from pydantic import BaseModel

from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.volumes import NodeVolume
from skybus_shared.contracts.base import Model
from skybus_shared.contracts.clusters import Endpoint
from skybus_shared.contracts.inventory import SimInstance
from skybus_shared.contracts.placement import Machine, ProviderStatus, Scope
from skybus_shared.link.images import Login
from skybus_shared.spec import Resources, TaskConfig

ByteStream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Command = Callable[[str], list[str]]  # Takes the path of the node's Python.

INSTALLATION_TAG = "skybus-installation"
WORKSPACE_TAG = "skybus-workspace"
OWNER_TAG = "skybus-owner"
CLUSTER_TAG = "skybus-cluster"

ON_OWN_HOST = (
    "it would run tasks on the host of this shared server, which takes SKYBUS_UNSAFE_HOST_JOBS=true"
)
OWN_HOST_HINT = (
    "SKYBUS_UNSAFE_HOST_JOBS gives every user all that the server has: it is for trials."
)


class ProviderError(Exception):
    """The call may or may not have taken effect, so its key is looked up before anything else."""


class Throttled(ProviderError):
    """The call did nothing. It is repeated after a pause."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unfinished(Throttled):
    """The same, but all is well: the message says what the call is waiting for."""

    def __init__(self, message: str, *, retry_after: float, patience: float = 1200) -> None:
        """After `patience` seconds of this, it counts as a failure."""
        super().__init__(message, retry_after=retry_after)
        self.patience = patience


class Rejected(ProviderError):
    """The call did nothing, and no machine will be had within `scope` until the user acts."""

    kind: ClassVar[Literal["rejection", "capacity", "quota"]] = "rejection"
    usual_scope: ClassVar[Scope] = "cloud"

    def __init__(self, message: str, *, scope: Scope | None = None) -> None:
        super().__init__(message)
        self.scope = scope or self.usual_scope

    def as_fault(self) -> "Fault":
        """For when there is a machine after all."""
        return Fault(reason=str(self), kind=self.kind, scope=self.scope)


class NoCapacity(Rejected):
    """This kind of machine is sold out within `scope`, for now."""

    kind = "capacity"
    usual_scope = "zone"


class QuotaExceeded(Rejected):
    """The account may have no more machines like this one within `scope`."""

    kind = "quota"
    usual_scope = "region"


class PartlyListed(ProviderError):
    """Some places did not answer `list_owned`. What the others have is still swept."""

    def __init__(self, message: str, listed: "list[Listed]") -> None:
        super().__init__(message)
        self.listed = listed


@dataclass(frozen=True)
class ProviderContext:
    settings: Any  # The provider's section of config.yaml, as its `settings_model`.
    environ: Mapping[str, str]  # The user's current variables; read this, not os.environ.
    folder: Path  # For the provider's own files.
    config_folder: Path = Path()
    # Call it with a node's key, and `find` is asked about that node at once.
    notify: Callable[[str], None] = field(default=lambda key: None, compare=False)
    tenant: Tenant = field(default_factory=Tenant)  # Named only for settings that have `owners`.
    is_shared: bool = False
    spares_own_host: bool = False  # No task may run where the server does.

    def path(self, written: str) -> Path:
        """A path from config.yaml, which may start with ~ or be relative to that file."""
        return self.config_folder / Path(written).expanduser()


class NodeRef(Model):
    key: str  # Saved before the first call. No two machines are ever launched under one.
    region: str | None = None
    zone: str | None = None
    site: str | None = None  # What `choose_sites` said, saved before the launch.


class NodeRequest(NodeRef):
    index: int
    machine: Machine
    tags: dict[str, str]
    group: list[str] = []  # The keys of the nodes that are launched together, this one among them.
    resources: Resources = Resources()  # The task's alternative that the machine meets.
    config: TaskConfig = TaskConfig()
    login: Login | None = None  # For the image's registry.
    cluster_id: str = "0" * 32
    num_nodes: int = 1  # That its cluster is to have.
    mounts_buckets: bool = False  # It needs FUSE.
    volumes: list[NodeVolume] = []
    clone_of: NodeRef | None = None  # A stopped node, whose disk this one is to start with.


class Fault(Model):
    """Why a machine will never run, or has ended for good."""

    reason: str
    kind: Literal["capacity", "quota", "rejection", "failure"] = "failure"
    scope: Scope = "zone"  # With `kind`, what a launch that meets it should try next.
    by_job: bool = False  # As when memory ran out. A job that meets it has failed, and is not lost.
    # Its machine would go on costing money, and holds nothing to keep. So it is terminated at once,
    # and not when its cluster is.
    discard: bool = False


class Instance(Model):
    id: str
    running: bool  # Also while it boots, stops or is being deleted.
    ending: bool = False  # Its deletion has begun, and takes a while.
    since: datetime | None = None  # When it last started or stopped, if the provider knows.
    address: str | None  # At which other nodes reach it. A rented container has none.
    gpus: list[str] = []
    shared_host: bool  # We did not create the machine, so nothing outside the home is ours.
    halt_command: list[str] | None  # Run on the node, this stops it.
    delete_command: list[str] | None = None  # The same, but it also removes its disk.
    # A shell line that the agent repeats, link or no link, until it prints the Unix time of a
    # preemption. With it, `notice_command` is `remote.shell.NOTICE_COMMAND`.
    notice_probe: str | None = None
    # A shell line for the node. It waits for a preemption notice, then prints its Unix time.
    notice_command: str | None = None
    notice_means: str = "will be preempted"
    waiting: str | None = None  # Why it has no hardware yet, as in a queue. It is not billed.
    fault: Fault | None = None  # It is then only waiting to be terminated.
    remark: str | None = None  # For the provisioning log, once it runs.
    engines: list[str] = []  # With which the agent may run the machine's image, best first.
    engine_options: list[str] = []  # For Docker or Podman, to reach the machine's other devices.
    nvidia: bool = True  # Its `gpus` are of the kind that an engine has flags for.
    has_identity: bool = (
        False  # Its cloud gives it credentials, which buckets there are tried with.
    )
    own_python: bool = True  # False where the image's own Python must be left in front.


class Ending(Model):
    """What a provider still knows of a machine that is gone."""

    id: str
    ended_at: datetime  # When its bill stopped.
    started_at: datetime | None = None  # When it was made, if it surely ran from then on.


class Listed(Model):
    node: NodeRef
    tags: dict[str, str]
    instance: Instance


class Provider(Protocol):
    """Built anew whenever its settings or the environment change, so it keeps only caches.

    Its class may also have `runs_on_server = True`, which keeps it off a shared server;
    `account_settings`: the names of the settings that choose which machines it can see; and
    `variables`: those of the user's that it reads, where `*` is any text.
    """

    settings_model: ClassVar[type[BaseModel]]
    settle_seconds: float  # How long a new machine may be missing from `find`.
    call_seconds: float  # How long a call may take. After that its outcome is unknown.
    boot_seconds: float  # How long a machine may take to accept a link.

    def __init__(self, context: ProviderContext) -> None: ...

    async def check(self) -> ProviderStatus: ...

    async def launch(self, request: NodeRequest) -> Instance:
        """The key and the tags go on the machine in the call that creates it."""

    async def find(self, node: NodeRef) -> Instance | None:
        """None only if the machine is known not to exist. In doubt, raise. It deletes nothing."""

    async def terminate(self, node: NodeRef) -> None:
        """Removes all that was made under the key. Succeeds if there is nothing."""

    async def list_owned(self, installation: str) -> list[Listed]:
        """Every machine with this INSTALLATION_TAG, running or stopped. Complete, or it raises."""

    def open_stream(
        self, node: NodeRef, command: Command
    ) -> AbstractAsyncContextManager[ByteStream]:
        """Runs the command on the node, and connects to its stdin and stdout."""


@runtime_checkable
class SupportsStop(Protocol):
    async def stop(self, node: NodeRef) -> None: ...

    async def start(self, request: NodeRequest) -> Instance: ...


@runtime_checkable
class SupportsEndings(Protocol):
    """Without it, a machine is costed until we learn that it is gone."""

    async def ending(self, node: NodeRef) -> Ending | None: ...


@runtime_checkable
class SupportsSites(Protocol):
    """For a provider that needs more than a key and a place to find a node again."""

    async def choose_sites(self, requests: list[NodeRequest], taken: list[str]) -> list[str]:
        """One for each request. It creates nothing. `taken` has those of the other nodes."""


@runtime_checkable
class SupportsSurvey(Protocol):
    """For a provider of many places. Its `check` only tells what it last heard from them."""

    async def survey(self, regions: list[str | None], *, is_named: bool, afresh: bool) -> None:
        """Asks these places for news, and waits a little. None stands for all of them."""


@runtime_checkable
class SupportsAudit(Protocol):
    async def audit(self, regions: list[str | None]) -> ProviderStatus:
        """In place of `check`, when a user asks for one. It may take 15 seconds."""


@runtime_checkable
class SupportsGroundwork(Protocol):
    """For a provider whose `launch` also makes what machines share, such as a firewall."""

    def groundwork_of(self, node: NodeRef) -> str:
        """A note that is enough to find it again. It is saved before the launch."""

    async def clear_groundwork(self, note: str, *, is_final: bool) -> None:
        """Removes what no machine uses any more. It is repeated until it succeeds.

        Unless `is_final`, the cluster may be at work in another region.
        """


@runtime_checkable
class SupportsClose(Protocol):
    async def close(self) -> None:
        """Lets go of its connections, once the streams that use them have ended."""


@runtime_checkable
class SupportsPorts(Protocol):
    """Without it, a port is reached at the node's own address. `terminate` closes them."""

    async def open_ports(self, head: NodeRequest) -> None:
        """Those in `head.resources`. It is called again when there are more."""

    async def endpoints(self, head: NodeRequest) -> list[Endpoint]: ...


@runtime_checkable
class SupportsSimulation(Protocol):
    """The cloud's own side of things, which only a simulated one can show."""

    async def inventory(self, *, ended: bool) -> list[SimInstance]: ...

    async def preempt(
        self, names: list[str] | None, notice_seconds: float
    ) -> list[SimInstance]: ...


def at_address(host: str | None, ports: list[str], note: str | None = None) -> list[Endpoint]:
    host = f"[{host}]" if host and ":" in host else host
    return [Endpoint(port=port, address=host and f"{host}:{port}", note=note) for port in ports]
