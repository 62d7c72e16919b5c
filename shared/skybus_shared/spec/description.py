"""A workload as plain JSON, with defaults filled in and no secret's value."""

from datetime import datetime
from typing import Any

from skybus_shared.spec.task import Task, Workload
from skybus_shared.spec.values import Section


def describe(workload: Workload) -> dict[str, Any]:
    described = {
        "kind": workload.kind,
        "name": workload.name,
        "max_parallel": workload.max_parallel,
        "schedule": _filled(workload.schedule),
    }
    if workload.kind != "job_group":
        return {**described, "tasks": [_task(task) for task in workload.tasks]}
    return {
        **described,
        "primary_tasks": workload.primary_tasks,
        "termination_delay": workload.termination_delay,
        "inter_connection": workload.inter_connection is not False,
        "tasks": [_task(task) for task in workload.tasks],
    }


def _task(task: Task) -> dict[str, Any]:
    described: dict[str, Any] = _filled(task)
    stored = [secret.name for secret in task.managed_secrets if not secret.mount_path]
    described["secrets"] = dict.fromkeys([*task.secrets, *stored], "<redacted>")
    if task.service and not (task.service.bearer_token or "${").startswith("${"):
        described["service"]["bearer_token"] = "<redacted>"
    if task.config:
        del described["config"]["inherited"]
    for resources in described["resources"]:
        resources.update({key: None for key, value in resources.items() if value in ([], {})})
    return described


def _filled(value: object) -> Any:
    if isinstance(value, Section):
        return {key: _filled(item) for key, item in value.with_defaults()}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return {key: _filled(item) for key, item in value.items()}
    return [_filled(item) for item in value] if isinstance(value, list) else value
