"""One alternative of a task's `resources`."""

import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from skybus_shared.spec.errors import Invalid, quote
from skybus_shared.spec.infra import cloud_name, wildcard
from skybus_shared.spec.tree import BOOLEANS
from skybus_shared.spec.values import (
    BY_SHAPE,
    IF_MAP,
    NUMBER,
    ONE_OR_MANY,
    OTHERWISE,
    Amount,
    Count,
    DiskSize,
    DiskTier,
    Duration,
    Minutes,
    Seconds,
    Section,
    gigabytes,
    one_of,
    plain,
    scalar,
)

_GPU_MEMORY = re.compile(
    r"(?:([a-z]+):)?([0-9]{1,5}(?:\.[0-9]{1,9})? ?[mgt]i?b?)(\+)?", re.IGNORECASE | re.ASCII
)
_PORTS = re.compile(r"([0-9]{1,5})(?: ?- ?([0-9]{1,5}))?")


class GpuMemoryRequest(NamedTuple):
    vendor: str | None  # In lower case.
    gigabytes: float
    at_least: bool


def gpu_memory_request(name: str) -> GpuMemoryRequest | None:
    """Read an accelerator name such as `80GB+` or `nvidia:80GB`. None if it names a model."""
    match = _GPU_MEMORY.fullmatch(name)
    if not match:
        return None
    return GpuMemoryRequest(match[1] and match[1].lower(), gigabytes(match[2]), bool(match[3]))


def _accelerators(value: object) -> dict[str, float] | None:
    if value is None:
        return None
    if isinstance(value, dict) and len(value) == 1:
        [(name, count)] = value.items()
        value = name if count is None else f"{name}:{scalar(count)}"
    text = scalar(value)
    name, count = text, "1"
    if ":" in text and not gpu_memory_request(text):
        name, count = (part.strip() for part in text.rsplit(":", 1))
    if "," in text:
        raise Invalid(f"{quote(text)} names several", "Write [A100, L4] or {A100, L4} in the file.")
    if (
        not name
        or not re.fullmatch(NUMBER, count)
        or (":" in name and not gpu_memory_request(name))
    ):
        raise Invalid(f"{quote(text)} is not an accelerator", "Write H100, H100:8 or 80GB+:2.")
    if re.fullmatch(NUMBER, text) and float(text) <= 64:  # Larger numbers are models, as 4090 is.
        raise Invalid(f"{quote(text)} is a count with no model", f"Write, say, H100:{text}.")
    amount = round(float(count), 4)
    return {name: amount} if amount else None


def _cpus(value: object) -> str:
    match = re.fullmatch(rf"{NUMBER} ?(\+?)", scalar(value))
    if not match or plain(float(match[1])) == "0":
        raise Invalid(f"{quote(value)} is not a number of CPUs", "Write 4, or 4+ for at least 4.")
    return plain(float(match[1])) + match[2]


def _memory(value: object) -> str:
    text = scalar(value).lower()
    suffix = text[-1] if text.endswith(("+", "x")) else ""
    try:
        size = gigabytes(text.removesuffix(suffix))
    except Invalid:
        hint = "Write 16 or 16GB, 16+ for at least that, or 4x for 4 GB a CPU."
        raise Invalid(f"{quote(value)} is not an amount of memory", hint) from None
    return plain(size) + suffix


def _local_disk(value: object) -> str:
    text = scalar(value).lower()
    kind, _, size = text.rpartition(":")
    if text in ("nvme", "ssd"):
        kind, size = text, "100+"
    if kind not in ("", "nvme", "ssd"):
        raise Invalid(f"{quote(value)} is not a local disk", "Write nvme:1000+ or ssd:500.")
    return f"{kind or 'nvme'}:{plain(gigabytes(size.removesuffix('+')))}{'+' * size.endswith('+')}"


def _ports(value: object) -> list[str]:
    spans = []
    for item in value if isinstance(value, list) else [value]:
        for part in set(scalar(item).split(",")) - {""}:
            match = _PORTS.fullmatch(part.strip())
            low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
            if not 1 <= low <= high <= 65535:
                hint = "Write 8080 or 8000-8010, within 1 to 65535."
                raise Invalid(f"{quote(part)} is not a port or a range of ports", hint)
            spans.append([low, high])
    merged: list[list[int]] = []
    for span in sorted(spans):
        if merged and span[0] <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], span[1])
        else:
            merged.append(span)
    return [str(low) if low == high else f"{low}-{high}" for low, high in merged]


class Autostop(Section):
    defaults: ClassVar = {"wait_for": "jobs_and_ssh", "hook_timeout": 3600}

    idle_minutes: Minutes = 0
    """How long it must be idle. A bare number is minutes."""
    down: bool = False
    """Takes it down, and does not stop it."""
    wait_for: Annotated[str, one_of("jobs_and_ssh", "jobs", "none")] | None = None
    """What counts as use."""
    hook: str | None = None
    """A script that each node runs first."""
    hook_timeout: Seconds | None = None
    """How long that may take."""


class JobRecovery(Section):
    defaults: ClassVar = {"strategy": "EAGER_NEXT_REGION", "max_restarts_on_errors": 0}
    short_key = "strategy"

    strategy: Annotated[str, one_of("FAILOVER", "EAGER_NEXT_REGION", "NONE")] | None = None
    """Where it looks first after a preemption. `NONE` fails the job."""
    max_restarts_on_errors: Count | None = None
    """How often it runs again after its own code has failed."""
    recover_on_exit_codes: Annotated[list[Annotated[int, Field(ge=0, le=255)]], ONE_OR_MANY] = (
        Field(default_factory=list)
    )
    """Exit codes after which it always runs again."""


class AcceleratorArgs(Section):
    defaults: ClassVar = {"tpu_vm": True}

    runtime_version: str | None = None
    """The TPU's software."""
    tpu_name: str | None = None
    """The start of the TPU's name."""
    tpu_vm: bool | None = None
    """False fits nowhere: only TPU VMs are rented."""
    gcp_queued_resource: bool | None = None
    """Waits in GCP's queue for the TPU."""


class Disk(Section):
    name: str | None = None
    """The volume's. If there is none of that name, it is made."""
    path: str | None = None
    """Where it is mounted."""
    disk_size: DiskSize | None = None
    """Of a new one."""
    disk_tier: DiskTier | None = None
    """Of a new one."""
    storage_type: str | None = None
    """Only `network`."""
    attach_mode: str | None = None
    """`read_write` or `read_only`."""
    auto_delete: bool | None = None
    """Deletes it with the cluster, though it has a name."""


ImageId = Annotated[Annotated[dict[str, str], IF_MAP] | Annotated[str, OTHERWISE], BY_SHAPE]
# False removes the rule that a cluster has, while leaving the key out keeps it.
AutostopOrOff = Annotated[
    Annotated[Autostop, IF_MAP] | Annotated[Literal[False], OTHERWISE], BY_SHAPE
]


class Resources(Section):
    defaults: ClassVar = {"disk_size": 256, "network_tier": "standard", "priority": 0}
    other_keys = ("infra", "gpus", "any_of", "ordered")

    # First, because the cloud may follow from it.
    accelerators: Annotated[dict[str, Amount] | None, BeforeValidator(_accelerators)] = None
    """`H100`, `H100:8`, `L4:0.5` or `{H100: 8}`; by memory, `80GB+:4` or `nvidia:80GB`."""
    cloud: Annotated[str | None, AfterValidator(cloud_name), Field(validate_default=True)] = None
    """The first part of `infra`. None of the three may stand beside it."""
    region: Annotated[str | None, AfterValidator(wildcard)] = None
    """The second: also a Kubernetes context, an SSH pool or a Slurm cluster."""
    zone: Annotated[str | None, AfterValidator(wildcard)] = None
    """The third: also a Slurm partition."""
    accelerator_args: AcceleratorArgs | None = None
    """For TPUs on GCP."""
    cpus: Annotated[str, BeforeValidator(_cpus)] | None = None
    """`4`, or `4+` for at least 4."""
    memory: Annotated[str, BeforeValidator(_memory)] | None = None
    """`16`, `16+`, or `4x` for 4 GB a CPU. `0` only on Slurm."""
    instance_type: str | None = None
    """The cloud's name for a kind of machine."""
    use_spot: bool = False
    """Rents machines that cost less, and may be taken back."""
    disk_size: DiskSize | None = None
    """Of the boot disk."""
    ephemeral_storage: DiskSize | None = None
    """A pod's request for its host's disk."""
    disk_tier: DiskTier | None = None
    """The boot disk's speed."""
    network_tier: Annotated[str, one_of("standard", "best")] | None = None
    """`best` asks for EFA, gVNIC or InfiniBand, where the cloud has it."""
    local_disk: Annotated[str, BeforeValidator(_local_disk)] | None = None
    """Instance storage: `nvme:1000+`, `ssd:500`. A part left out is `nvme` or `100+`."""
    max_hourly_cost: Annotated[float, Field(gt=0)] | None = None
    """The most dollars that one node may cost."""
    estimated_duration: Duration | None = None
    """On these resources, if not the task's own."""
    ports: Annotated[list[str], BeforeValidator(_ports)] = Field(default_factory=list)
    """To open on the head: `8080`, `8000-8010`, `80,443`, or a list of these."""
    image_id: ImageId | None = None
    """A machine image, `docker:IMAGE`, or a map by region that may have a `docker` key."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Tags of machines and labels of pods. Costs can be reported by them."""
    autostop: AutostopOrOff | None = None
    """Stops an idle cluster. Also a duration, `true` for 0 minutes, or `false` for never."""
    job_recovery: JobRecovery | None = None
    """What a managed task does when it is interrupted."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] | None = None
    """Higher goes first, in a cluster's or a pool's queue."""
    priority_class: str | None = None
    """A pod's PriorityClass; with Kueue, its WorkloadPriorityClass."""
    volumes: list[Disk] = Field(default_factory=list)
    """Disks to attach: another way to write the task's `volumes`."""

    def container_image(self, region: str | None) -> str | None:
        image = self.image_id
        if isinstance(image, dict):
            if "docker" in image:
                return image["docker"].removeprefix("docker:")
            image = image.get(region or "")
        return image.removeprefix("docker:") if image and image.startswith("docker:") else None

    def machine_image(self, region: str | None) -> str | None:
        image = self.image_id
        name = image.get(region or "") if isinstance(image, dict) else image
        return None if name is None or name.startswith("docker:") else name

    @property
    def names_a_machine_image(self) -> bool:
        regions = self.image_id.keys() - {"docker"} if isinstance(self.image_id, dict) else {""}
        return any(map(self.machine_image, regions))

    @property
    def is_tpu(self) -> bool:
        return any(name.lower().startswith("tpu-") for name in self.accelerators or ())

    @field_validator("cloud")
    @classmethod
    def _tpus_imply_a_cloud(cls, cloud: str | None, info: ValidationInfo) -> str | None:
        name = next(iter(info.data.get("accelerators") or ()), "").lower()
        if cloud or not name.startswith("tpu-"):
            return cloud
        return "kubernetes" if name.endswith(("slice", "device")) else "gcp"  # GKE's own names.

    @field_validator("image_id")
    @classmethod
    def _only_containers(cls, image: Any, info: ValidationInfo) -> Any:
        if not image or info.data.get("cloud") not in ("kubernetes", "ssh"):
            return image or None
        if isinstance(image, str):
            return "docker:" + image.removeprefix("docker:")
        return {
            region: name if region == "docker" else "docker:" + name.removeprefix("docker:")
            for region, name in image.items()
        }

    @field_validator("autostop", mode="before")
    @classmethod
    def _autostop_switch(cls, value: object) -> object:
        if isinstance(value, bool | str) and str(value).lower() in BOOLEANS:
            return {} if BOOLEANS[str(value).lower()] else False
        if value is None or isinstance(value, dict | Autostop):
            return value
        return False if value == "-1" else {"idle_minutes": value}

    @model_validator(mode="after")
    def _zero_memory_is_for_slurm(self) -> Self:
        if self.memory == "0" and self.cloud not in (None, "slurm"):
            raise Invalid("0 is valid only on Slurm", "Leave it out.", ("memory",))
        return self
