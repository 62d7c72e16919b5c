"""Pools of warm workers, which the job-controller owns."""

import json
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field

from skybus_shared.contracts.attempts import Program
from skybus_shared.contracts.base import Command, Event, Model, Owned, Page, Query
from skybus_shared.contracts.clusters import Hooks, RegistryAccount
from skybus_shared.contracts.placement import Demand, Machine
from skybus_shared.contracts.selection import Selection

MAX_WORKERS = 1000
UpdateMode = Literal["rolling", "blue_green"]


class PoolStatus(StrEnum):
    STARTING = "STARTING"  # No worker is ready yet.
    READY = "READY"
    NO_WORKERS = "NO_WORKERS"  # None is wanted.
    FAILED = "FAILED"  # Its workers keep failing, and no more are launched until it is applied.
    SHUTTING_DOWN = "SHUTTING_DOWN"
    TERMINATED = "TERMINATED"


class WorkerStatus(StrEnum):
    PROVISIONING = "PROVISIONING"
    STARTING = "STARTING"  # Its files and `setup`.
    READY = "READY"
    NOT_READY = "NOT_READY"  # Out of contact, or it could not start a task just now.
    DRAINING = "DRAINING"  # It gets no more jobs, and goes when those that it has are over.
    SHUTTING_DOWN = "SHUTTING_DOWN"
    TERMINATED = "TERMINATED"


class Worker(Model):
    number: int
    revision: int
    status: WorkerStatus
    reason: str | None
    cluster: str
    cluster_id: str
    machine: Machine | None
    created_at: datetime


class Scaling(Model):
    min_workers: int
    max_workers: int
    queue_length_threshold: int = 1
    upscale_delay_seconds: float = 0
    downscale_delay_seconds: float = 1200
    preemption_grace_seconds: float | None = Field(default=None, description="None: never.")


class Pool(Owned):
    uid: str
    name: str
    version: int
    revision: int = Field(description="Grows when what its workers are made from changes.")
    status: PoolStatus
    reason: str | None = None
    resources: str = Field(description="What a worker asks for, in words.")
    scaling: Scaling
    ready_workers: int = 0
    workers: list[Worker] = []
    running: int = Field(default=0, description="Tasks.")
    queued: int = 0
    hourly_price: float = Field(default=0, description="Dollars, for all its workers.")
    created_at: datetime


class PoolEvent(Event, noun="pool", verbs=("created", "changed", *PoolStatus)):
    """A pool and its workers. A change of only `running` or `queued` has no event."""

    data: Pool

    @classmethod
    def of(cls, verb: str, pool: Pool) -> Self:
        return cls.about(pool.uid, pool.version, pool, "job-controller", f"pool.{verb}")


class Mould(Model):
    """What a pool's workers, or a service's replicas, are made from."""

    demand: Demand
    program: Program
    registry: RegistryAccount | None = None
    hooks: Hooks | None = None
    secrets_digest: str | None = None  # Keyed. It tells whether the values have changed.

    def is_like(self, other: "Mould") -> bool:
        """Each request stores its secrets under a new id, which is no change."""

        def content(mould: Mould) -> object:
            text, own_id = mould.model_dump_json(), mould.program.secrets_id
            return json.loads(text.replace(own_id, "") if own_id else text)

        return content(self) == content(other)


class ApplyPool(Command, to="job-controller", name="apply_pool"):
    name: str
    mould: Mould | None  # None keeps the one that it has...
    scaling: Scaling | None  # ...and then `workers` gives it a fixed size.
    workers: int | None
    mode: UpdateMode
    free_only: bool


class RemovePool(Command, to="job-controller", name="remove_pool"):
    name: str


class GetPool(Query[Pool], to="job-controller", name="get_pool"):
    name: str


class ListPools(Query[Page[Pool]], to="job-controller", name="list_pools"):
    only: Selection = Selection()
    after: str | None
    limit: int


class SetupLog(Model):
    """Where a worker's `setup` wrote."""

    pool_uid: str
    job_uid: str
    worker: int
    ranks: int  # 0 until it has begun.
    ended: bool


class GetSetupLog(Query[SetupLog], to="job-controller", name="get_setup_log"):
    name: str
    worker: int | None  # None is the latest.
