"""The provisioner's account of machines: what was tried, what ran, and what was found astray."""

from datetime import datetime
from typing import Generic, Literal, Self

from pydantic import Field

from skybus_shared.contracts.base import Event, Item, Model, Owned, Page, Query
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.placement import Machine
from skybus_shared.money import Exact

EndedBy = Literal["stop", "start", "termination", "preemption", "loss"]


class Try(Model):
    """One go at getting machines in one place."""

    purpose: Literal["launch", "start", "resize"]
    machine: Machine
    num_nodes: int
    started_at: datetime
    ended_at: datetime | None = None
    outcome: Literal["up", "capacity", "quota", "rejection", "failure", "cancelled"] | None = None
    reason: str | None = None


class Usage(Owned):
    """A stretch of time in which one node ran or was stopped, or a billed volume existed."""

    id: str
    state: Literal["running", "stopped", "volume"]
    cluster_id: str | None = Field(description="None for a lasting volume.")
    cluster: str | None
    volume: str | None = None
    managed_by: str | None = Field(description="As `job 7`, `pool NAME` or `service NAME`.")
    job_name: str | None
    labels: dict[str, str]
    node_id: str | None
    node_index: int | None
    instance_id: str
    machine: Machine = Field(description="With the prices of that time.")
    hourly_price: Exact = Field(description="Dollars: its disk, and its machine if that runs.")
    started_at: datetime
    ended_at: datetime | None = None
    ended_by: EndedBy | None = None


class Stint(Model):
    """A job's time on one node of a cluster or a pool, which other jobs may share."""

    attempt_id: str
    node_id: str
    job_id: int
    job_name: str | None
    gpus: int
    started_at: datetime
    ended_at: datetime | None


class Mark(Model):
    """A place in the order in which rows last changed."""

    changed_at: datetime
    id: str = ""


class Changes(Model, Generic[Item]):
    items: list[Item]
    next: Mark | None  # None if there are no more.
    settled: Mark  # Whatever changes from now on comes after this.


class ListUsage(Query[Changes[Usage]], to="provisioner", name="list_usage"):
    """Of every workspace."""

    after: Mark | None


class ListStints(Query[Changes[Stint]], to="provisioner", name="list_stints"):
    after: Mark | None


class UsageEvent(Event, noun="usage", verbs=("started", "ended")):
    """A stretch of a node's or a volume's time. Billing is made of these."""

    data: Usage

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(
            source="/skybus/provisioner",
            type=f"skybus.usage.{'ended' if usage.ended_at else 'started'}",
            subject=usage.id,
            entityversion=2 if usage.ended_at else 1,
            **usage.ownership(),
            data=usage,
        )


class History(Model):
    name: str
    cluster: Cluster = Field(description="The one that has the name, or else had it last.")
    tries: list[Try] = Field(description="The last 500, oldest first.")
    usage: list[Usage] = Field(description="The last 1,000 times that one ran, oldest first.")
    cost: float = Field(description="Dollars, for all the time that its nodes have run.")


class GetHistory(Query[History], to="provisioner", name="get_history"):
    name: str


class Stray(Owned):
    """A machine with this installation's tag that no record knows."""

    cloud: str
    region: str | None
    zone: str | None
    site: str | None = Field(default=None, description="The provider's own note of where it is.")
    key: str
    instance_id: str
    cluster_name: str | None = Field(description="As its tags say.")
    found_at: datetime
    remove_at: datetime | None = Field(description="None while it is held, after a restore.")
    remove_now: bool = Field(default=False, description="An administrator has said so.")
    removed_at: datetime | None = None
    error: str | None = Field(default=None, description="Why its removal has not gone through.")

    def fate(self) -> str:
        if self.remove_at is None:
            return "A backup was restored, so it stays until `skybus strays remove`"
        return f"It will be removed at {self.remove_at:%Y-%m-%d %H:%M} UTC"


class StrayEvent(Event, noun="stray", verbs=("found", "removed")):
    """A leaked machine: it has this installation's tag, and no record."""

    data: Stray

    @classmethod
    def of(cls, stray: Stray) -> Self:
        return cls(
            source="/skybus/provisioner",
            type=f"skybus.stray.{'removed' if stray.removed_at else 'found'}",
            subject=f"{stray.cloud}/{stray.key}",
            entityversion=2 if stray.removed_at else 1,
            **stray.ownership(),
            data=stray,
        )


class ListStrays(Query[Page[Stray]], to="provisioner", name="list_strays"):
    removed: bool  # Also those that are gone.
    all_workspaces: bool  # The one that a stray's tags name may be as unknown as the machine.
    infra: str | None = None
    after: str | None
    limit: int


class SettleStrays(Query[Page[Stray]], to="provisioner", name="settle_strays"):
    remove: list[str] = []  # Instance ids.
    resume: bool = False  # Those found from now on are no longer held.


class Agents(Model):
    releases: dict[str, int]  # How many running nodes have each.


class CountAgents(Query[Agents], to="provisioner", name="count_agents"):
    seconds = 2


class SimInstance(Model):
    """A machine, as the simulated cloud itself knows it."""

    id: str
    name: str = Field(description="The cluster that its tags name.")
    status: Literal["RUNNING", "STOPPED", "TERMINATED", "PREEMPTED"]
    key: str
    region: str
    zone: str
    instance_type: str
    use_spot: bool
    hourly_price: float
    tags: dict[str, str]
    created_at: datetime
    reclaim_at: datetime | None
    ended_at: datetime | None
    cost: float = Field(description="Simulated dollars so far, with its disk.")


class ListSimInstances(Query[Page[SimInstance]], to="provisioner", name="list_sim_instances"):
    ended: bool
    after: str | None
    limit: int


class PreemptSimInstances(Query[Page[SimInstance]], to="provisioner", name="preempt_sim"):
    """Plays the cloud's part, so it changes nothing of ours and is not stored."""

    seconds = 60

    names: list[str] | None  # Ids of instances, or names of clusters. None is all.
    notice_seconds: float
