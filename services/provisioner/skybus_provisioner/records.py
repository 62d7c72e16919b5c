"""The provisioner's own view of a cluster: its rows, as plain values."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.protocol import Fault, Instance, NodeRef
from skybus_provisioner.providers.volumes import NodeVolume
from skybus_shared.contracts.attempts import Checkout, Keeping, Notice, Progress, Upload
from skybus_shared.contracts.base import Model, Owned, Ownership, Problem, now
from skybus_shared.contracts.buckets import BucketUse
from skybus_shared.contracts.budgets import BudgetUse
from skybus_shared.contracts.clusters import (
    AutostopRule,
    Cluster,
    ClusterStatus,
    Hooks,
    RegistryAccount,
)
from skybus_shared.contracts.logs import LogTags
from skybus_shared.contracts.placement import Demand, Machine, Shortage
from skybus_shared.spec import Resources

# The kinds of reconciler.
CLUSTER = "cluster"
LINK = "link"
BUDGET = "budget"
BUCKET_HOLDER = "bucket_holder"


class NodeState(StrEnum):
    NEW = "NEW"  # Its launch key is saved. No machine has been seen under it.
    QUEUED = "QUEUED"  # It exists, and waits for its hardware.
    RUNNING = "RUNNING"
    HALTING = "HALTING"  # Being stopped or terminated. It gets no more links.
    STOPPED = "STOPPED"
    GONE = "GONE"  # The provider has said so.


class Role(StrEnum):
    MEMBER = "MEMBER"
    JOINING = "JOINING"  # Of a resize. It gets no work until all the new nodes are up.
    RETIRED = "RETIRED"  # To be terminated, whatever becomes of its cluster.


class Effort(Model):
    """How the getting of a cluster's machines is going."""

    retry_until_up: bool = False
    free_only: bool = False
    question: int = 0  # The number of the last one that the optimizer was asked.
    is_trying: bool = False  # Its history has an open try.
    tried: list[Shortage] = []  # In this round.
    looks_again: bool = False  # Nothing fitted, but what we knew of the hosts may have been old.
    rounds: int = 0
    retry_at: datetime | None = None
    why_waiting: str | None = None
    awaiting: str | None = None  # What a call that is unfinished is waiting for.
    awaiting_since: datetime | None = None
    resting: bool = False  # Until then its nodes are kept stopped, as not all of them would start.
    purge: bool = False  # Nodes that cannot be terminated are forgotten.
    silence: tuple[datetime, datetime] | None = None  # First and last seen running with no link.


class Waiter(Owned):
    """An API request that is answered once the cluster has this status."""

    request_id: str
    status: ClusterStatus
    since: datetime
    traceparent: str | None
    problem: Problem | None = None  # A failed launch is answered once it has been cleaned up.
    resizes: bool = False  # It also waits for the nodes to have joined or left.


@dataclass
class NodeRecord:
    id: str  # Also its launch key.
    cluster_id: str
    index: int
    state: NodeState = NodeState.NEW
    role: Role = Role.MEMBER
    called_at: datetime | None = None  # While set, its key may have left something to terminate.
    settles_at: datetime | None = None  # Until then, a machine may exist though it is not found.
    instance: Instance | None = None
    linked: bool = False
    link_error: str | None = None
    tunnels: int = 0
    agent: str | None = None  # Its release.
    unknown_jobs: int | None = 0  # That it runs and a restored backup lacks. None until it says.
    failures: int = 0  # Launches that came to nothing, also under the keys that it replaces.
    deletes: int = 0  # How many the provider has accepted.
    reclaim_at: datetime | None = None
    usage_id: str | None = None  # Of its open interval, while it runs...
    site: str | None = None
    rest_id: str | None = None  # ...and while it is stopped.
    state_since: datetime = field(default_factory=now)

    @property
    def is_cleared(self) -> bool:
        return self.state is NodeState.GONE and self.called_at is None

    def ref(self, machine: Machine) -> NodeRef:
        return NodeRef(key=self.id, region=machine.region, zone=machine.zone, site=self.site)

    @property
    def engines(self) -> list[str]:
        return self.instance.engines if self.instance else []

    @property
    def fault(self) -> Fault | None:
        return self.instance.fault if self.instance else None


class Ports(Model):
    """What became of the ports that a cluster's head node should have open."""

    opened: list[str] = []
    error: str | None = None


class Groundwork(Model):
    """What a provider may have made for a cluster in one region, besides its machines."""

    cloud: str
    region: str | None
    note: str
    account: str = ""


class Ceiling(Model):
    """The most that a budget's users can hold: its last reading, and all admitted since."""

    at: datetime
    used: BudgetUse
    rate: Decimal


class Ticket(Model):
    """A cluster's place in the queue of a budget that has no room for it."""

    budget_id: str
    why: str
    gpus: Decimal  # More than it holds.
    hourly_dollars: Decimal
    priority: int
    since: datetime


class Holder(NamedTuple):
    """Whose buckets a cluster uses: its own, or those of its managed job, pool or service."""

    workspace: str
    name: str  # `cluster NAME ID`, or as in `managed_by`.

    @property
    def key(self) -> str:
        """A lease's key is one word of a subject."""
        return f"{self.workspace}/{self.name.encode().hex()}"

    @classmethod
    def of(cls, key: str) -> "Holder":
        workspace, _, name = key.partition("/")
        return cls(workspace, bytes.fromhex(name).decode())


@dataclass
class ClusterRecord:
    id: str
    owner: str
    workspace: str
    name: str
    created_at: datetime
    demand: Demand
    idle_since: datetime
    deadline: datetime | None = None  # Of its present wait, counted from when the work began.
    machine: Machine | None = None  # Of all its nodes. It changes only while there are none.
    account: str = ""  # That the machine was chosen in, as `Providers.account` gives it.
    resources: Resources | None = None  # The alternative that the machine meets.
    registry: RegistryAccount | None = None
    clone_of: NodeRef | None = None
    groundwork: list[Groundwork] = field(default_factory=list)
    uses_volumes: bool = False  # It has some that it must let go of, or wait to be deleted.
    volumes: list[NodeVolume] = field(default_factory=list)  # Once they all exist.
    ports: Ports = field(default_factory=Ports)
    effort: Effort = field(default_factory=Effort)
    wanted: ClusterStatus = ClusterStatus.UP
    why_wanted: str | None = None
    status: ClusterStatus = ClusterStatus.INIT
    status_since: datetime = field(default_factory=now)
    was_up: bool = False
    trouble: str | None = None  # The provider's last error, while it is being retried.
    autostop: AutostopRule | None = None
    autostopped: bool = False
    stops: int = 0
    desired_version: int = 1  # Of the state that its agents are sent.
    waiters: list[Waiter] = field(default_factory=list)
    managed_by: str | None = None
    hooks: Hooks | None = None
    hook_runs: int = 0
    problem: Problem | None = None  # Why its launch was given up.
    cost: float = 0
    job_name: str | None = None
    task_uid: str | None = None
    refusable: bool = True  # By a budget. If not, it waits.
    # What budgets count: the nodes that are on or may come on, and their GPUs and price.
    held_nodes: int = 0
    held_gpus: Decimal = Decimal(0)
    held_price: Decimal = Decimal(0)
    ticket: Ticket | None = None
    published: Cluster | None = None  # What others were last told.

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.workspace, self.owner)

    @property
    def holder(self) -> Holder:
        return Holder(self.workspace, self.managed_by or f"cluster {self.name} {self.id}")

    def ownership(self) -> Ownership:
        return {"owner": self.owner, "workspace": self.workspace}


class Script(Model):
    """What one node does in an attempt."""

    job_id: int
    era: int = 0  # After a restore, jobs get numbers that the node has seen before.
    in_container: bool = False
    files: list[Upload | Checkout | BucketUse]
    setup: str | None
    run: str | None
    envs: dict[str, str]
    setup_env: dict[str, str]
    run_env: dict[str, str]
    secrets_id: str | None
    secret_names: list[str] | None = None
    max_seconds: float | None = None
    keeping: Keeping | None = None
    port: int | None = None
    api_access: bool = False
    tags: LogTags = LogTags()


@dataclass
class Assignment:
    attempt_id: str
    node_id: str
    cluster_id: str
    owner: str
    workspace: str
    job_uid: str
    epoch: int
    rank: int
    version: int
    run_allowed: bool
    cancel: bool
    script: Script | None  # Dropped once it is done.
    progress: Progress
    done: bool  # Its outcome and its output are delivered. The row stays, to outlive repeats.
    traceparent: str | None
    notice: Notice | None = None
    peers: dict[str, str] = field(default_factory=dict)
    is_hook: bool = False  # Ours, and not a job's. It runs on while its cluster shuts down.
    job_id: int = 0  # Also 0 for a pool's own setup.
    job_name: str | None = None
    gpus: int = 0
    changed_at: datetime = field(default_factory=now)

    def ownership(self) -> Ownership:
        return {"owner": self.owner, "workspace": self.workspace}
