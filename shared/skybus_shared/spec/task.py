"""A task, and the workload that one file describes."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from skybus_shared.spec.errors import Invalid, quote
from skybus_shared.spec.resources import Resources
from skybus_shared.spec.serving import Pool, Service
from skybus_shared.spec.storage import Bucket, GitWorkdir, Volume
from skybus_shared.spec.task_config import TaskConfig
from skybus_shared.spec.timing import Deadline, Schedule
from skybus_shared.spec.values import (
    BY_SHAPE,
    IF_MAP,
    ONE_OR_MANY,
    OTHERWISE,
    Amount,
    Duration,
    FreeMap,
    Name,
    Seconds,
    Section,
    is_url,
    plain,
)

MAX_NODES = 10_000
MAX_SWEEP = 10_000  # Tasks in one job, counting each combination of a matrix.
MAX_ARTIFACTS = 100


def _interval(seconds: float) -> float:
    if seconds < 0.1:
        raise Invalid("must be at least 0.1 seconds")
    return seconds


def _artifact(path: str) -> str:
    if is_url(path) or not path.strip():
        hint = "Write a file, a folder or a glob, such as out/*.pt."
        raise Invalid(f"{quote(path)} is not a path on the node", hint)
    return path


Workdir = Annotated[Annotated[GitWorkdir, IF_MAP] | Annotated[str, OTHERWISE], BY_SHAPE]
Mount = Annotated[Annotated[Bucket, IF_MAP] | Annotated[str, OTHERWISE], BY_SHAPE]
Delay = Annotated[Annotated[dict[str, Seconds], IF_MAP] | Annotated[Seconds, OTHERWISE], BY_SHAPE]
Transfer = Annotated[dict[str, Amount], Field(max_length=1)]
Artifacts = Annotated[
    list[Annotated[str, AfterValidator(_artifact)]], Field(max_length=MAX_ARTIFACTS), ONE_OR_MANY
]
Parallelism = Annotated[int, Field(ge=1, le=1_000_000)]


class ManagedSecret(Section):
    """A reference to a stored secret."""

    name: str
    """The stored secret's."""
    scope: Literal["personal", "workspace", "global"] | None = None
    """Where it is stored. By default the narrowest scope that has the name."""
    mount_path: str | None = None
    """Gives it to the job as a file at this path, and not as a variable."""


class Task(Section):
    defaults: ClassVar = {"api_server_access": False}
    other_keys = ("schedule",)
    derived_keys = ("resources_ordered",)

    name: Name | None = None
    """Letters and digits, joined by one or two of `.`, `_` and `-`."""
    workdir: Workdir | None = None
    """A local folder or a git repository, put at `~/sky_workdir` on every node."""
    num_nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 1
    """How many nodes, the head included."""
    setup: str | None = None
    """A shell script that every node runs first. `exec` skips it."""
    run: str | None = None
    """A shell script that every node runs: the job itself."""
    envs: dict[str, str] = Field(default_factory=dict)
    """Variables, kept as they are spelled. A blank one must be given with `--env`."""
    secrets: list[str] = Field(default_factory=list)  # Names only; the values travel apart.
    """As `envs`, but encrypted, and masked in output. A blank one is a stored secret."""
    managed_secrets: list[ManagedSecret] = Field(default_factory=list)
    """Stored secrets, each as `[SCOPE.]NAME` or `NAME: {mount_path: PATH}`."""
    resources: Annotated[list[Resources], Field(min_length=1)] = Field(
        default_factory=lambda: [Resources()]
    )
    """What each node needs, and where it may be."""
    resources_ordered: bool = False
    file_mounts: dict[str, Mount] = Field(default_factory=dict)
    """By path on the node: a local path or a bucket's URL to copy, or a bucket."""
    volumes: dict[str, Volume] = Field(default_factory=dict)
    """By path on the node: a volume to mount."""
    config: TaskConfig | None = None
    """Settings for this task, laid over the user's, the project's and the server's."""
    service: Service | None = None
    """How `serve up` keeps replicas of it. Not with `pool`."""
    pool: Pool | None = None
    """How many workers `jobs pool apply` keeps."""
    event_callback: str | None = None
    """A script that the server runs when a managed task's status changes."""
    api_server_access: bool | None = None
    """Gives the job a token, and a way to the API."""
    depends_on: Annotated[list[str], ONE_OR_MANY] | None = None
    """The tasks of this file that must succeed first."""
    estimated_duration: Duration | None = None
    """How long it takes when nothing interrupts it, for plans and `deadline`."""
    deadline: Deadline | None = None
    """When a managed task must be done: a time from its submission, or an ISO 8601 moment."""
    max_duration: Duration | None = None
    """It fails once it has run this long, over all its attempts."""
    checkpoint_interval: Annotated[Duration, AfterValidator(_interval)] | None = None
    """How often a managed task's `$SKYBUS_CHECKPOINT_DIR` is saved. At least 0.1 s."""
    artifacts: Artifacts = Field(default_factory=list)
    """Files, folders or globs to keep of a managed task. They may name its `envs`."""
    matrix: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """Variables, each with a list of values. It runs once for each combination."""
    max_parallel: Parallelism | None = None
    """How many of its copies run at once."""
    inputs: Transfer = Field(default_factory=dict)
    """One `URL: gigabytes` that it reads, for a plan's cost of transfers."""
    outputs: Transfer = Field(default_factory=dict)
    """One `URL: gigabytes` that it writes, for the same."""
    volume_mounts: list[FreeMap] = Field(default_factory=list)
    """Found in files that SkyPilot saved. Write `volumes` instead."""
    file_mounts_mapping: dict[str, str] = Field(default_factory=dict)
    """Found in files that SkyPilot saved. Write `file_mounts` instead."""

    @field_validator("file_mounts", "volumes")
    @classmethod
    def _destinations_are_paths(cls, mounts: dict[str, object]) -> dict[str, object]:
        for path in mounts:
            if is_url(path) or not path.strip():
                hint = "Write 'PATH_ON_THE_NODE: SOURCE'."
                raise Invalid("the destination must be a path on the node", hint, (path,))
            if path.endswith("/"):
                hint = "Give the full path that the file or folder will have."
                raise Invalid("the destination cannot end with a slash", hint, (path,))
        return mounts

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.service and self.pool:
            raise Invalid("cannot be used with 'service'", "Keep one.", ("pool",))
        if self.workdir and "~/sky_workdir" in self.file_mounts:
            hint = "Choose another destination, or a folder inside it."
            raise Invalid("the workdir goes there", hint, ("file_mounts", "~/sky_workdir"))
        for path, volume in self.volumes.items():
            if not path.startswith(("/", "~", "$")):
                rule = "a volume's mount path must be absolute, or under ~"
                raise Invalid(rule, at=("volumes", path))
            if volume.has_one_writer and self.num_nodes > 1:
                hint = "Use the access mode ReadWriteMany."
                raise Invalid("only one node can write to this volume", hint, ("volumes", path))
            if volume.host_path and any(r.cloud not in (None, "slurm") for r in self.resources):
                raise Invalid("works only on Slurm", at=("volumes", path, "host_path"))
        return self

    @model_validator(mode="after")
    def _can_meet_its_deadline(self) -> Self:
        if self.deadline is None:
            return self
        estimates = [r.estimated_duration or self.estimated_duration or 0 for r in self.resources]
        if not all(estimates):
            hint = "Say how long the task takes when nothing interrupts it."
            raise Invalid("needs 'estimated_duration' too", hint, ("deadline",))
        if isinstance(self.deadline, int | float) and self.deadline < min(estimates):
            raise Invalid(
                f"{plain(self.deadline)}s is less than the estimated {plain(min(estimates))}s",
                "Allow more time: the rest is what makes room for spot machines.",
                ("deadline",),
            )
        return self

    @property
    def copies(self) -> int:
        """How many times it runs: once for each combination of the matrix."""
        return math.prod(map(len, self.matrix.values()))

    def local_paths(self) -> list[str]:
        """The caller's files and folders for the nodes or for buckets, each once, as written."""
        mounts = self.file_mounts.values()
        buckets = (mount for mount in mounts if isinstance(mount, Bucket))
        sources = (self.workdir, *mounts, *(s for each in buckets for s in each.local_sources))
        return list(dict.fromkeys(s for s in sources if isinstance(s, str) and not is_url(s)))


class Header(Section):
    """What the first document of a pipeline or a job group shares with the workload."""

    name: Annotated[str, Field(max_length=255)] | None = None
    """The whole job's. A group needs one."""
    primary_tasks: Annotated[list[str], ONE_OR_MANY] = Field(default_factory=list)
    """The tasks that decide a group's outcome. The others end when these do."""
    termination_delay: Delay | None = None
    """How long those others may go on. A map has task names, and `default`."""
    inter_connection: bool | None = None
    """Whether a group's tasks are placed together and can reach each other by name."""
    max_parallel: Parallelism | None = None
    """How many of all its tasks run at once."""
    schedule: Schedule | None = None
    """Starts a new job at each firing. A lone task may have this key itself."""


class Workload(Header):
    kind: Literal["task", "pipeline", "job_group"] = "task"
    tasks: Annotated[list[Task], Field(min_length=1)]

    @property
    def is_connected(self) -> bool:
        """Its tasks reach each other by name."""
        return self.kind == "job_group" and self.inter_connection is not False

    def task_name(self, index: int) -> str | None:
        """A task's own name, or else one made from the workload's."""
        if self.tasks[index].name or not self.name:
            return self.tasks[index].name
        return self.name if self.kind == "task" else f"{self.name}-{index}"

    def dependencies(self) -> list[list[int]]:
        """For each task, those that must end first. With no `depends_on`, a pipeline is a chain."""
        if all(task.depends_on is None for task in self.tasks):
            is_chain = self.kind == "pipeline"
            return [[index - 1] if is_chain and index else [] for index in range(len(self.tasks))]
        position = {self.task_name(index): index for index in range(len(self.tasks))}
        return [sorted({position[name] for name in task.depends_on or ()}) for task in self.tasks]
