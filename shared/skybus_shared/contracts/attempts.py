"""Attempts: what the job-controller wants run on nodes, and what the provisioner saw of it."""

from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from skybus_shared.contracts.base import Command, Model, Query
from skybus_shared.contracts.buckets import BucketUse
from skybus_shared.contracts.logs import LogTags
from skybus_shared.link.protocol import Outcome

ENDED_STAGE = 2**31 - 1


def secret_file_name(name: str, path: str) -> str:
    """Among a job's secrets, one that is a file is named for its path, as no variable can be."""
    return f"{name}:{path}"


def path_of_secret(name: str) -> str | None:
    return name.partition(":")[2] or None


WORKDIR = "~/sky_workdir"


class Upload(Model):
    manifest: str
    destination: str


class Checkout(Model):
    url: str
    ref: str | None
    destination: str


class Input(Model):
    """The artifacts of a task that has ended."""

    job_uid: str
    folder: str  # Where they go, under SKYBUS_INPUTS_DIR.


class Keeping(Model):
    """What outlives a managed task's nodes."""

    checkpoint_seconds: float  # Between timed saves.
    artifacts: list[str] = []
    only_new: bool = False  # Other tasks have used their paths, so older files are not its own.
    inputs: list[Input] = []


class Program(Model):
    """What a job does on a node, in order: files, `setup`, `run`."""

    files: list[Upload | Checkout | BucketUse]
    setup: str | None
    run: str | None
    envs: dict[str, str]
    secrets_id: str | None  # The values stay with the gateway until a node needs them.
    secret_names: list[str] | None = None  # Those of them that it gets, if not all.
    max_seconds: float | None = None  # The node ends it after this long.
    keeping: Keeping | None = None
    port: int | None = None  # It is a replica, whose server declares this one; or 0.
    api_access: bool = False  # It gets a token, and a way to the gateway.

    @property
    def prepares(self) -> bool:
        return bool(self.files or self.setup)

    @property
    def uploads(self) -> list[Upload]:
        """All that it needs from the server's object store."""
        sources = [
            Upload(manifest=source.manifest, destination=f"the bucket at {each.destination}")
            for each in self.files
            if isinstance(each, BucketUse)
            for source in each.sources
        ]
        return [*(each for each in self.files if isinstance(each, Upload)), *sources]


class Share(Model):
    """One node's part in an attempt."""

    node_id: str
    rank: int
    setup_env: dict[str, str]
    run_env: dict[str, str] | None  # None on a node that only gets the files and `setup`.


class Notice(Model):
    """The attempt will be ended, and should checkpoint."""

    why: str
    at: datetime


class AssignAttempt(Command, to="provisioner", name="assign_attempt"):
    """The whole wanted state of an attempt. It is sent again, a version higher, on each change."""

    bundled = True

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
    notice: Notice | None = None
    peers: dict[str, str] = {}  # Host names that its scripts can resolve, and their addresses.
    tags: LogTags = LogTags()


class Phase(IntEnum):
    ASSIGNED = 0
    MOUNTS = 1
    IMAGE = 2
    FILES = 3
    SETUP = 4
    READY = 5  # Prepared, and waiting for the other nodes.
    RUN = 6
    SAVE = 7  # Its scripts are over, and its checkpoint and artifacts are on their way.


class Progress(Model):
    phase: Phase = Phase.ASSIGNED
    outcome: Outcome | None = None
    exit_code: int | None = None  # Known from SAVE on, unless it was interrupted.
    reason: str | None = None
    started_at: datetime | None = None
    ran_at: datetime | None = None  # When `run` began.
    ended_at: datetime | None = None
    saves: int = 0  # How many checkpoints this attempt has stored...
    saved_at: datetime | None = None  # ...and when the job wrote the last of them.
    warned: bool = False  # It was given a notice, or its node was preempted with none.
    timed_out: bool = False  # It failed by reaching `max_seconds`.
    ports: list[int] = []  # The one that a replica was given, and then any that it took instead.
    proof_port: int | None = None

    @property
    def stage(self) -> int:
        """Grows with each piece of news."""
        return (
            ENDED_STAGE if self.outcome else self.phase + self.saves + self.warned + len(self.ports)
        )

    def is_news_to(self, known: "Progress") -> bool:
        return self.stage > known.stage


class RecordProgress(Command, to="job-controller", name="record_progress"):
    bundled = True

    cluster_id: str
    attempt_id: str
    rank: int
    progress: Progress


class Standing(NamedTuple):
    """How far one side has got with an attempt."""

    attempt_id: str
    version: int
    cluster_version: int
    outcomes: int  # Of its ranks.


class Standings(Model):
    items: list[Standing]


class ListStandings(Query[Standings], to="provisioner", name="list_standings"):
    """Of attempts in any workspace. Those that it has not heard of are left out."""

    attempt_ids: list[str]
