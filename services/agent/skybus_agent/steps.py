"""Takes one step, in a process of its own that the runner can end."""

from __future__ import annotations

import re
import signal
import sys
from pathlib import Path

from skybus_agent import containers, files, git, mounts, python_env, shell
from skybus_agent.node import Node, StepFailed
from skybus_shared.link import processes
from skybus_shared.link.protocol import AttemptSpec, Step


def take(step: Step, spec: AttemptSpec, node: Node, shared_host: bool, family: str) -> None:
    variables = {**spec["env"], **spec["secrets"], **step.get("env", {})}
    if step["kind"] in ("setup", "run"):
        if containers.is_wanted(node):
            is_last = step["kind"] == "run"
            containers.become_step(node, step["script"], variables, family, ends_stragglers=is_last)
        own_python = spec["own_python"] and python_env.is_possible()
        if own_python:
            python_env.create(node.venv)
        shell.become(node, step["script"], variables, own_python=own_python)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that partial files are removed.
    if step["kind"] == "image":
        processes.unmark_self()  # The container is the node's, and must outlive this job.
        containers.start(node, variables)
    elif step["kind"] in ("files", "git"):
        _bring_files(step, spec["secrets"], node, shared_host)
    else:
        raise StepFailed(f"this agent does not know steps of kind {step['kind']!r}")


def _bring_files(step: Step, secrets: dict[str, str], node: Node, shared_host: bool) -> None:
    def fill(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda match: secrets.get(match[1], match[0]), text)

    destination = fill(step["destination"])
    inside = mounts.outside_home(node, destination) if containers.is_wanted(node) else None

    def locate(is_folder: bool) -> Path:
        if inside:
            return mounts.locate_for_container(node, inside, is_folder)
        return mounts.locate(node, destination, is_folder, shared_host)

    if step["kind"] == "files":
        files.sync(node, step["upload"], step["destination"], locate, step.get("order", 0))
    else:
        source = git.Source(fill(step["url"]), fill(step.get("ref") or "HEAD"))
        git.check_out(node, source, locate(True), secrets)
    if inside:
        containers.show(node, inside)
