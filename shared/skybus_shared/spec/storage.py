"""What a task finds on its disk: the workdir, buckets and volumes."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from skybus_shared.spec.errors import Invalid, quote
from skybus_shared.spec.infra import split_infra
from skybus_shared.spec.stores import store_named
from skybus_shared.spec.values import Count, DiskSize, DiskTier, Name, Section, is_url, one_of

_PRESETS = ("MODEL_CHECKPOINT_RO", "MODEL_CHECKPOINT_RW", "DATASET_RO", "DATASET_RW")
SINGLE_WRITER = ("ReadWriteOnce", "ReadWriteOncePod")


class GitWorkdir(Section):
    url: Annotated[str, Field(min_length=1)]
    """The repository, which each node clones."""
    ref: str | None = None
    """A branch, tag or commit."""


class MountOptions(Section):
    read_only: bool | None = None
    """Refuses writes."""
    hf_mount_args: list[str] = Field(default_factory=list)
    """Has no effect."""


def _as_rclone_reads(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 30 or not re.fullmatch(pattern, text):
            raise Invalid(f"{quote(text)} is not {example}")
        return text

    return AfterValidator(check)


_NUMBER = r"[0-9]+(\.[0-9]+)?"
Size = Annotated[
    str, _as_rclone_reads(rf"(?i)off|{_NUMBER}(B|[KMGTP](iB?)?)?", "a size such as 64M or 100G")
]
Time = Annotated[
    str, _as_rclone_reads(rf"({_NUMBER}(ms|s|m|h))+|{_NUMBER}[dw]?", "a time such as 5s or 1h30m")
]


class CacheOptions(Section):
    transfers: Count | None = None
    """Files sent at once."""
    buffer_size: Size | None = None
    """Memory for each open file, as `64M`."""
    vfs_cache_max_size: Size | None = None
    """The most disk that the cache takes."""
    vfs_cache_max_age: Time | None = None
    """How long an unused file stays cached, as `1h30m`."""
    vfs_read_ahead: Size | None = None
    """How much is fetched ahead of a reader."""
    vfs_read_chunk_size: Size | None = None
    """How much one request fetches."""
    vfs_read_chunk_streams: Count | None = None
    """Such requests at once."""
    vfs_write_back: Time | None = None
    """The pause between closing a file and sending it."""
    read_only: bool | None = None
    """Refuses writes."""


class BucketConfig(Section):
    mount: MountOptions | None = None
    """For `MOUNT`."""
    mount_cached: CacheOptions | None = None
    """For `MOUNT_CACHED`, laid over `type`. The names and values are rclone's."""
    disk_size: DiskSize | None = None
    """With `store: volume`, of a new one."""
    disk_tier: DiskTier | None = None
    """With `store: volume`, of a new one."""
    storage_type: str | None = None
    """With `store: volume`; only `network`."""
    attach_mode: str | None = None
    """With `store: volume`; `read_write` or `read_only`."""


def _paths(value: object) -> object:
    paths = value if isinstance(value, list) else [value]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise Invalid("expected a path, a list of paths or a bucket's URL")
    return value


def _store(text: str) -> str:
    return "volume" if text.lower() == "volume" else store_named(text)


class Bucket(Section):
    """A map in `file_mounts`. With `store: volume` it is a cloud disk."""

    defaults: ClassVar = {"mode": "MOUNT"}

    name: str | None = None
    """A bucket, made if need be. It may go on with a path."""
    source: Annotated[str | list[str], BeforeValidator(_paths)] | None = None
    """A bucket's URL; or one or more local paths, which need a `name`."""
    store: Annotated[str, AfterValidator(_store)] | None = None
    """`s3`, `gcs`, `azure`, `r2`, `nebius`, `oci`, `ibm`, `coreweave`, `vastdata` or `hf`;
    `s3/NAME` for another endpoint; `volume` for a disk."""
    mode: Annotated[str, one_of("MOUNT", "COPY", "MOUNT_CACHED")] | None = None
    """How the node gets it. `type` or `config.mount_cached` implies `MOUNT_CACHED`."""
    persistent: bool | None = None
    """Whether it outlasts its clusters. By default a bucket does, and a disk does not."""
    type: Annotated[str, one_of(*_PRESETS)] | None = None
    """A preset for the cache."""
    config: BucketConfig | None = None
    """Options of the mount or the disk."""

    @model_validator(mode="after")
    def _names_a_bucket(self) -> Self:
        if self.name is not None or self.store == "volume":
            return self
        if self.source is None:
            raise Invalid("a bucket needs a 'name' or a 'source'", "Fill in one of them.")
        if isinstance(self.source, list) or not (is_url(self.source) or "${" in self.source):
            raise Invalid(
                "a bucket with a local source needs a 'name'",
                "Name the bucket, or copy the files by writing 'DESTINATION: PATH'.",
            )
        return self

    @property
    def local_sources(self) -> list[str]:
        sources = self.source if isinstance(self.source, list) else [self.source]
        return [each for each in sources if each and not is_url(each) and self.name]

    def with_defaults(self) -> Self:
        is_tuned = self.type or (self.config and self.config.mount_cached)
        mode = self.mode or ("MOUNT_CACHED" if is_tuned else "MOUNT")
        persistent = self.store != "volume" if self.persistent is None else self.persistent
        return super().with_defaults().model_copy(update={"mode": mode, "persistent": persistent})


def _steps(path: str) -> list[str]:
    if ".." in path.split("/") or len(path) > 1024 or not path.isprintable():
        raise Invalid("expected a path of up to 1,024 printable characters, with no '..'")
    return [step for step in path.split("/") if step not in ("", ".")]


def _sub_path(path: str) -> str:
    if path.startswith("/"):
        raise Invalid("must be relative to the volume's top", "Leave out the first slash.")
    return "/".join(_steps(path))


def _host_path(path: str) -> str:
    if not (_steps(path) and path.startswith(("/", "$"))):
        raise Invalid("must be an absolute path, other than /")
    return path


HostPath = Annotated[str, AfterValidator(_host_path)]
VolumeType = Annotated[Name, AfterValidator(str.lower)]  # Each provider names its own.


class VolumeConfig(Section):
    storage_class_name: Annotated[str, Field(max_length=253)] | None = None
    """Of a Kubernetes claim."""
    access_mode: Annotated[str, one_of(*SINGLE_WRITER, "ReadWriteMany", "ReadOnlyMany")] | None = (
        None
    )
    """Who may mount it at once. The default goes by the type."""
    namespace: Name | None = None
    """On Kubernetes."""
    host_path: HostPath | None = None
    """The folder of a `k8s-hostpath`, or of a `folder` to adopt."""
    cleanup_on_deletion: bool | None = None
    """Deleting a `k8s-hostpath` empties that folder on every node."""
    disk_tier: DiskTier | None = None
    """A cloud disk's speed."""
    disk_type: Name | None = None
    """On GCP, `hyperdisk-balanced` for machines that take no other."""


class Volume(Section):
    """An entry of `volumes`: an existing volume, one made for the cluster, or a host's folder."""

    short_key = "name"

    name: str | None = None
    """An existing volume. With `size`, it is made if there is none."""
    sub_path: Annotated[str, AfterValidator(_sub_path)] | None = None
    """Mounts only this folder of it."""
    size: DiskSize | None = None
    """Of a new one. With no `name`, that is deleted with the cluster."""
    type: VolumeType | None = None
    """Of a new one, such as `k8s-pvc` or `aws-ebs`."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Of a new one."""
    config: VolumeConfig | None = None
    """Of a new one."""
    host_path: HostPath | None = None
    """On Slurm, a folder of the compute node, in place of a volume."""
    mode: Annotated[str, one_of("ro", "rw")] | None = None
    """Read-only or writable. By default only a `host_path` is read-only."""

    @model_validator(mode="after")
    def _names_a_volume(self) -> Self:
        if self.name is None and self.size is None and self.host_path is None:
            raise Invalid("a volume needs a 'name', a 'size' or a 'host_path'")
        if self.host_path and (self.name or self.size):
            raise Invalid("cannot be used with 'name' or 'size'", at=("host_path",))
        return self

    @property
    def has_one_writer(self) -> bool:
        return self.config is not None and self.config.access_mode in SINGLE_WRITER


def _infra(text: str) -> str:
    split_infra(text)
    return text


class VolumeFile(Section):
    """A volume's own file. Read it with `load_settings`. Flags may give what it leaves out."""

    name: Name | None = None
    """Unique in its workspace."""
    type: VolumeType | None = None
    """Such as `k8s-pvc` or `aws-ebs`. It follows from `infra` if left out."""
    infra: Annotated[str, AfterValidator(_infra)] | None = None
    """Where it lives. A cloud needs its region."""
    size: DiskSize | None = None
    """It cannot be changed later."""
    use_existing: bool | None = None
    """Adopts one that the provider has. Deleting it then only forgets it."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Its tags or labels."""
    config: VolumeConfig | None = None
    """As for a task's new volume."""
