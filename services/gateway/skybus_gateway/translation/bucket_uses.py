"""From the buckets in a task's `file_mounts` to what the provisioner and the nodes need. Pure."""

import posixpath
import re
from collections.abc import Callable, Iterator

from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.buckets import BucketUse, Source
from skybus_shared.spec import Task, is_url, stores
from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.storage import Bucket, BucketConfig, CacheOptions

MAX_BUCKETS = 64  # In one task. Each mount is a process on each node.

_DIRECT = {
    "vfs_cache_mode": "minimal",
    "vfs_write_back": "1ms",
    "dir_cache_time": "5s",
    "s3_chunk_size": "32M",  # A file of unknown size may have 10,000 of these.
}
_CACHED = {
    "vfs_cache_mode": "full",
    "vfs_write_back": "1s",
    "dir_cache_time": "10s",
    "vfs_cache_min_free_space": "2G",
    "vfs_cache_max_age": "24h",
    "transfers": 1,  # So that a marker that is written last also arrives last.
}
_LARGE_FILES = {"vfs_read_chunk_streams": 16, "vfs_read_chunk_size": "32M"}
_SMALL_FILES = {"vfs_read_chunk_streams": 0, "vfs_read_chunk_size": "8M", "buffer_size": "1M"}
_UNCHANGING = {"read_only": True, "dir_cache_time": "5m"}
_PRESETS = {
    "MODEL_CHECKPOINT_RO": _LARGE_FILES | _UNCHANGING,
    "MODEL_CHECKPOINT_RW": _LARGE_FILES | {"transfers": 8},
    "DATASET_RO": _SMALL_FILES | _UNCHANGING,
    "DATASET_RW": _SMALL_FILES | {"transfers": 16},
}


def is_bucket(mount: Bucket | str) -> bool:
    return is_url(mount) if isinstance(mount, str) else mount.store != "volume"


def uses_of(task: Task, manifest_of: Callable[[str], str] | None) -> list[BucketUse]:
    """Without `manifest_of`, local sources are left out, as for a plan."""
    written = {path: mount for path, mount in task.file_mounts.items() if is_bucket(mount)}
    if len(written) > MAX_BUCKETS:
        raise Refusal("too-large", f"A task may use {MAX_BUCKETS} buckets, not {len(written)}.")
    uses = []
    for path, mount in sorted(written.items()):
        try:
            uses.append(_use_of(path, _as_map(mount), _near(task), manifest_of))
        except Invalid as mistake:
            detail = f"file_mounts.{path}: {mistake}."
            raise Refusal("invalid-task", detail, mistake.suggestion) from None
    _refuse_nesting(uses, task)
    return uses


def without_effect(task: Task) -> Iterator[str]:
    for path, mount in task.file_mounts.items():
        if isinstance(mount, Bucket) and is_bucket(mount):
            for key, why in _idle_keys(mount):
                yield f"file_mounts.{path}.{key} has no effect: {why}."


def _idle_keys(mount: Bucket) -> Iterator[tuple[str, str]]:
    config, mode = mount.config or BucketConfig(), _mode_of(mount)
    if mode != "MOUNT_CACHED":
        written = {"type": mount.type, "config.mount_cached": config.mount_cached}
        yield from ((key, "it is for mode MOUNT_CACHED") for key in written if written[key])
    if config.mount and config.mount.hf_mount_args:
        yield "config.mount.hf_mount_args", "rclone makes every mount"
    if config.mount and config.mount.read_only is not None and mode == "COPY":
        yield "config.mount", "it is for mounts"
    for key in "disk_size", "disk_tier", "storage_type", "attach_mode":
        if getattr(config, key) is not None:
            yield f"config.{key}", "it is for `store: volume`"
    if _url_of(mount) and mount.persistent is False:
        yield "persistent", "only a `name` makes a bucket that does not last"
    if _url_of(mount) and mount.name:
        yield "name", "the source names the bucket"


def _as_map(mount: Bucket | str) -> Bucket:
    return Bucket.model_construct(source=mount, mode="COPY") if isinstance(mount, str) else mount


def _url_of(mount: Bucket) -> str | None:
    return mount.source if isinstance(mount.source, str) and is_url(mount.source) else None


def _mode_of(mount: Bucket) -> str:
    return str(mount.with_defaults().mode)


def _use_of(
    path: str,
    mount: Bucket,
    near: tuple[str, str | None] | None,
    manifest_of: Callable[[str], str] | None,
) -> BucketUse:
    url = _url_of(mount)
    if variable := re.search(r"\$\{?(\w+)", url or mount.name or str(mount.source)):
        hint = "Give it a value under `envs`. A secret cannot name a bucket, as names are shown."
        raise Invalid(f"the bucket's name has the variable {variable[1]} in it", hint)
    if url or not mount.name:
        where = stores.address_of(url or "", mount.store)._asdict()
        where["store"] = mount.store if where["store"] == "s3" else where["store"]
    elif is_url(mount.name):
        where = stores.address_of(mount.name, mount.store)._asdict()
    else:
        bucket, inside = stores.new_bucket(mount.name, mount.store)
        where = {"store": mount.store, "bucket": bucket, "path": inside}
    if path in ("/", "~", ".", "~/sky_workdir") and _mode_of(mount) != "COPY":
        raise Invalid("a mount there would hide the node's own files", "Use a folder inside it.")
    sources = _sources_of(mount, manifest_of)
    flags, read_only = _flags_of(mount)
    persistent = not url if mount.persistent is None else mount.persistent
    return BucketUse.model_validate(
        where
        | {"destination": path, "is_named": not url, "persistent": persistent}
        | {"mode": _mode_of(mount), "read_only": read_only, "flags": flags}
        | {"near": near, "sources": sources}
    )


def _sources_of(mount: Bucket, manifest_of: Callable[[str], str] | None) -> list[Source]:
    if isinstance(mount.source, list) and any(map(is_url, mount.source)):
        raise Invalid("a list of sources holds only local paths", "Give the URL on its own.")
    named: dict[str, str] = {}
    for path in mount.local_sources:
        name = posixpath.basename(posixpath.normpath(path))
        if isinstance(mount.source, list) and name in ("", ".", "..", "~"):
            raise Invalid(f"{path!r} has no name to go under", "Write it with its own name.")
        if named.setdefault(name, path) != path:
            raise Invalid(f"{named[name]!r} and {path!r} would both be stored as {name!r}")
    is_alone = isinstance(mount.source, str)
    return [
        Source(manifest=manifest_of(path), name=name, unpacked=is_alone)
        for name, path in named.items()
        if manifest_of
    ]


def _flags_of(mount: Bucket) -> tuple[list[str], bool]:
    config, mode = mount.config or BucketConfig(), _mode_of(mount)
    if mode == "COPY":
        return [], True
    options: dict[str, object] = dict(_DIRECT)
    if mode == "MOUNT_CACHED":
        theirs = (config.mount_cached or CacheOptions()).model_dump(exclude_none=True)
        options = {**_CACHED, **_PRESETS.get(mount.type or "", {}), **theirs}
        # With no delay rclone would write back outside its queue, and never try again.
        if not re.search("[1-9]", str(options["vfs_write_back"])):
            options["vfs_write_back"] = _DIRECT["vfs_write_back"]
    read_only = bool(options.pop("read_only", False) or (config.mount and config.mount.read_only))
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()], read_only


def _near(task: Task) -> tuple[str, str | None] | None:
    cloud, *others = {wanted.cloud for wanted in task.resources}
    if others or not cloud:
        return None
    regions = {wanted.region for wanted in task.resources}
    region = regions.pop()
    return cloud, region if region and not regions and "*" not in region else None


def _refuse_nesting(uses: list[BucketUse], task: Task) -> None:
    for outer in (use.destination for use in uses if use.mode != "COPY"):
        for inner in task.file_mounts.keys() - {outer}:
            if f"{posixpath.normpath(inner)}/".startswith(f"{posixpath.normpath(outer)}/"):
                detail = f"file_mounts.{inner} would be inside the mount at {outer}."
                raise Refusal("invalid-task", detail, "Put them side by side.")
