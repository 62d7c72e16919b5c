"""Names each setting of a task that this server cannot honour. Pure.

Which `resources` and `config` take effect depends on the machine: `skybus_shared.fit` judges those.
"""

from collections.abc import Iterator
from typing import Literal

from skybus_gateway.translation import bucket_uses, volume_mounts
from skybus_shared.contracts import api_access
from skybus_shared.contracts.base import Refusal
from skybus_shared.spec import Task, Workload, is_url

# `pooled` is a job in a pool.
Use = Literal["launch", "exec", "managed", "pooled", "worker", "replica"]

_MANAGED = "it is for `skybus jobs launch`", ("managed", "pooled")
# The task runs as its author meant without these. Each has why, and the uses that do heed it.
_WITHOUT_EFFECT: dict[str, tuple[str, tuple[str, ...]]] = {
    "service": ("it is for `skybus serve up`", ("replica",)),
    "pool": ("it is for `skybus jobs pool apply`", ("worker", "pooled")),
    "file_mounts_mapping": ("write file_mounts instead", ()),
    "run": ("a pool's jobs bring their own", ("launch", "exec", "managed", "pooled", "replica")),
    "deadline": ("it is for a managed job with its own cluster", ("managed",)),
    **dict.fromkeys(
        ("event_callback", "artifacts", "checkpoint_interval", "max_parallel"), _MANAGED
    ),
}
_SET_FOR_MANAGED = (
    *("MANAGED_JOB_ID", "TASK_IDS", "JOB_RANK", "NUM_JOBS", "ATTEMPT", "JOBGROUP_NAME"),
    *("CHECKPOINT_DIR", "INPUTS_DIR"),
)
_SET_FOR_REPLICAS = "SERVE_REPLICA_ID", "SERVE_PORT"
_SET_FOR_THE_JOB = (
    *("NODE_RANK", "NODE_IPS", "NUM_NODES", "NUM_GPUS_PER_NODE", "SETUP_NODE_RANK"),
    *("SETUP_NODE_IPS", "SETUP_NUM_GPUS_PER_NODE", "TASK_ID", "CLUSTER_INFO", "USER"),
    "INTERNAL_JOB_ID",
)
_SET_BY_BASH = frozenset(
    ["UID", "EUID", "PPID", "GROUPS", "RANDOM", "SECONDS", "LINENO", "PWD", "SHELLOPTS", "BASHOPTS"]
)
RESERVED_VARIABLES = frozenset(
    [
        "CUDA_VISIBLE_DEVICES",
        *(p + name for p in ("SKYPILOT_", "SKYBUS_") for name in _SET_FOR_THE_JOB),
    ]
)


def only_task(workload: Workload) -> Task:
    if workload.kind != "task":
        kind = workload.kind.replace("_", " ")
        detail = f"The file is a {kind} of {len(workload.tasks)} tasks, and a cluster takes one."
        raise Refusal("unsupported", detail, "`skybus jobs launch` runs it.")
    if workload.schedule or workload.tasks[0].matrix:
        key = "schedule" if workload.schedule else "matrix"
        raise Refusal(
            "unsupported", f"Only a managed job can have a {key}.", "Use `skybus jobs launch`."
        )
    return workload.tasks[0]


def check(task: Task, workspace: str, use: Use) -> list[str]:
    """Returns warnings. Refuses a task that would not do its work without the setting."""
    launching = use not in ("exec", "pooled")
    if missing := list(_missing(task, launching=launching)):
        detail = f"This server cannot provide {'; '.join(missing)}."
        raise Refusal("unsupported", detail, "Remove that, or fetch the data in `setup`.")
    named = task.config and task.config.active_workspace
    if named and named != workspace:
        detail = f"config.active_workspace is {named}, but this request is in {workspace}."
        raise Refusal("invalid", detail, f"Pass `--workspace {named}`.")
    if not launching:
        return [*_ignored(task, use), *_skipped(task, use)]
    about_files = *bucket_uses.without_effect(task), *volume_mounts.warnings_of(task)
    return [*_ignored(task, use), *about_files]


def _missing(task: Task, *, launching: bool) -> Iterator[str]:
    if isinstance(task.workdir, str) and is_url(task.workdir):
        yield "a workdir that is a URL (for git, write `workdir: {url: ...}`)"
    if launching and task.volume_mounts:
        yield "volume_mounts"


def _ignored(task: Task, use: Use) -> Iterator[str]:
    is_managed = use in ("managed", "pooled")
    for key, (why, heeded_by) in _WITHOUT_EFFECT.items():
        if getattr(task, key) and use not in heeded_by:
            yield f"{key} has no effect: {why}."
    if not is_managed and any(wanted.job_recovery for wanted in task.resources):
        yield "resources.job_recovery has no effect: it is for managed jobs."
    if use in ("managed", "worker", "replica") and any(
        wanted.autostop for wanted in task.resources
    ):
        yield "resources.autostop has no effect but its hook: the cluster ends with its work."
    for key in "autostop", "priority":
        if len({getattr(wanted, key) for wanted in task.resources}) > 1:
            yield f"resources.{key} differs between alternatives: the first one given applies."
    names = _SET_FOR_MANAGED if is_managed else _SET_FOR_REPLICAS if use == "replica" else ()
    own = {prefix + name for prefix in ("SKYPILOT_", "SKYBUS_") for name in names}
    own.update(api_access.VARIABLES if task.api_server_access else ())
    for name in sorted((RESERVED_VARIABLES | own) & {*task.envs, *task.secrets, *task.matrix}):
        yield f"envs.{name} has no effect: Skybus sets that variable for each job."
    for name in sorted(_SET_BY_BASH & {*task.envs, *task.secrets}):
        yield f"envs.{name} has no effect: bash sets that variable itself."


def _skipped(task: Task, use: Use) -> list[str]:
    files = [each for each in task.file_mounts.values() if not volume_mounts.is_volume(each)]
    written: dict[str, object] = {
        "setup": task.setup,
        "file_mounts": files,
        "volume_mounts": task.volume_mounts,
    }
    # An exec is refused unless its cluster has its volumes.
    written["volumes"] = use == "pooled" and volume_mounts.mounts_of(task)
    skipped = [key for key, value in written.items() if value]
    if any(wanted.autostop is not None for wanted in task.resources):
        skipped.append("resources.autostop")
    skipped += task.config.own() if task.config else []
    if use == "pooled":  # A file with `pool` serves both, so nothing of it is lost.
        why = f"A job in a pool skips {', '.join(skipped)}; put that in the pool's file."
        return [why] if skipped and not task.pool else []
    return [f"exec skips {', '.join(skipped)}; launch applies that."] if skipped else []
