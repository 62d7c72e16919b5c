"""A workload as plain data that another program may edit, and the edited data read back."""

import re
from collections.abc import Sequence
from typing import Any

from skybus_shared.spec.alternatives import expand
from skybus_shared.spec.checking import check
from skybus_shared.spec.errors import Invalid, quote
from skybus_shared.spec.overrides import require_text
from skybus_shared.spec.report import Report
from skybus_shared.spec.task import Header, Task, Workload
from skybus_shared.spec.tree import Map, Mark, Seq, as_tree, weigh
from skybus_shared.spec.wholes import check_whole

Json = dict[str, Any]
REDACTED = "<redacted>"


def editable_job(workload: Workload) -> Json:
    return workload.model_dump(mode="json", include=set(Header.model_fields))


def editable_task(task: Task) -> Json:
    """Every key is there, null if it is not set. `config` has only what is set."""
    data = task.model_dump(mode="json")
    config = task.config and task.config.model_dump(mode="json", exclude_defaults=True)
    data["config"] = {key: value for key, value in (config or {}).items() if key != "inherited"}
    if task.service and not re.fullmatch(r"\$\{\w+\}|", task.service.bearer_token or ""):
        data["service"]["bearer_token"] = REDACTED
    return data


def revise(workload: Workload, job: Json, tasks: Sequence[Json]) -> Workload:
    """Checked as a file is. Raises SpecError."""
    report = Report(None)
    if len(tasks) != len(workload.tasks):
        report.abort(Mark(), f"expected {len(workload.tasks)} tasks, found {len(tasks)}")
    first, *documents = (_tree(data, report) for data in (job, *tasks))
    header = check(Header, first, report)
    read = [_revised(*pair, report) for pair in zip(workload.tasks, documents, strict=True)]
    if header is None or report.problems:
        raise report.error()
    revised = Workload(kind=workload.kind, tasks=[task for task in read if task], **dict(header))
    for key in Header.model_fields:
        first.put(key, getattr(header, key) or None, first.mark)
    check_whole(revised, first, documents, report)
    if report.problems:
        raise report.error()
    return revised


def _tree(data: Json, report: Report) -> Map:
    try:
        tree: Map = as_tree(data, Mark())
    except Invalid as error:
        report.abort(Mark(), str(error))
    require_text(tree, Mark(), report)
    return tree


def _revised(task: Task, document: Map, report: Report) -> Task | None:
    shown = editable_task(task)
    # What is untouched stays as it was, and what was not given stays so.
    changed = {key for key in {*shown, *document} if shown.get(key) != document.get(key)}
    edits = Map(document.mark)
    for key in task.model_fields_set - changed:
        edits.put(key, getattr(task, key), document.mark)
    for key in changed:
        report.spend(weigh(document.get(key)), document.mark)
        edits.put(key, document.get(key), document.mark)
    if isinstance(edits.get("resources"), Seq):
        alternatives = Map(document.mark)
        alternatives.put("any_of", edits["resources"], document.mark)
        if not edits["resources"]:
            report.refuse(document.mark, "resources: no alternative is left")
        edits["resources"] = expand(alternatives, Map(document.mark), report)[0] or None
    service = edits.get("service")
    if task.service and isinstance(service, Map) and service.get("bearer_token") == REDACTED:
        service["bearer_token"] = task.service.bearer_token
    revised = check(Task, edits, report)
    if revised is None:
        return None
    _check_additions(task, revised, report)
    if "config" not in changed or revised.config is None:
        return revised
    own = {*task.config.own()} if task.config else set()
    inherited = sorted(name.removeprefix("config.") for name in {*revised.config.given()} - own)
    config = revised.config.model_copy(update={"inherited": inherited})
    return revised.model_copy(update={"config": config})


def _check_additions(task: Task, revised: Task, report: Report) -> None:
    for name in {*revised.envs, *revised.matrix}:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,254}", name):
            report.refuse(Mark(), f"{quote(name)} is not a variable's name")
        if name in revised.secrets:
            report.refuse(Mark(), f"{name} is both a variable and a secret")
    for name in {*revised.secrets} - {*task.secrets}:
        report.refuse(Mark(), f"secrets: {quote(name)} has no value", "Add to managed_secrets.")
    # Or the client would send a file of its user's that the user never named.
    for path in {*revised.local_paths()} - {*task.local_paths()}:
        report.refuse(Mark(), f"{quote(path)} is a local path that the task did not name")
