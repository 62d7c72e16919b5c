"""The variables that a task's scripts are given, read from the code that sets them."""

import ast
import re
from pathlib import Path

from skybus_shared.contracts import api_access
from skybus_shared.link.protocol import HOST_HOME

SERVICES = Path(__file__).parents[2] / "services"
SETTERS = (
    "agent/skybus_agent/job_ports.py",
    "agent/skybus_agent/steps.py",
    "agent/skybus_agent/task_folder.py",
    "job-controller/skybus_jobs/managed/expanding.py",
    "job-controller/skybus_jobs/variables.py",
    "provisioner/skybus_provisioner/hooks.py",
    "serve-controller/skybus_serve/orders.py",
)
PREFIXES = "SKYBUS_", "SKYPILOT_"


def job_variables():
    yield from (*api_access.VARIABLES, HOST_HOME)
    for file in SETTERS:
        yield from set_by((SERVICES / file).read_text(encoding="utf-8"))


def set_by(source):
    """Keys that are written in capitals, and the keywords of `_with_twins`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("_with_twins")):
                names = [each.arg for each in node.keywords if each.arg]
            case ast.Dict():
                names = map(spelled, node.keys)
            case ast.DictComp(key=key) | ast.Subscript(slice=key, ctx=ast.Store()):
                names = [spelled(key)]
            case _:
                continue
        for name in names:
            if re.fullmatch(r"(SKYBUS|SKYPILOT|CUDA|TPU)_[A-Z_]+", name):
                yield name
            elif re.fullmatch(r"[A-Z_]{4,}", name):
                yield from (prefix + name for prefix in PREFIXES)


def spelled(key):
    """Without a prefix that is left open."""
    match key:
        case ast.Constant(str(name)) | ast.JoinedStr([_, ast.Constant(str(name))]):
            return name.lstrip("_")
    return ""
