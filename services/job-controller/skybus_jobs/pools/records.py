"""The job-controller's own view of a pool, as plain values."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from skybus_jobs.records import Rank
from skybus_shared.contracts.base import Model, Owned
from skybus_shared.contracts.placement import Demand, Machine
from skybus_shared.contracts.pools import Mould, Pool, Scaling, UpdateMode, WorkerStatus


class Share(Model):
    """What a task has of a worker, on each of its nodes."""

    cluster_id: str
    ranks: list[Rank]
    gpus: float
    cpus: float
    memory: float
    writer: str | None = None


class Rest(BaseModel):
    """A worker that could not start a task gets none for a while."""

    why: str
    until: datetime


class Hand(BaseModel):
    """A worker."""

    number: int
    revision: int
    cluster_id: str
    name: str
    created_at: datetime
    status: WorkerStatus = WorkerStatus.PROVISIONING
    reason: str | None = None
    machine: Machine | None = None
    setup_ranks: int = 0  # Once its setup has been sent.
    is_set_up: bool = False
    is_starved: bool = False  # It has waited a while for a machine.
    idle_since: datetime | None = None
    rest: Rest | None = None
    released: str | None = None  # Why.


class Waiter(Owned):
    request_id: str


class PoolState(BaseModel):
    revision: int = 1
    scaling: Scaling
    mode: UpdateMode
    free_only: bool
    hands: list[Hand] = []
    past: list[Hand] = []  # The last few, for their logs.
    last_number: int = 0
    size: int = 0  # How many workers it last wanted.
    shape: Machine | None = None  # Of the latest worker of this revision.
    has_worked: bool = False  # A worker of this revision has been ready.
    failures: int = 0  # Of workers, in a row.
    failure: str | None = None
    resume_at: datetime | None = None
    short_since: datetime | None = None  # Since when it has had too few workers.
    served: list[str] = []  # Owners, the one who last got a seat at the end.
    synced_at: datetime
    waiters: list[Waiter] = []  # For its end.


@dataclass
class PoolRecord:
    removed: bool
    moulds: dict[int, Mould]  # By revision: the present one, and those that workers still have.
    state: PoolState
    published: Pool


@dataclass(frozen=True, eq=False)
class Ask:
    demand: Demand
    alone: bool = False  # Its artifacts would be mixed up with those of a task like it.
    writer: str | None = None  # Its line, if they would be with those of any other line.


@dataclass
class Line:
    """Waiting tasks that are alike: those of one step of one job."""

    job_uid: str
    job_id: int
    step: int
    owner: str
    priority: int
    count: int
    first: list[str]  # The uids of those at its head.
    ask: Ask


@dataclass(frozen=True)
class Sitter:
    """A task that has a seat."""

    task_uid: str
    job_uid: str
    owner: str
    priority: int
    share: Share
    answered_at: datetime
    evict_at: datetime | None = None
