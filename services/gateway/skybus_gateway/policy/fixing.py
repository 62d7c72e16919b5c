"""Lays the server's settings around a client's, and refuses a client that crosses them. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config
from skybus_shared.runtime.policy_config import TaskRules
from skybus_shared.spec import Layer, Loaded, Task, TaskConfig
from skybus_shared.spec.layers import ITEM_KEYS, LayerKind, Path, Settings, leaves, merged
from skybus_shared.spec.loader import configured

_POD = "kubernetes.pod_config"
# Each row has the spellings of one setting. Those under `resources` are the task's own keys.
_SPELLINGS = (
    (
        f"{_POD}.spec.serviceAccountName",
        f"{_POD}.spec.serviceAccount",
        "kubernetes.remote_identity",
    ),
    (
        *("kubernetes.kueue.local_queue_name", "kubernetes.quota.queue"),
        f"{_POD}.metadata.labels.kueue.x-k8s.io/queue-name",
    ),
    (f"{_POD}.metadata", "kubernetes.custom_metadata"),
    (f"{_POD}.metadata.labels", "resources.labels"),
    (f"{_POD}.spec.priorityClassName", "resources.priority_class"),
    (f"{_POD}.spec.containers.image", "resources.image_id"),
    (
        "kubernetes.set_pod_resource_limits",
        *(f"{_POD}.spec.containers.resources.limits.{name}" for name in ("cpu", "memory")),
    ),
    (
        f"{_POD}.spec.securityContext",
        *(f"{_POD}.spec.{kind}.securityContext" for kind in ("containers", "initContainers")),
    ),
    ("slurm.sbatch_options.account", "slurm.quota.account"),
    ("slurm.sbatch_options.qos", "slurm.quota.queue"),
    ("slurm.sbatch_options.partition", "slurm.cpu_partition", "resources.zone"),
    ("hooks", "resources.autostop.hook"),
)
_NAMES_WITH_DOTS = "labels", "annotations", "nodeSelector", "requests", "limits"
_WHOLE_SBATCH_OPTIONS = "time", "gres", "export", "container"  # Though longer ones start so.
_LOCKED = object()


@dataclass(frozen=True)
class _Guard:
    path: Path
    value: Any  # The only one that a client may give.
    setting: str  # As the admin wrote it.


def with_servers_layers(loaded: Loaded, config: Config, workspace: str) -> Loaded:
    rules = _rules(config, workspace)
    below = [
        Layer(kind=kind, settings=_written(each.defaults))
        for kind, each in rules.items()
        if each.defaults
    ]
    fixed = _fixed(rules)
    above = [Layer(kind="fixed", settings=fixed)] if fixed else []
    guards = _guards(fixed, locked_in(config, workspace))
    if not (below or guards):
        return loaded
    for task, own in zip(loaded.workload.tasks, loaded.layers, strict=True):
        for layer in own:
            _check(layer.settings, layer.name, guards)
        for settings in _resources_of(task):
            _check(settings, "the task's resources", guards)
    layers = [[*below, *own, *above] for own in loaded.layers]
    tasks = [configured(*pair) for pair in zip(loaded.workload.tasks, layers, strict=True)]
    return replace(loaded.with_tasks(*tasks), layers=layers)


def locked_in(config: Config, workspace: str) -> list[str]:
    return [name for each in _rules(config, workspace).values() for name in each.locked]


def has_rules(config: Config) -> bool:
    return bool(config.task_config or any(w and w.task_config for w in config.workspaces.values()))


def _rules(config: Config, workspace: str) -> dict[LayerKind, TaskRules]:
    own = config.workspaces.get(workspace)
    rules: dict[LayerKind, TaskRules | None]
    rules = {"server": config.task_config, "workspace": own.task_config if own else None}
    return {kind: each for kind, each in rules.items() if each}


def _written(config: TaskConfig | None) -> Settings:
    return config.model_dump(exclude_unset=True, exclude={"inherited"}) if config else {}


def _fixed(rules: dict[LayerKind, TaskRules]) -> Settings:
    fixed: Settings = {}
    for each in rules.values():
        fixed = merged(fixed, _written(each.fixed))
    return fixed


def _guards(fixed: Settings, locked: list[str]) -> list[_Guard]:
    guards = [_Guard(path, value, ".".join(path)) for path, value in leaves(fixed)]
    guards += [_Guard(_path(name), _LOCKED, name) for name in locked]
    for row in _SPELLINGS:  # In order, since one row's spelling may have others in the next.
        guards += [other for guard in guards for other in _respelt(guard, [*map(_path, row)])]
    return guards


def _respelt(guard: _Guard, spellings: list[Path]) -> Iterator[_Guard]:
    path = _as_sbatch_reads_it(guard.path)
    for own in spellings:
        others = (other for other in spellings if other != own)
        if path[: len(own)] == own:
            yield from (replace(guard, path=other + path[len(own) :]) for other in others)
        elif own[: len(path)] == path and guard.value in (_LOCKED, {}):
            # Labels and zones mean something everywhere, so a whole section does not take them.
            yield from (replace(guard, path=other) for other in others if other[0] != "resources")


def _path(dotted: str) -> Path:
    steps = dotted.split(".")
    for index, step in enumerate(steps[:-1], 1):
        if step in _NAMES_WITH_DOTS:
            return (*steps[:index], ".".join(steps[index:]))
    return tuple(steps)


def _as_sbatch_reads_it(path: Path) -> Path:
    if path[:2] == ("slurm", "sbatch_options") and len(path) == 3:
        return *path[:2], path[2].lstrip("-").replace("_", "-")
    return path


def _resources_of(task: Task) -> Iterator[Settings]:
    for wanted in task.resources:
        written: Settings = {}
        if wanted.cloud in (None, "kubernetes"):
            written |= wanted.model_dump(include={"labels", "priority_class", "image_id"})
        if wanted.cloud in (None, "slurm"):
            written["zone"] = wanted.zone
        if wanted.autostop and wanted.autostop.hook:
            written["autostop"] = {"hook": wanted.autostop.hook}
        yield {"resources": {key: value for key, value in written.items() if value}}


def _check(settings: Settings, layer: str, guards: list[_Guard]) -> None:
    for guard in guards:
        if path := _crossing(settings, (), guard):
            written = ".".join(path)[:200]
            how = "changes it" if written == guard.setting else f"changes it through {written}"
            verb = "locked" if guard.value is _LOCKED else "fixed"
            detail = f"The admin has {verb} {guard.setting}, and {layer} {how}."
            hint = "Remove it there. `skybus config show` then lists what the admin has decided."
            raise Refusal("policy-refused", detail, hint)


def _crossing(value: Any, at: Path, guard: _Guard) -> Path | None:
    """Where this value, found `at` the start of the guarded path, would change what is guarded."""
    if len(at) == len(guard.path):
        is_same = value == guard.value and type(value) is type(guard.value)
        return None if is_same else at
    if isinstance(value, list) and at[-1] in ITEM_KEYS:
        inner = [(at, item) for item in value]
    elif isinstance(value, dict):
        steps = (((*at, key), item) for key, item in value.items())
        inner = [(path, item) for path, item in steps if _leads_to(path, guard.path)]
    else:  # A null, or anything else that takes the place of the map which holds the setting.
        return at
    return next(filter(None, (_crossing(item, path, guard) for path, item in inner)), None)


def _leads_to(path: Path, guarded: Path) -> bool:
    own, theirs = _as_sbatch_reads_it(path), _as_sbatch_reads_it(guarded[: len(path)])
    may_be_short = own[:-1] == ("slurm", "sbatch_options") and own[-1] not in _WHOLE_SBATCH_OPTIONS
    return own == theirs or (may_be_short and theirs[-1].startswith(own[-1]))
