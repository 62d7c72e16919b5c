"""Reads the client's layers of a task's `config`: its user's file, its project's, and --config."""

import os
import re
from pathlib import Path
from typing import Any

from skybus._errors import LocalFileError
from skybus._task import Task, is_config_file
from skybus._workspace import KEY, SKYPILOT_PROJECT_FILE, ConfigFile, project_file, user_file

# Most users' files hold no more than this, and need no parser.
_NO_SETTINGS = re.compile(rb"(?:(?:active_workspace: +[-a-z0-9_]+)? *(?:#[^\r\n]*)?(?:\r?\n|\Z))*+")


def layers_of(task: Task, *, is_remote: bool) -> tuple[list[dict[str, Any]], list[str]]:
    """As the API takes them, and warnings. Nothing else in these files leaves this machine."""
    user = user_file()
    # To a standalone server, the home's config.yaml is the server's own.
    files = [user] * bool(is_remote or user.named_by) + [project_file(), *flag_files(task)]
    layers, warnings = [], []
    for file in files:
        filename = os.fsencode(file.path).decode(errors="replace")
        settings, more = _read(file, filename)
        warnings += more
        if file.kind != "flag":
            settings.pop(KEY, None)  # The client has made its choice.
        if settings:
            layers.append({"kind": file.kind, "filename": filename, "settings": settings})
    return layers, warnings


def flag_files(task: Task) -> list[ConfigFile]:
    paths = map(os.path.expanduser, filter(is_config_file, task.overrides.get("config") or ()))
    return [ConfigFile("flag", Path(path), "--config") for path in paths]


def _read(file: ConfigFile, filename: str) -> tuple[dict[str, Any], list[str]]:
    content = file.read()
    if file.kind != "flag" and _NO_SETTINGS.fullmatch(content):
        return {}, []
    from skybus_shared import spec

    has_more = file.kind == "user" or file.path.name == SKYPILOT_PROJECT_FILE
    try:
        return spec.load_layer(content, filename=filename, has_more=has_more)
    except spec.SpecError as error:
        raise LocalFileError(str(error)) from None
