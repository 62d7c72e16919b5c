"""Reads a task's three ways of asking for volumes as one list of mounts. Pure."""

import posixpath
from collections.abc import Iterator
from itertools import combinations
from typing import TypeGuard

from skybus_shared import pinning
from skybus_shared.contracts.attempts import WORKDIR
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.volumes import MAX_MOUNTS, VolumeMount, VolumeTerms
from skybus_shared.spec import Bucket, Task, Volume
from skybus_shared.spec.resources import Disk
from skybus_shared.spec.storage import BucketConfig, VolumeConfig
from skybus_shared.spec.values import is_name

_HOME = "~/"
_NOT_OURS = ("/", "~", "/proc", "/sys", "/dev", "/etc", "/usr", "/bin", "/lib", "/skybus")


def is_volume(source: object) -> TypeGuard[Bucket]:
    """Of a value in `file_mounts`."""
    return isinstance(source, Bucket) and source.store == "volume"


def mounts_of(task: Task) -> list[VolumeMount]:
    """In the order of their paths."""
    mounts = sorted(_written(task), key=lambda mount: mount.path)
    if len(mounts) > MAX_MOUNTS:
        detail = f"The task mounts {len(mounts)} volumes, and the limit is {MAX_MOUNTS}."
        raise Refusal("too-large", detail)
    others = [_normal(path) for path, source in task.file_mounts.items() if not is_volume(source)]
    if task.workdir:
        pinning.require_free_workdir(mounts)
    for outer, nested in combinations(mounts, 2):
        if nested.path.startswith(f"{outer.path}/"):
            detail = f"The volume at {nested.path} is inside the one at {outer.path}."
            raise Refusal("invalid", detail, "Volumes cannot be nested. Put them side by side.")
    for mount in mounts:
        if mount.path in others:
            detail = f"The task puts both a volume and something else at {mount.path}."
            raise Refusal("invalid", detail, "Give each a path of its own.")
        others.append(mount.path)
    for mount in mounts:
        inner = next((path for path in others if path.startswith(f"{mount.path}/")), None)
        if mount.read_only and inner:
            raise Refusal("invalid", f"{inner} is inside {mount.path}, which is read-only.")
    return mounts


def warnings_of(task: Task) -> Iterator[str]:
    for path, volume in task.volumes.items():
        if not volume.size and (volume.type or volume.labels or volume.config):
            yield f"volumes.{path}: type, labels and config have no effect without a size."


def _written(task: Task) -> Iterator[VolumeMount]:
    for path, volume in task.volumes.items():
        yield _of_volume(f"volumes.{path}", path, volume)
    for path, source in task.file_mounts.items():
        if is_volume(source):
            yield _of_file_mount(f"file_mounts.{path}", path, source)
    disks, *others = (wanted.volumes for wanted in task.resources)
    if any(other != disks for other in others):
        detail = "resources.volumes differs between the task's alternatives."
        raise Refusal("invalid", detail, "Write it once, outside any_of and ordered.")
    for index, disk in enumerate(disks):
        yield _of_disk(f"resources.volumes[{index}]", disk)


def _of_volume(key: str, path: str, volume: Volume) -> VolumeMount:
    terms = VolumeTerms(
        type=volume.type,
        size=volume.size,
        labels=volume.labels,
        config=volume.config or VolumeConfig(),
    )
    return VolumeMount(
        path=_path(key, path),
        name=_name(key, volume.name),
        terms=terms if volume.size else None,
        lasts=volume.name is not None,
        host_path=volume.host_path,
        sub_path=volume.sub_path or None,
        read_only=volume.mode == "ro" or bool(volume.host_path and volume.mode is None),
    )


def _of_file_mount(key: str, path: str, source: Bucket) -> VolumeMount:
    config = source.config or BucketConfig()
    if source.source or source.type or source.mode not in (None, "MOUNT") or config.mount_cached:
        detail = f"{key} is a volume, which takes no source, type, mount_cached or other mode."
        raise Refusal("invalid", detail, "Copy files into it with a second entry, or in `setup`.")
    disk = Disk(
        **config.model_dump(include={"disk_size", "disk_tier", "storage_type", "attach_mode"}),
        name=source.name,
        path=path,
        auto_delete=not source.persistent,
    )
    mount = _of_disk(key, disk)
    is_read_only = mount.read_only or bool(config.mount and config.mount.read_only)
    return mount.model_copy(update={"read_only": is_read_only})


def _of_disk(key: str, disk: Disk) -> VolumeMount:
    storage, mode = (disk.storage_type or "network").lower(), (disk.attach_mode or "").lower()
    if storage == "instance":
        detail = f"{key} asks for instance storage, which Skybus does not format or mount."
        raise Refusal(
            "unsupported", detail, "Ask for `resources.local_disk`, and mount it in `setup`."
        )
    if storage != "network" or mode not in ("", "read_write", "read_only"):
        rule = "storage_type is network, and attach_mode is read_write or read_only"
        raise Refusal("invalid", f"{key}: {rule}.")
    if not (disk.path and (disk.name or disk.disk_size)):
        raise Refusal("invalid", f"{key} needs a path, and a volume's name or a disk_size.")
    if disk.auto_delete is False and not disk.name:
        raise Refusal("invalid", f"{key} is to outlive its cluster, so it needs a name.")
    terms = VolumeTerms(size=disk.disk_size, config=VolumeConfig(disk_tier=disk.disk_tier))
    return VolumeMount(
        path=_path(key, disk.path),
        name=_name(key, disk.name),
        terms=terms if disk.disk_size else None,
        lasts=bool(disk.name and not disk.auto_delete),
        read_only=mode == "read_only",
    )


def _name(key: str, name: str | None) -> str | None:
    if name is not None and not is_name(name):
        hint = "A name has up to 255 letters and digits, joined by '.', '_' or '-'."
        raise Refusal("invalid", f"{key} names no volume: {name[:80]!r}.", hint)
    return name


def _normal(path: str) -> str:
    whole = path if path.startswith(("/", _HOME)) or path == "~" else f"{WORKDIR}/{path}"
    return posixpath.normpath(whole).replace("//", "/")


def _path(key: str, written: str) -> str:
    is_plain = written.isprintable() and len(written) <= 1024 and ".." not in written.split("/")
    if not is_plain or written.startswith("$"):
        hint = "Write an absolute path, or one under ~, with no '..' and no unknown variable."
        raise Refusal("invalid", f"{key[:200]!r} is no path to mount a volume at.", hint)
    path = _normal(written)
    if path in _NOT_OURS or path.startswith(("/skybus/", "~/.skybus")):
        raise Refusal("invalid", f"A volume at {path} would hide what the node needs.")
    return path
