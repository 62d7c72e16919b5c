"""The job-controller's own view of a job and its attempt, as plain values."""

from dataclasses import dataclass

from skybus_shared.contracts.attempts import Phase, Progress
from skybus_shared.contracts.base import Model
from skybus_shared.contracts.jobs import Job

QUEUE = "queue"  # The kind of reconciler, keyed by a cluster's id.


class Needs(Model):
    """What the scheduler must know of a job's program."""

    gpus: float  # On each node: a fraction of one, or a whole number.
    runs: bool
    prepares: bool  # It has files or a `setup`, and those go to every node of the cluster.
    sets_up: bool  # It comes from a launch, and later jobs count on what it prepares.
    stops: int  # The cluster's count when the job was accepted. One more stop ends the job.


class Rank(Model):
    """One node of an attempt. Those that run come first."""

    node_id: str
    runs: bool
    gpus: list[str] = []
    progress: Progress = Progress()


@dataclass(frozen=True)
class Attempt:
    id: str
    job_uid: str
    epoch: int
    version: int
    run_allowed: bool
    stopping: bool
    ranks: list[Rank]

    @property
    def is_prepared(self) -> bool:
        """Every node has its files, and has been through `setup`."""
        return all(
            rank.progress.phase >= Phase.READY or rank.progress.outcome == "succeeded"
            for rank in self.ranks
        )


@dataclass
class Entry:
    """An unfinished job in its cluster's queue."""

    job: Job
    needs: Needs
    cancelled: str | None  # Why, once it is.
    traceparent: str | None
    attempt: Attempt | None
