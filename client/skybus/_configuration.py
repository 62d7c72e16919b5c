"""What a task's `config` comes to once all its layers are merged."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class SettingSource:
    layer: Literal["server", "workspace", "user", "project", "task", "flag", "fixed"]
    filename: str | None


@dataclass(frozen=True)
class Setting:
    task: int  # Its index in the file.
    key: str
    value: Any
    sources: list[SettingSource]  # Several, if it is a list that they add to.


@dataclass(frozen=True)
class Configuration:
    settings: list[Setting]
    locked: list[str]  # Settings that no client may give.
    has_policy: bool  # Whether an admin policy may yet change the task.
