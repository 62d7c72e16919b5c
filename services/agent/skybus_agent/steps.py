"""Takes one step, in a process of its own that the runner can end."""

from __future__ import annotations

import re
import signal
import sys
from pathlib import Path

from skybus_agent import files, git, mounts, python_env, shell
from skybus_agent.node import Node, StepFailed
from skybus_shared.link.protocol import AttemptSpec, Step


def take(step: Step, spec: AttemptSpec, node: Node, shared_host: bool) -> None:
    secrets = spec["secrets"]
    if step["kind"] in ("setup", "run"):
        if spec["own_python"]:
            python_env.create(node.venv)
        variables = {**spec["env"], **secrets, **step.get("env", {})}
        shell.become(node, step["script"], variables, own_python=spec["own_python"])

    def fill(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda match: secrets.get(match[1], match[0]), text)

    def locate(is_folder: bool) -> Path:
        return mounts.locate(node, fill(step["destination"]), is_folder, shared_host)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that partial files are removed.
    if step["kind"] == "files":
        files.sync(node, step["upload"], step["destination"], locate, step.get("order", 0))
    elif step["kind"] == "git":
        source = git.Source(fill(step["url"]), fill(step.get("ref") or "HEAD"))
        git.check_out(node, source, locate(True), secrets)
    else:
        raise StepFailed(f"this agent does not know steps of kind {step['kind']!r}")
