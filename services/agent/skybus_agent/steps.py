"""Takes one step, in a process of its own that the runner can end."""

from __future__ import annotations

import re
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from skybus_agent import (
    bucket_copy,
    bucket_mounts,
    containers,
    files,
    git,
    job_containers,
    mounting,
    mounts,
    peers,
    python_env,
    restoring,
    secret_files,
    shell,
    task_folder,
)
from skybus_agent.journal import Identity
from skybus_agent.node import Node, StepFailed
from skybus_shared.link import processes
from skybus_shared.link.protocol import AttemptSpec, Step


class Work(NamedTuple):
    """What all the steps of an attempt share."""

    node: Node
    identity: Identity
    spec: AttemptSpec
    journal_folder: Path  # Its name is also that of the family of processes.
    shared_host: bool

    @property
    def task_folder(self) -> Path:
        return self.node.task_folder(self.identity.job)

    def variables(self, step: Step, *, secret: bool) -> dict[str, str]:
        secrets = self.spec["secrets"] if secret else {}
        variables = {**self.spec["env"], **secrets, **step.get("env", {})}
        if variables.get("SKYBUS_CHECKPOINT_DIR", "").startswith("~/"):
            inside = variables["SKYBUS_CHECKPOINT_DIR"][1:]
            variables["SKYBUS_CHECKPOINT_DIR"] = f"{self.node.home}{inside}"
        if self.spec["keeping"]:
            variables.update(task_folder.variables(self.task_folder))
        if peers.is_grouped(self.spec):
            variables["SKYBUS_PEERS_FILE"] = str(peers.Peers(self.node, self.journal_folder).file)
        return variables


def take(step: Step, work: Work) -> None:
    node, spec, variables = work.node, work.spec, work.variables(step, secret=True)
    if step["kind"] in ("setup", "run"):
        _become_script(step, work, variables)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that partial files are removed.
    if step["kind"] == "image":
        processes.unmark_self()  # The container is the node's, and must outlive this job.
        containers.start(node, variables)
    elif step["kind"] == "mount":
        _mount(step, work)
    elif step["kind"] in ("files", "git", "copy"):
        _bring_files(step, spec["secrets"], node, work.shared_host)
    elif step["kind"] == "restore" and spec["keeping"]:
        restoring.restore(spec["keeping"], work.identity.id, work.task_folder, work.journal_folder)
    else:
        raise StepFailed(f"this agent does not know steps of kind {step['kind']!r}")


def is_plain_script(step: Step, work: Work) -> bool:
    """Nothing has to be done in its process before that becomes the shell."""
    node, spec = work.node, work.spec
    return step["kind"] in ("setup", "run") and not (
        spec["secret_files"]
        or peers.is_grouped(spec)
        or containers.is_wanted(node)
        or mounts.must_enter(node)
    )


def spawn(step: Step, work: Work, output: int) -> int:
    """Starts a plain script with no fork of this process, and returns its id."""
    variables, own_python = work.variables(step, secret=True), _provide_python(work)
    labelling = job_containers.labelling(work.node, work.journal_folder)
    return shell.spawn(
        work.node,
        step["script"],
        variables,
        own_python=own_python,
        output=output,
        bash_prelude=labelling,
    )


def _provide_python(work: Work) -> bool:
    """Says whether the script gets the node's own environment."""
    if is_wanted := work.spec["own_python"] and python_env.is_possible():
        python_env.create(work.node.venv)
    return is_wanted


def _become_script(step: Step, work: Work, variables: dict[str, str]) -> None:
    node, is_run = work.node, step["kind"] == "run"
    secret_files.place(node, work.journal_folder.name, work.spec["secret_files"], work.shared_host)
    group = peers.Peers(node, work.journal_folder) if peers.is_grouped(work.spec) else None
    if containers.is_wanted(node):
        family, binds = work.journal_folder.name, group.enter_container() if group else {}
        containers.become_step(
            node, step["script"], variables, family, binds, ends_stragglers=is_run
        )
    own_python = _provide_python(work)
    if group:
        group.enter(is_run=is_run)
    labelling = job_containers.labelling(node, work.journal_folder)
    shell.become(node, step["script"], variables, own_python=own_python, bash_prelude=labelling)


def _filled(text: str, secrets: dict[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: secrets.get(match[1], match[0]), text)


def _mount(step: Step, work: Work) -> None:
    secrets = work.spec["secrets"]
    processes.unmark_self()  # As for a container, which this may start again.
    if "bucket" in step:
        destination = _filled(step["destination"], secrets)
        mounting.add(work.node, destination, step["bucket"], work.shared_host)
    else:
        mounting.restore(work.node, work.shared_host)


def _bring_files(step: Step, secrets: dict[str, str], node: Node, shared_host: bool) -> None:
    def fill(text: str) -> str:
        return _filled(text, secrets)

    destination = fill(step["destination"])
    inside = mounts.outside_home(node, destination) if containers.is_wanted(node) else None

    def locate(is_folder: bool) -> Path:
        if inside:
            path = mounts.locate_for_container(node, inside, is_folder)
        else:
            path = mounts.locate(node, destination, is_folder, shared_host)
        bucket_mounts.refuse_inside(node, path, step["destination"])
        return path

    if step["kind"] == "files":
        files.sync(node, step["upload"], step["destination"], locate, step.get("order", 0))
    elif step["kind"] == "copy":
        bucket_copy.copy(node, step["bucket"]["id"], step["destination"], locate)
    else:
        source = git.Source(fill(step["url"]), fill(step.get("ref") or "HEAD"))
        git.check_out(node, source, locate(True), secrets)
    if inside:
        containers.show(node, inside)
