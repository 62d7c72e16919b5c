"""What the server tells about plans and prices."""

from dataclasses import dataclass
from datetime import datetime

from skybus._resources import Machine


@dataclass(frozen=True)
class PriceSource:
    cloud: str
    origin: str  # starter, download, import, provider or config
    dated: datetime | None  # None for prices that are read live.
    estimate: bool


@dataclass(frozen=True)
class Candidate(Machine):
    launchable: bool  # False where the server has only the prices.
    list_price: float | None  # Before a discount, if one applies.
    estimate: bool
    hours: float
    cost: float  # Dollars: all nodes for that time, and its data.
    transfer_cost: float
    notes: list[str]
    why: str | None  # Why it lost, or what it would change.


@dataclass(frozen=True)
class PassedOver:
    place: str
    why: str


@dataclass(frozen=True)
class TaskPlan:
    name: str | None
    num_nodes: int
    choice: Candidate | None
    alternatives: list[Candidate]
    passed_over: list[PassedOver]
    nearest: list[Candidate]  # If nothing fits: what nearly does.
    problem: dict[str, str | None] | None  # `code`, `detail` and `hint`
    may_free_up: bool  # If nothing fits: something would, but is taken or out of reach.


@dataclass(frozen=True)
class Plan:
    tasks: list[TaskPlan]
    minimize: str
    cost: float | None
    hours: float | None
    prices: list[PriceSource]
    warnings: list[str]

    @property
    def fits(self) -> bool:
        return all(task.choice for task in self.tasks)


@dataclass(frozen=True)
class LaunchPlan(Plan):
    reuses: str | None  # The cluster, if it exists.
    added_nodes: int  # How many machines the launch would switch on.
    removed_nodes: int  # How many a resize would terminate.


@dataclass(frozen=True)
class JobPlan(Plan):
    """A job for a pool has no `tasks`. One with a deadline is priced on demand."""

    copies: list[int]  # How many times each task runs.
    at_once: int  # The most clusters that it has at a time.
    schedule: str | None  # The cron line by which it repeats.


@dataclass(frozen=True)
class PoolPlan(Plan):
    """For one worker."""

    workers: int  # The most that it may have.


@dataclass(frozen=True)
class ServicePlan(Plan):
    """For one replica."""

    replicas: int  # The most that the service may want, with its spares.


@dataclass(frozen=True)
class GpuRow:
    """In one place: for rent, on the team's own machines, or on a cluster that is up."""

    name: str
    model: str  # The same for every seller's spelling of `name`.
    count: float
    free: int | None  # None for machines that are for rent.
    hosts: int | None  # How many of the team's own machines are like it.
    gpu_memory: float | None
    cluster: str | None
    cloud: str
    region: str | None
    zone: str | None
    instance_type: str | None
    cpus: float | None
    memory: float | None
    hourly_price: float | None
    spot_hourly_price: float | None
    launchable: bool
    sold_out: bool  # Its cloud has just said so.
    prices: PriceSource | None
