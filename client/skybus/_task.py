"""A task as the caller describes it. The server does the parsing."""

import base64
import os
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict, Unpack

from skybus._errors import InvalidTaskError, from_os_error
from skybus._files import read_small


class Overrides(TypedDict, total=False):
    """Settings that replace the task file's, written as for the flags of the same names."""

    name: str
    workdir: str | os.PathLike[str]
    git_url: str
    git_ref: str
    infra: str
    cloud: str
    region: str
    zone: str
    num_nodes: int
    cpus: str | float
    memory: str | float
    gpus: str
    instance_type: str
    disk_size: str | float
    disk_tier: str
    network_tier: str
    local_disk: str
    use_spot: bool
    image_id: str
    ports: list[str]
    priority: int
    job_recovery: str
    max_duration: str | float | timedelta
    deadline: str | float | timedelta | datetime
    estimated_duration: str | float | timedelta
    max_parallel: int
    schedule: str
    time_zone: str
    env: dict[str, str]
    secrets: dict[str, str]
    config: list[str]  # Each is `a.b=value`, or a file's path.


@dataclass(frozen=True, kw_only=True)
class Task:
    """Make one with `from_file`, `from_yaml` or `from_command`."""

    source: bytes | None = field(default=None, repr=False)  # Both may hold secrets.
    overrides: Overrides = field(default_factory=Overrides, repr=False)
    filename: str | None = None
    command: str | None = None
    secret_files: tuple[str, ...] = ()  # Left out of the folders that are uploaded.

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], /, **overrides: Unpack[Overrides]) -> Self:
        try:
            source = read_small(path)
        except OSError as error:
            raise from_os_error(error, "read the task file") from None
        if source is None:
            raise InvalidTaskError(
                f"{path} is larger than 1 MiB, the limit for a task file.",
                "Put data and long scripts in `workdir` or `file_mounts`.",
            )
        filename = os.fsencode(path).decode(errors="replace")
        return cls(source=source, filename=filename, overrides=overrides)

    @classmethod
    def from_yaml(cls, text: str, /, **overrides: Unpack[Overrides]) -> Self:
        return cls(source=text.encode(), overrides=overrides)

    @classmethod
    def from_command(cls, command: str, /, **overrides: Unpack[Overrides]) -> Self:
        return cls(command=command, overrides=overrides)


def plain_overrides(task: Task) -> dict[str, Any]:
    """The overrides as JSON values."""
    plain = {key: _plain(value) for key, value in task.overrides.items() if value is not None}
    if isinstance(settings := plain.get("config"), list | tuple):
        plain["config"] = [each for each in settings if not is_config_file(each)]
    return plain


def is_config_file(setting: str | os.PathLike[str]) -> bool:
    """Of what follows `--config`, which may also be `a.b=value`."""
    if not isinstance(setting, str):
        return isinstance(setting, os.PathLike)
    is_like_one = "/" in setting or setting.lower().endswith((".yaml", ".yml", ".json"))
    return os.path.isfile(os.path.expanduser(setting)) or (is_like_one and "=" not in setting)


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.isoformat()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def request_body(task: Task) -> dict[str, Any]:
    body: dict[str, Any] = {"overrides": plain_overrides(task)}
    if task.source is None:
        return body | {"command": task.command}
    body["task_base64"] = base64.b64encode(task.source).decode()
    return body | ({"filename": task.filename} if task.filename else {})
