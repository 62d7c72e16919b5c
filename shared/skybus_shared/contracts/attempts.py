"""Attempts: what the job-controller wants run on nodes, and what the provisioner saw of it."""

from datetime import datetime
from enum import IntEnum

from skybus_shared.contracts.base import Command, Model
from skybus_shared.link.protocol import Outcome


class Upload(Model):
    manifest: str
    destination: str


class Checkout(Model):
    url: str
    ref: str | None
    destination: str


class Program(Model):
    """What a job does on a node, in order: files, `setup`, `run`."""

    files: list[Upload | Checkout]
    setup: str | None
    run: str | None
    envs: dict[str, str]
    secrets_id: str | None  # The values stay with the gateway until a node needs them.

    @property
    def prepares(self) -> bool:
        return bool(self.files or self.setup)


class Share(Model):
    """One node's part in an attempt."""

    node_id: str
    rank: int
    setup_env: dict[str, str]
    run_env: dict[str, str] | None  # None on a node that only gets the files and `setup`.


class AssignAttempt(Command, to="provisioner", name="assign_attempt"):
    """The whole wanted state of an attempt. It is sent again, a version higher, on each change."""

    id: str
    version: int
    job_uid: str
    job_id: int
    epoch: int
    cluster_id: str
    program: Program
    setup_env: dict[str, str]
    run_env: dict[str, str]
    shares: list[Share]
    run_allowed: bool
    cancel: bool


class Phase(IntEnum):
    ASSIGNED = 0
    IMAGE = 1
    FILES = 2
    SETUP = 3
    READY = 4  # Prepared, and waiting for the other nodes.
    RUN = 5


class Progress(Model):
    phase: Phase = Phase.ASSIGNED
    outcome: Outcome | None = None
    exit_code: int | None = None
    reason: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None

    def is_news_to(self, known: "Progress") -> bool:
        return known.outcome is None and (self.outcome is not None or self.phase > known.phase)


class RecordProgress(Command, to="job-controller", name="record_progress"):
    cluster_id: str
    attempt_id: str
    rank: int
    progress: Progress
