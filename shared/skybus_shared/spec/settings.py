"""Reads a settings file into any pydantic model, with the limits and errors of a task file."""

from typing import Any

from pydantic import ValidationError

from skybus_shared.spec.checking import M, explain, locate
from skybus_shared.spec.reader import read_documents
from skybus_shared.spec.report import Report
from skybus_shared.spec.tree import Bare, Map, Mark, typed


def load_settings(source: bytes, model: type[M], *, filename: str) -> M:
    """Raises SpecError. An empty file, or a key left blank, gives the defaults."""
    report = Report(filename)
    tree, *others = read_documents(source, report) or [Map(Mark(1))]
    if others:
        report.refuse(others[0].mark, "expected one document", "Remove the '---' line.")
    report.problems += report.warnings  # The caller has no way to show a warning.
    if report.problems:
        raise report.error()
    data = typed(tree)
    for mend in (True, False):
        try:
            return model.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        for error in errors if mend else []:
            _reread(data, tree, error["loc"], error["type"])
    explain(errors, model, tree, report)
    raise report.error()


def _reread(data: Any, tree: Map, location: tuple[str | int, ...], failure: str) -> None:
    """Where the model refused it, `010` or `no` is read as text, and a blank as unset."""
    path, _, written = locate(tree, location)
    if not path or failure == "extra_forbidden":
        return
    for step in path[:-1]:
        data = data[step]
    if isinstance(written, Bare):
        data[path[-1]] = str(written)
    elif written is None and isinstance(data, dict):
        data.pop(path[-1], None)
