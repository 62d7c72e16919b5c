"""The job-controller's own view of a managed job and its tasks, as plain values."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

from skybus_jobs.deadlines import SpotHistory
from skybus_jobs.pools.records import Share
from skybus_jobs.records import Attempt
from skybus_shared.contracts.attempts import Phase
from skybus_shared.contracts.base import Model
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.managed import (
    AttemptOutcome,
    Blueprint,
    ManagedJob,
    ManagedStatus,
    Step,
    TaskAttempt,
)
from skybus_shared.contracts.placement import Machine, Steer


class Stage(StrEnum):
    """Only active tasks are read on each pass, so a large sweep costs no more than a small one."""

    WAITING = "WAITING"  # For other tasks, or for its turn.
    QUEUED = "QUEUED"  # For a seat in its pool.
    ACTIVE = "ACTIVE"  # It has, or is getting or giving back, a cluster or a seat.
    ENDED = "ENDED"


class Hold(BaseModel):
    """A cluster that a task has asked for."""

    cluster_id: str
    name: str
    asked_at: datetime
    spot: bool | None = None  # As a deadline has it. None is as the task says.
    steer: Steer | None = None
    up_at: datetime | None = None
    released: str | None = None  # Why.


class Leaving(Model):
    """We end the attempt at this moment, and it has been warned."""

    outcome: AttemptOutcome
    why: str
    at: datetime


class Memory(BaseModel):
    """What a task carries from pass to pass. Times are in seconds."""

    holds: list[Hold] = []
    leaving: Leaving | None = None
    attempt_at: datetime | None = None  # When the present attempt was sent to its nodes.
    has_run: bool = False  # Since it was submitted, or retried.
    restarts: int = 0  # Those that count towards max_restarts_on_errors.
    losses: int = 0  # In a row, with no preemption to explain them and no checkpoint between.
    refusals: int = 0  # Launches in a row that were given up.
    stumbles: int = 0  # Attempts and clusters in a row that were soon over.
    resume_at: datetime | None = None
    spent: float = 0  # Towards max_duration.
    work_saved: float = 0  # What its ended attempts did, up to their last checkpoints.
    first_start: float | None = None  # From asking for a cluster to `run`...
    longest_start: float = 0  # ...and the longest that has taken.
    longest_gap: float = 0  # Between checkpoints.
    on_demand_price: float | None = None  # For one node, an hour.
    on_demand_cost: float | None = None  # Of the same work, once it has succeeded.
    spot_price: float | None = None
    has_no_spot: bool = False
    spot_history: SpotHistory = SpotHistory()
    try_spot_at: datetime | None = None


@dataclass
class JobRecord:
    published: ManagedJob
    pool_uid: str | None
    parent_uid: str | None
    secrets_id: str | None  # None once it no longer needs them.
    cancelled: str | None  # Why, once all of it is.
    begun_at: datetime  # Of its submission or its last retry. Deadlines count from here.
    resync_at: datetime | None  # When all its orders are sent again. None while it only runs.
    expired: bool  # Its checkpoints, secrets and uploads are no longer kept.
    traceparent: str | None


@dataclass
class TaskRecord:
    uid: str
    job_uid: str
    index: int
    step: int
    copy: int  # Its number among those of its step.
    name: str | None
    version: int = 1
    stage: Stage = Stage.WAITING
    status: ManagedStatus = ManagedStatus.PENDING
    reason: str | None = None
    cancelled: str | None = None  # Why, once it is.
    cancel_at: datetime | None = None  # Until then it may checkpoint.
    attempts: int = 0
    recoveries: int = 0
    exit_code: int | None = None
    cluster: str | None = None
    machine: Machine | None = None
    checkpoint_at: datetime | None = None
    cost: float = 0
    saved: float | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    memory: Memory | None = None  # None until it has been active.


@dataclass(frozen=True)
class Seat:
    """The pool's answer, if it has given one."""

    share: Share | None = None
    refusal: str | None = None
    evict_at: datetime | None = None


@dataclass(frozen=True)
class Group:
    """What a task knows of the others that it runs beside."""

    peers: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True  # Each has its addresses.
    leader: str | None = None  # The uid of the task that goes first, while none has a place.
    steer: Steer | None = None


@dataclass(frozen=True)
class Scene:
    """What is the same for all of a job's tasks in one pass."""

    job: JobRecord
    blueprint: Blueprint
    clusters: dict[str, Cluster]
    now: datetime
    group: Group = Group()


@dataclass
class Turn:
    """One task in one pass: how it stands, and what is to be done about it."""

    task: TaskRecord
    step: Step
    memory: Memory
    attempt: Attempt | None = None  # The one that has not ended.
    seat: Seat | None = None
    ended: TaskAttempt | None = None
    orders: list[Hold] = field(default_factory=list)  # To be sent to the provisioner.
    forgotten: list[str] = field(default_factory=list)  # Clusters that are gone.
    leaves_seat: bool = False
    refused_by: dict[str, str] = field(default_factory=dict)  # A cluster that could not start it.
    asks_seat: bool = False
    notes: list[str] = field(default_factory=list)
    look_at: datetime | None = None

    def look_again(self, moment: datetime) -> None:
        self.look_at = min(moment, self.look_at or moment)

    def show(self, status: ManagedStatus, reason: str | None) -> None:
        self.task.status, self.task.reason = status, reason

    def end(self, status: ManagedStatus, reason: str | None, moment: datetime) -> None:
        self.show(status, reason)
        self.task.ended_at = moment

    def release(self, hold: Hold, why: str) -> None:
        if hold.released is None:
            hold.released = why
            self.orders.append(hold)

    @property
    def is_settled(self) -> bool:
        """It waits for no answer but its attempt's outcome, or has ended."""
        if self.attempt is None:
            return self.task.stage is not Stage.ACTIVE
        is_running = all(rank.phase >= Phase.RUN for rank in self.attempt.progress)
        others = [h for h in self.memory.holds if h is not self.in_use or h.released]
        return is_running and not (self.attempt.stopping or others)

    @property
    def in_use(self) -> Hold | None:
        """The cluster that its attempt is on."""
        on = self.attempt and self.attempt.cluster_id
        return next((hold for hold in self.memory.holds if hold.cluster_id == on), None)

    @property
    def coming(self) -> Hold | None:
        """The cluster for its next attempt."""
        others = (hold for hold in self.memory.holds if hold is not self.in_use)
        return next((hold for hold in others if hold.released is None), None)
