"""From a task file to what the job-controller needs of a managed job, or of a pool. Pure."""

from collections.abc import Mapping

from skybus_gateway.translation import submissions, support
from skybus_shared.clashes import Clash, clash_of
from skybus_shared.contracts.attempts import Keeping
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.managed import Blueprint, JobKind, Step, Timetable
from skybus_shared.contracts.pools import Mould, Scaling
from skybus_shared.spec import MAX_SWEEP, JobRecovery, Pool, Task, Workload

_ASLEEP = (
    "This server runs on your own machine. While that sleeps, running jobs go on, "
    "but nothing is recovered, started or saved until it wakes."
)
_ALONE = (
    "A worker runs one task of this sweep at a time, as they would all write to the same "
    "artifact paths. To share workers, put $SKYBUS_TASK_ID or $SKYBUS_JOB_RANK in each path."
)


def check(
    workload: Workload, workspace: str, *, pool: str | None, num_jobs: int, is_shared: bool
) -> list[str]:
    """Returns warnings."""
    tasks = workload.tasks
    if is_shared and any(task.event_callback for task in tasks):
        detail = "event_callback would run on the host of this shared server, so it is refused."
        raise Refusal("forbidden", detail, "Subscribe to the job's events, or use `config.hooks`.")
    if num_jobs > 1 and workload.kind != "task":
        hint = "Give the tasks that should be repeated a `matrix`."
        raise Refusal("invalid", "--num-jobs is for a file of one task.", hint)
    if (total := num_jobs * sum(task.copies for task in tasks)) > MAX_SWEEP:
        raise Refusal("too-large", f"That is {total:,} tasks, and a job may have {MAX_SWEEP:,}.")
    if pool and workload.kind == "job_group":
        raise Refusal("invalid", "A job group needs clusters of its own.", "Leave out --pool.")
    if not pool and any(task.deadline and _recovery(task).strategy == "NONE" for task in tasks):
        detail = "A deadline needs recovery from preemptions, and job_recovery is NONE."
        raise Refusal("invalid", detail, "Leave out one of the two.")
    if not any(task.run or (task.setup and not pool) for task in tasks):
        raise Refusal(
            "invalid", "There is nothing to run.", "Give a command, or a file with `run`."
        )
    use: support.Use = "pooled" if pool else "managed"
    warnings = [warning for task in tasks for warning in support.check(task, workspace, use)]
    if pool and any(clash_of(t.artifacts, t.matrix, num_jobs) is Clash.COPIES for t in tasks):
        warnings.append(_ALONE)
    return list(dict.fromkeys(warnings)) + [_ASLEEP] * (not is_shared)


def blueprint_of(
    workload: Workload,
    uid: str,
    uploads: Mapping[str, str],
    *,
    pool: str | None,
    num_jobs: int,
    free_only: bool,
    checkpoint_seconds: float,
) -> Blueprint:
    steps, is_own = [], pool is None
    for index, after in enumerate(workload.dependencies()):
        task = workload.tasks[index]
        program = submissions.program_for(task, uid, uploads, launching=is_own, with_setup=is_own)
        keeping = Keeping(
            checkpoint_seconds=task.checkpoint_interval or checkpoint_seconds,
            artifacts=task.artifacts,
            only_new=not is_own and bool(clash_of(task.artifacts, task.matrix, num_jobs)),
        )
        recovery = _recovery(task)
        step = Step.model_validate(
            {
                "name": workload.task_name(index),
                "after": after,
                "demand": submissions.demand_of(
                    task, None, uploads if is_own else None, connected=workload.is_connected
                ),
                "program": program.model_copy(update={"keeping": keeping}),
                "registry": submissions.registry_account(task, uid),
                "hooks": submissions.hooks_of(task, uid),
                "strategy": recovery.strategy,
                "max_restarts": recovery.max_restarts_on_errors,
                "recover_on": recovery.recover_on_exit_codes,
                "deadline": task.deadline if is_own else None,
                "callback": task.event_callback,
                "matrix": list(task.matrix.items()),
                "repeats": num_jobs,
                "max_parallel": task.max_parallel,
                "lingers": _lingers(workload, task),
            }
        )
        steps.append(step)
    schedule = workload.schedule
    return Blueprint(
        name=workload.name,
        kind=_kind(workload, steps),
        steps=steps,
        priority=max(map(submissions.priority_of, workload.tasks)),
        max_parallel=workload.max_parallel,
        connected=workload.is_connected,
        pool=pool,
        schedule=Timetable(cron=schedule.cron, time_zone=schedule.time_zone) if schedule else None,
        free_only=free_only,
        secrets_id=uid if any(task.secrets for task in workload.tasks) else None,
    )


def _recovery(task: Task) -> JobRecovery:
    return (task.resources[0].job_recovery or JobRecovery()).with_defaults()


def _kind(workload: Workload, steps: list[Step]) -> JobKind:
    if workload.kind == "task":
        return "sweep" if steps[0].copies > 1 else "task"
    is_graph = any(task.depends_on is not None for task in workload.tasks)
    return "graph" if is_graph else workload.kind


def _lingers(workload: Workload, task: Task) -> float | None:
    if not workload.primary_tasks or task.name in workload.primary_tasks:
        return None
    delay = workload.termination_delay or 0
    return delay.get(task.name or "", delay.get("default", 0)) if isinstance(delay, dict) else delay


def mould_of(
    task: Task, secrets_id: str, uploads: Mapping[str, str], secrets_digest: str | None
) -> Mould:
    idle = task.model_copy(update={"run": None, "max_duration": None})
    return Mould(
        demand=submissions.demand_of(task, None, uploads),
        program=submissions.program_for(idle, secrets_id, uploads, launching=True, with_setup=True),
        registry=submissions.registry_account(task, secrets_id),
        hooks=submissions.hooks_of(task, secrets_id),
        secrets_digest=secrets_digest,
    )


def with_workers(task: Task, workers: int | None) -> Task:
    """With a fixed size, in place of the file's."""
    if workers is None:
        return task
    grace = task.pool.preemption_grace_seconds if task.pool else None
    return task.model_copy(update={"pool": Pool(workers=workers, preemption_grace_seconds=grace)})


def scaling_of(task: Task) -> Scaling:
    written = (task.pool or Pool()).with_defaults()
    fewest = written.fewest_workers
    most = fewest if written.max_workers is None else written.max_workers
    settings = written.model_dump(exclude_none=True)
    return Scaling.model_validate(settings | {"min_workers": fewest, "max_workers": most})
