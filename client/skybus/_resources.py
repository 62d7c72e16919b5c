"""What the server tells about clusters and their jobs.

Unknown fields are dropped and statuses are plain strings, so a newer server can add to both.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime, timedelta
from types import UnionType
from typing import Any, Literal, NamedTuple, TypeVar, cast

Json = Mapping[str, Any]
# A time (local, if it has no zone); how long ago; or text as the API takes it, such as `2h`.
When = datetime | timedelta | str
WaitFor = Literal["jobs_and_ssh", "jobs", "none"]
Resource = TypeVar("Resource")


class Progress(NamedTuple):
    """A `step` that happened, a `warning`, or what a call is `waiting` for now ("" is nothing)."""

    kind: Literal["step", "waiting", "warning"]
    text: str


Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Autostop:
    idle_minutes: float
    down: bool = False  # Terminate instead of stopping.
    wait_for: WaitFor = "jobs_and_ssh"


@dataclass(frozen=True)
class Machine:
    cloud: str
    region: str | None
    zone: str | None
    instance_type: str | None
    use_spot: bool
    hourly_price: float  # Dollars, for one node.
    on_demand_price: float | None  # For a spot machine: the cheapest that fits on demand.
    disk_hourly_price: float | None  # For its boot disk, where that is known.
    rented: bool  # Someone sends a bill for it.
    cpus: float
    memory: float  # Gigabytes.
    accelerators: dict[str, float] | None
    gpu_memory: float | None
    image: str | None  # The container image that was asked for.


@dataclass(frozen=True)
class Host(Machine):
    """One of the team's own machines, or `count` that are alike."""

    name: str | None
    count: int
    free_gpus: int
    free_cpus: float | None  # None if its nodes share them all.
    free_memory: float | None


@dataclass(frozen=True)
class Node:
    id: str
    index: int  # 0 is the head.
    running: bool  # Its machine is on.
    address: str | None  # A rented container has none.
    gpus: list[str]
    gone: bool  # Its machine no longer exists.
    reclaim_at: datetime | None  # When it is, or was, preempted.


@dataclass(frozen=True)
class Cluster:
    name: str
    status: str  # INIT, UP, UNREACHABLE, AUTOSTOPPING, STOPPED or TERMINATED
    wanted: str  # The status it is heading for.
    reason: str | None
    num_nodes: int
    machine: Machine | None
    hourly_price: float  # Dollars, for all its machines that are running now.
    nodes: list[Node]
    ports: list[str]  # Of its head node, as 80 or 8000-8010.
    autostop: Autostop | None
    managed_by: str | None  # Such as `job 12`, `pool p` or `service s`, which alone may change it.
    created_at: datetime
    id: str
    owner: str
    workspace: str


class Outcome:
    """What the status of a job or a task means."""

    status: str

    @property
    def finished(self) -> bool:
        return self.status in ("SUCCEEDED", "CANCELLED") or self.status.startswith("FAILED")

    @property
    def succeeded(self) -> bool:
        return self.status == "SUCCEEDED"


@dataclass(frozen=True)
class Job(Outcome):
    id: int  # Its number on the cluster.
    name: str | None
    cluster: str
    status: str
    reason: str | None  # Why it waits, or why it ended as it did.
    priority: int
    num_nodes: int
    accelerators: dict[str, float] | None
    attempt: int  # The number of its latest, or 0.
    recoveries: int
    ranks: int  # How many logs it has.
    exit_code: int | None
    failed_rank: int | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    uid: str
    cluster_id: str
    request_id: str | None
    owner: str
    workspace: str


@dataclass(frozen=True)
class Endpoint:
    port: str  # On the head node, as 80 or 8000-8010.
    address: str | None  # HOST:PORT, or a URL.
    note: str | None  # Who can reach it, or why nobody can.


@dataclass(frozen=True)
class ProviderPart:
    """A host, a context, a Slurm cluster or a region."""

    region: str
    host: str | None
    works: bool | None  # None until it has answered.
    detail: str
    hint: str | None


@dataclass(frozen=True)
class Provider:
    name: str
    enabled: bool
    detail: str
    hint: str | None
    lacks: str | None  # For a cloud: sdk, credentials, permissions or quota.
    chosen: str  # always, when_named, or last_resort: also when nothing else is enabled.
    simulated: bool
    hosts: list[Host]
    parts: list[ProviderPart]


@dataclass(frozen=True)
class ServerInfo:
    endpoint: str
    version: str
    user: str
    role: str
    token_id: str | None  # None for the built-in administrator's.
    token_expires_at: datetime | None
    token_is_capped: bool  # To a role or a workspace.
    workspaces: list[str]
    shared: bool  # A personal server admits only its owner.
    pids: dict[str, int] | None  # The standalone server's processes, by name.


def parse(kind: type[Resource], data: Json) -> Resource:
    return kind(**{f.name: _value(f.type, data.get(f.name)) for f in fields(kind)})  # type: ignore[arg-type]


def _value(kind: Any, value: Any) -> Any:
    if value is None or kind is Any:
        return value
    if isinstance(kind, UnionType):
        kind = kind.__args__[0]
    if isinstance(value, list):
        return [_value(kind.__args__[0], item) for item in value]
    if kind is datetime:
        return datetime.fromisoformat(value)
    if (
        getattr(kind, "__name__", None) == "Decimal"
    ):  # By name, since most commands need not load its module.
        return kind(str(value))
    return parse(cast(type, kind), value) if is_dataclass(kind) else value
