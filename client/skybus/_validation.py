"""Checks a task with the server's own parser, but without a server."""

from dataclasses import dataclass
from typing import Any

from skybus._errors import InvalidTaskError
from skybus._layers import layers_of
from skybus._login import choose_endpoint
from skybus._task import Task, plain_overrides


@dataclass(frozen=True)
class Validation:
    description: dict[str, Any]  # What `skybus validate -o json` prints. Secrets are redacted.
    warnings: list[str]
    local_paths: list[str]  # What a launch would upload, as written.


def validate(task: Task) -> Validation:
    """Raises InvalidTaskError. Of local files, only those of settings are opened."""
    from pydantic import ValidationError

    from skybus_shared import spec

    try:
        overrides = spec.Overrides(**plain_overrides(task))
    except ValidationError as error:
        causes = (f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
        raise InvalidTaskError(f"Bad override. {'; '.join(causes)}") from None
    files, warnings = layers_of(task, is_remote=bool(choose_endpoint()))
    layers = [spec.FileLayer(**file) for file in files]
    try:
        if task.source is None:
            loaded = spec.load_command(task.command or "", overrides, layers=layers)
        else:
            loaded = spec.load(task.source, overrides, filename=task.filename, layers=layers)
    except spec.SpecError as error:
        invalid = InvalidTaskError(str(error))
        invalid.problems = [problem.model_dump() for problem in error.problems]
        raise invalid from None
    paths = (path for each in loaded.workload.tasks for path in each.local_paths())
    return Validation(
        spec.describe(loaded.workload), warnings + loaded.warnings, list(dict.fromkeys(paths))
    )
