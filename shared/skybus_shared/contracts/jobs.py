"""Jobs, which the job-controller owns."""

from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import Field

from skybus_shared.contracts.attempts import Program
from skybus_shared.contracts.base import Command, Event, Model, Owned, Page, Query
from skybus_shared.contracts.clusters import Cluster
from skybus_shared.contracts.volumes import VolumeMount
from skybus_shared.spec import Resources

JOB_SIGNAL = "job"  # Keyed by a job's uid: its state changed.
MAX_JOB_ID = 2**31 - 1


class JobStatus(StrEnum):
    PENDING = "PENDING"
    SETTING_UP = "SETTING_UP"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_DRIVER = "FAILED_DRIVER"
    CANCELLED = "CANCELLED"

    @property
    def is_final(self) -> bool:
        return self not in (JobStatus.PENDING, JobStatus.SETTING_UP, JobStatus.RUNNING)


class Listening(Model):
    port: int
    proof_port: int = Field(description="Whoever connects to it is sent the job's uid.")


class Job(Owned):
    id: int = Field(description="Its number on the cluster.")
    uid: str = Field(description="Unique among all jobs.")
    name: str | None
    version: int
    cluster: str
    cluster_id: str
    request_id: str | None
    status: JobStatus
    reason: str | None = Field(description="Why it waits, or why it ended as it did.")
    priority: int
    num_nodes: int
    accelerators: dict[str, float] | None = Field(description="For each node.")
    attempt: int = Field(description="The number of its latest, or 0.")
    recoveries: int
    ranks: int = Field(description="Nodes in its last attempt, with those that only prepare.")
    exit_code: int | None
    failed_rank: int | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    listening: Listening | None = Field(default=None, description="If it is a service's replica.")
    managed_by: str | None = Field(default=None, description="That service.")


class JobEvent(Event, noun="job", verbs=("submitted", "changed", *JobStatus)):
    """A job in a cluster's queue. The verb is its new status, if it has one."""

    data: Job

    @classmethod
    def of(cls, verb: str, job: Job) -> Self:
        return cls.about(job.uid, job.version, job, "job-controller", f"job.{verb}")


class SubmitJob(Command, to="job-controller", name="submit_job"):
    uid: str
    name: str | None
    cluster_name: str
    cluster: Cluster | None  # As the sender last saw it, in case its events are still on the way.
    resources: list[Resources]
    num_nodes: int
    priority: int
    program: Program
    volumes: list[VolumeMount] = []  # Those that its cluster must have.
    sets_up: bool  # It comes from a launch: later jobs wait for its files and `setup`.
    cancelled: str | None = None  # Why, if it was cancelled while its cluster started.
    managed_by: str | None = None  # From the holder of its cluster, which may send it again.


class CancelJobs(Command, to="job-controller", name="cancel_jobs"):
    """Cancels these ids, or all of the caller's, or everyone's, or else the caller's latest."""

    cluster_name: str
    ids: list[int]
    all: bool
    all_users: bool


class WithdrawJob(Command, to="job-controller", name="withdraw_job"):
    """Takes back a submission, whether or not its command has arrived yet."""

    command_id: str
    uid: str


class GetJob(Query[Job], to="job-controller", name="get_job"):
    cluster_name: str
    id: int | None  # None is the latest.
    uid: str | None = None  # Holds on to one job, also when the cluster's name is reused.


class ListJobs(Query[Page[Job]], to="job-controller", name="list_jobs"):
    cluster_name: str
    all_users: bool
    skip_finished: bool
    after: int | None
    limit: int
