"""The layers that a task's `config` is made of, and how they are merged."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from skybus_shared.spec.checking import check
from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.overrides import Overrides, config_flags, require_text
from skybus_shared.spec.report import Report
from skybus_shared.spec.task import Task
from skybus_shared.spec.task_config import TaskConfig
from skybus_shared.spec.tree import Map, Mark, as_tree, weigh

Settings = dict[str, Any]
Path = tuple[str, ...]
LayerKind = Literal["server", "workspace", "user", "project", "task", "flag", "fixed"]

_IN_A_TASK = Task, "config"
_NAMES: dict[LayerKind, str] = {  # From the weakest to the strongest.
    "server": "the server's defaults",
    "workspace": "the workspace's defaults",
    "user": "your config",
    "project": "the project's config",
    "task": "the task's config",
    "flag": "--config",
    "fixed": "the admin's fixed settings",
}
# What identifies an item of each list in a pod, as in Kubernetes's own patches.
ITEM_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers"), "name"),
    **dict.fromkeys(("volumes", "env", "resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_REPLACED_LISTS = "args", "command", "imagePullSecrets"
_REPLACED_ITEMS = "volumes", "env"  # Each has one source, and two merged would have both.
_THE_TASKS_CONTAINER = None, "skybus", "ray-node"


class Layer(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    kind: LayerKind
    filename: str | None = Field(default=None, max_length=4096, description="For messages.")
    settings: Settings = Field(description="As a task's `config`. A null clears a setting.")

    @property
    def name(self) -> str:
        return f"{_NAMES[self.kind]} ({self.filename})" if self.filename else _NAMES[self.kind]


class FileLayer(Layer):
    """What a client has read from one of its files."""

    kind: Literal["user", "project", "flag"]


def settings_in(
    tree: Map, report: Report, within: tuple[type[BaseModel], str] | None = None
) -> Settings | None:
    """None if it is not valid. A setting left blank is kept, as None; a blank section is not."""
    for key in tree.keys() & set(TaskConfig.derived_keys):
        report.refuse(tree.marks[key], f"unknown key '{key}'", key=key)
    config = check(TaskConfig, tree, report, within)
    if config is None:
        return None
    settings = config.model_dump(exclude_unset=True)
    for name, section in tree.items():
        if isinstance(section, dict):
            settings[name] |= {key: None for key, value in section.items() if value is None}
    return settings


def shared_layers(files: Sequence[FileLayer], overrides: Overrides, report: Report) -> list[Layer]:
    """Those that every task of a file gets, checked."""
    layers = []
    for file in files:
        mark = Mark(flag=file.name)
        try:
            tree = as_tree(file.settings, mark)
        except Invalid as error:
            report.abort(mark, str(error))
        report.spend(weigh(tree), mark)
        require_text(tree, mark, report)
        if settings := settings_in(tree, report, _IN_A_TASK):
            layers.append(Layer(kind=file.kind, filename=file.filename, settings=settings))
    flags = config_flags(overrides, report)
    if flags and (settings := settings_in(flags, report, _IN_A_TASK)) is not None:
        cleared = {name: None for name, value in flags.items() if value is None}
        layers.append(Layer(kind="flag", settings=settings | cleared))
    return layers


def take_layers(document: Map, shared: Sequence[Layer], report: Report) -> list[Layer]:
    """Those of one task. Its `config` is left in the document only if that is no map."""
    report.spend(sum(weigh(layer.settings) for layer in shared), Mark())
    is_map = isinstance(document.get("config"), Map)
    own = settings_in(document.pop("config"), report, _IN_A_TASK) if is_map else None
    layers = [*shared, Layer(kind="task", settings=own)] if own else shared
    return sorted(layers, key=lambda layer: list(_NAMES).index(layer.kind))


def combined(layers: Sequence[Layer]) -> TaskConfig | None:
    """Of layers that have been checked, the weakest first."""
    settings: Settings = {}
    for layer in layers:
        settings = merged(settings, layer.settings)
    if not settings:
        return None
    own = {
        path[:2]
        for layer in layers
        if layer.kind in ("task", "flag")
        for path, _ in leaves(layer.settings)
    }
    inherited = {".".join(path[:2]) for path, _ in leaves(settings) if path[:2] not in own}
    return TaskConfig.model_validate(settings | {"inherited": sorted(inherited)})


def merged(base: Settings, over: Settings, path: Path = ()) -> Settings:
    """Maps are merged key by key. Anything else is replaced, but for most lists of a pod."""
    result = dict(base)
    for key, new in over.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            result[key] = merged(old, new, (*path, key))
        elif isinstance(old, list) and isinstance(new, list) and _is_joined((*path, key)):
            result[key] = _joined(old, new, (*path, key))
        else:
            result[key] = new
    return result


def leaves(settings: Settings, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A list counts as one value, and so does a setting's empty map."""
    for key, value in settings.items():
        if isinstance(value, dict) and (value or not path):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def origins(layers: Sequence[Layer]) -> dict[Path, list[Layer]]:
    """For each value of the merged layers, the one that gave it, or all that a list joins."""
    found: dict[Path, list[Layer]] = {}
    before: Settings = {}
    for layer in layers:
        were, before = dict(leaves(before)), merged(before, layer.settings)
        for path, value in leaves(layer.settings):
            joins = isinstance(value, list) and isinstance(were.get(path), list)
            found[path] = [*found[path], layer] if joins and _is_joined(path) else [layer]
    return {path: found[path] for path, _ in leaves(before)}


def _is_joined(path: Path) -> bool:
    return path[1:2] == ("pod_config",) and path[-1] not in _REPLACED_LISTS


def _joined(old: list[Any], new: list[Any], path: Path) -> list[Any]:
    items: dict[str, Any] = {}
    for item in (*old, *new):
        identity = _identity(item, path[-1])
        is_merged = identity in items and isinstance(item, dict) and path[-1] not in _REPLACED_ITEMS
        items[identity] = merged(items[identity], item, path) if is_merged else item
    return list(items.values())


def _identity(item: object, list_name: str) -> str:
    if not isinstance(item, dict) or list_name not in ITEM_KEYS:
        return json.dumps(item, sort_keys=True)
    name = item.get(ITEM_KEYS[list_name])
    if list_name == "containers" and name in _THE_TASKS_CONTAINER:
        return "the task's"
    return json.dumps(item, sort_keys=True) if name is None else f"named {name}"
