"""Checks that span a file's documents: groups, dependencies, sweeps and schedules."""

import re
from datetime import datetime
from graphlib import CycleError, TopologicalSorter

from skybus_shared.spec.errors import did_you_mean, quote
from skybus_shared.spec.report import Report
from skybus_shared.spec.task import MAX_SWEEP, Workload
from skybus_shared.spec.tree import Map

GROUP_KEYS = ("primary_tasks", "termination_delay", "inter_connection")


def check_whole(workload: Workload, header: Map, documents: list[Map], report: Report) -> None:
    if workload.kind == "job_group":
        _check_group(workload, header, documents, report)
        _check_group_starts_together(workload, header, documents, report)
    else:
        for key in (key for key in GROUP_KEYS if header.get(key) is not None):
            _refuse(header, key, "only a job group has this", "Add 'execution: parallel'.", report)
    _check_dependencies(workload, documents, report)
    _check_size(workload, documents, report)
    for task, document in zip(workload.tasks, documents, strict=True):
        if workload.schedule and isinstance(task.deadline, datetime):
            hint = "Write a duration, such as 6h, which counts from the start of each run."
            _refuse(document, "deadline", "one moment cannot suit a schedule", hint, report)


def _refuse(document: Map, key: str, cause: str, hint: str, report: Report) -> None:
    mark = document.marks[key]
    report.refuse(mark, cause if mark.flag else f"{key}: {cause}", hint, key)


def _check_size(workload: Workload, documents: list[Map], report: Report) -> None:
    total = 0
    for task, document in zip(workload.tasks, documents, strict=True):
        if (total := total + task.copies) > MAX_SWEEP:
            swept = document if task.matrix else next(d for d in documents if d.get("matrix"))
            cause = f"the file makes more than {MAX_SWEEP:,} tasks"
            _refuse(swept, "matrix", cause, "Split it into several jobs.", report)
            return


def _check_group_starts_together(
    group: Workload, header: Map, documents: list[Map], report: Report
) -> None:
    cause, hint = "a job group cannot have this", "Remove it, or 'execution: parallel'."
    if group.max_parallel:
        _refuse(header, "max_parallel", cause, hint, report)
    for task, document in zip(group.tasks, documents, strict=True):
        for key in ("matrix", "max_parallel", "deadline"):
            if getattr(task, key):
                _refuse(document, key, cause, hint, report)


def _check_group(group: Workload, header: Map, documents: list[Map], report: Report) -> None:
    if not group.name:
        report.refuse(header.mark, "a job group needs a name", "Add 'name: NAME'.", "name")
    names: list[str] = []
    for task, document in zip(group.tasks, documents, strict=True):
        if not task.name or task.name in names or not re.fullmatch(r"[\w-]+", task.name):
            report.refuse(
                document.marks.get("name", document.mark),
                "each task of a job group needs a name of its own",
                "It becomes a host name: use letters, digits, '-' and '_'.",
                "name",
            )
        names.append(task.name or "")
    delays = group.termination_delay if isinstance(group.termination_delay, dict) else {}
    delayed = [name for name in delays if name != "default"]
    for key, named in (("primary_tasks", group.primary_tasks), ("termination_delay", delayed)):
        for name in (name for name in dict.fromkeys(named) if name not in names):
            cause = f"{key}: no task is named {quote(name)}"
            report.refuse(header.marks[key], cause, did_you_mean(name, names), key)


def _check_dependencies(workload: Workload, documents: list[Map], report: Report) -> None:
    names = [workload.task_name(index) or "" for index in range(len(documents))]
    for task, document in zip(workload.tasks, documents, strict=True):
        for name in task.depends_on or ():
            if workload.kind == "job_group":
                cause, hint = "a job group's tasks start together", "Remove 'execution: parallel'."
            elif not name or name not in names:
                cause, hint = f"no task is named {quote(name)}", did_you_mean(name, names) or ""
            elif names.count(name) > 1:
                cause, hint = f"several tasks are named {quote(name)}", "Give each its own name."
            else:
                continue
            report.abort(document.marks["depends_on"], f"depends_on: {cause}", hint or None)
    try:
        TopologicalSorter(dict(enumerate(workload.dependencies()))).prepare()
    except CycleError as error:
        cycle = error.args[1]
        cause = f"depends_on: a task waits for itself: {' > '.join(names[i] for i in cycle[:12])}"
        report.abort(documents[cycle[0]].marks["depends_on"], cause)
