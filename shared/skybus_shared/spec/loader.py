"""From a file's bytes and the flags to a checked workload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import SecretStr

from skybus_shared.spec.alternatives import expand
from skybus_shared.spec.checking import check
from skybus_shared.spec.errors import quote
from skybus_shared.spec.layers import FileLayer, Layer, combined, shared_layers, take_layers
from skybus_shared.spec.legacy import modernise
from skybus_shared.spec.overrides import (
    Overrides,
    apply_to_header,
    apply_to_task,
    flag,
    require_text,
    resource_layer,
)
from skybus_shared.spec.reader import read_documents
from skybus_shared.spec.report import Report
from skybus_shared.spec.resources import Resources
from skybus_shared.spec.task import Header, Task, Workload
from skybus_shared.spec.tree import Map, Mark
from skybus_shared.spec.values import one_of
from skybus_shared.spec.variables import Variables, read_variables
from skybus_shared.spec.wholes import GROUP_KEYS, check_whole

MAX_TASKS = 512

_SUBSTITUTED = ("file_mounts", "workdir", "volumes", "service", "pool")


@dataclass(frozen=True)
class Loaded:
    workload: Workload
    secrets: dict[str, SecretStr]
    warnings: list[str]
    layers: list[list[Layer]]  # What each task's `config` is made of, the weakest first.

    def with_tasks(self, *tasks: Task) -> "Loaded":
        return replace(self, workload=self.workload.model_copy(update={"tasks": list(tasks)}))


class FirstDocument(Header):
    execution: Annotated[str, one_of("serial", "parallel")] | None = None
    """`serial` is a pipeline or a graph, and `parallel` a job group."""


def load(
    source: bytes | str,
    overrides: Overrides | None = None,
    *,
    filename: str | None = None,
    layers: Sequence[FileLayer] = (),
) -> Loaded:
    """Raises SpecError. `filename` is only for messages."""
    report = Report(filename)
    documents = read_documents(source, report)
    if not documents:
        report.abort(Mark(1), "the file is empty", "The smallest task is 'run: echo hello'.")
    return _load(documents, overrides or Overrides(), layers, report)


def load_command(
    command: str, overrides: Overrides | None = None, *, layers: Sequence[FileLayer] = ()
) -> Loaded:
    report, mark = Report(None), Mark(flag="the command")
    require_text(command, mark, report)
    report.spend(len(command), mark)
    document = Map(Mark())
    document.put("run", command if command.strip() else None, mark)
    return _load([document], overrides or Overrides(), layers, report)


def _load(
    documents: list[Map], overrides: Overrides, files: Sequence[FileLayer], report: Report
) -> Loaded:
    for field, value in overrides:
        require_text(value, flag(field), report)
    first, documents = _split_header(documents, report)
    if len(documents) > MAX_TASKS:
        report.abort(documents[MAX_TASKS].mark, f"the file has more than {MAX_TASKS} tasks")
    _lift_schedule(first, documents, report)
    apply_to_header(first, overrides, report)
    header = check(FirstDocument, first, report)
    if header is None:
        raise report.error()
    parallel = header.execution == "parallel"
    alone = len(documents) == 1 and not parallel
    if overrides.name is not None and alone:
        documents[0].put("name", overrides.name, flag("name"))
    secrets: dict[str, SecretStr] = {}
    for document in documents:
        modernise(document, report)
    shared = shared_layers(files, overrides, report)
    layers = [take_layers(document, shared, report) for document in documents]
    read = [_read_task(document, overrides, secrets, report) for document in documents]
    if report.problems:
        raise report.error()
    tasks = [configured(task, own) for task, own in zip(read, layers, strict=True) if task]
    workload = Workload(
        kind="task" if alone else "job_group" if parallel else "pipeline",
        name=header.name or (tasks[0].name if alone else None),
        tasks=tasks,
        **{key: getattr(header, key) for key in Header.model_fields if key != "name"},
    )
    check_whole(workload, first, documents, report)
    if report.problems:
        raise report.error()
    warnings = [note.render(report.filename) for note in report.warnings]
    return Loaded(workload, secrets, warnings, layers)


def configured(task: Task, layers: Sequence[Layer]) -> Task:
    return task.model_copy(update={"config": combined(layers)}) if layers else task


def _split_header(documents: list[Map], report: Report) -> tuple[Map, list[Map]]:
    first, *rest = documents
    only_header_keys = bool(first) and first.keys() <= Header.model_fields.keys()
    if first.keys() & {"execution", *GROUP_KEYS} or (rest and only_header_keys):
        if not rest:
            hint = "Keep it to its own document, and start each task with a '---' line."
            report.abort(first.mark, "no task follows this header of a pipeline or group", hint)
        return first.overlaid(), [document.overlaid() for document in rest]
    return Map(first.mark), [document.overlaid() for document in documents]


def _lift_schedule(header: Map, documents: list[Map], report: Report) -> None:
    """A schedule is the whole job's, but a lone task needs no header for it."""
    for document in (document for document in documents if "schedule" in document):
        schedule, mark = document.pop("schedule"), document.marks["schedule"]
        if schedule is None:
            continue
        if len(documents) == 1 and header.get("schedule") is None:
            header.put("schedule", schedule, mark)
        else:
            hint = "Write it once, in a first document that holds no task, above a '---' line."
            report.refuse(mark, "schedule: this belongs to the whole job", hint, "schedule")


def _read_task(
    document: Map, overrides: Overrides, secrets: dict[str, SecretStr], report: Report
) -> Task | None:
    apply_to_task(document, overrides, report)
    variables = read_variables(document, overrides, report)
    for name, value in variables.secrets.items():
        if secrets.setdefault(name, SecretStr(value)).get_secret_value() != value:
            cause = f"secrets.{name} has another value in an earlier task"
            report.refuse(document.marks["secrets"], cause, "Give one of them another name.")
    for key in (key for key in _SUBSTITUTED if key in document):
        for name in variables.swept_in(document[key]):
            cause = f"{key}: {name} differs across the matrix, but this is filled in only once"
            report.refuse(document.marks[key], cause, "Use it in 'setup' or 'run'.", key)
        document[key] = variables.substitute(document[key], document.marks[key], report)
    _fill_empty_paths(document, report)
    for key in document.keys() & set(Task.derived_keys):
        report.refuse(document.marks[key], f"unknown key '{key}'", key=key)
    resources, ordered = _read_resources(document, overrides, variables, report)
    derived = {
        "envs": variables.envs,
        "secrets": list(variables.secrets),
        "managed_secrets": list(variables.stored.values()),
        "resources": resources or None,
        "resources_ordered": ordered,
    }
    for key, setting in derived.items():
        document.put(key, setting, document.mark)
    document["matrix"] = variables.matrix
    document.marks.setdefault("matrix", document.mark)
    return check(Task, document, report)


def _read_resources(
    document: Map, overrides: Overrides, variables: Variables, report: Report
) -> tuple[list[Resources], bool]:
    written, mark = document.get("resources"), document.marks.get("resources", document.mark)
    if written and not isinstance(written, Map):
        hint = "Indent 'key: value' lines below it; alternatives go under 'any_of'."
        report.refuse(mark, "resources: expected a map of keys and values", hint, "resources")
    if not isinstance(written, Map):
        written = Map(mark)
    flags = resource_layer(overrides)
    for key in (key for key in written if key not in flags and variables.is_used_in(written[key])):
        hint = "Write the value, or pass it with a flag."
        report.warn(written.marks[key], f"variables are not filled in under resources.{key}", hint)
    return expand(written, flags, report)


def _fill_empty_paths(document: Map, report: Report) -> None:
    mounts = document.get("file_mounts")
    places = [(mounts, key) for key in mounts] if isinstance(mounts, Map) else []
    for section, key in [(document, "workdir"), *places]:
        if section.get(key) == "":
            section[key] = "."
            cause = f"the path for {quote(key)} is empty, which means the current folder"
            report.warn(section.marks[key], cause)
