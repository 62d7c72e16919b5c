"""`local up` and `local down`: a Kubernetes cluster on this machine, made by kind."""

import shutil
import subprocess
import sys

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._errors import SkybusError

NAME = "skybus"
CONTEXT = f"kind-{NAME}"
READY_WITHIN = "5m"
ANSWER_SECONDS = 30
WHERE_TO_GET = {"kind": "https://kind.sigs.k8s.io", "docker": "https://docs.docker.com/get-docker"}


@click.group("local")
def local_command() -> None:
    """Run Kubernetes on this machine, with kind and Docker."""


@local_command.command("up")
def up_command() -> None:
    """Create the kind cluster `skybus`, unless it is there."""
    if _exists():
        _kind("export", "kubeconfig", "--name", NAME)  # KUBECONFIG may name another file by now.
        console.result(f"The kind cluster {NAME} is already there.")
    else:
        console.on_interrupt = "Interrupted. `skybus local down` removes whatever was made."
        _kind("create", "cluster", "--name", NAME, "--wait", READY_WITHIN)
        console.result(f"The kind cluster {NAME} is up.")
    console.note(f"To use it: skybus launch --infra k8s/{CONTEXT} TASK_FILE")


@local_command.command("down")
@session.yes_option
def down_command(yes: bool) -> None:
    """Delete the kind cluster `skybus`, with all that runs on it."""
    if not _exists():
        console.result(f"There is no kind cluster {NAME}.")
        return
    session.confirm(f"Delete the kind cluster {NAME} and all that runs on it", yes=yes, named=True)
    _kind("delete", "cluster", "--name", NAME)
    console.result(f"The kind cluster {NAME} is deleted.")


def _exists() -> bool:
    if missing := [program for program in WHERE_TO_GET if not shutil.which(program)]:
        raise SkybusError(
            f"There is no {' and no '.join(f'`{program}`' for program in missing)} on PATH.",
            f"See {' and '.join(WHERE_TO_GET[program] for program in missing)}",
        )
    _ask(["docker", "info"], "Start Docker, and check that your user may use it.")
    return NAME in _ask(["kind", "get", "clusters"]).splitlines()


def _ask(command: list[str], hint: str | None = None) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=ANSWER_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"no answer in {ANSWER_SECONDS} seconds"
    else:
        if done.returncode == 0:
            return done.stdout
        cause = done.stderr.strip() or f"exit status {done.returncode}"
    raise SkybusError(f"`{' '.join(command)}` failed: {cause}", hint)


def _kind(*words: str) -> None:
    """Its progress and its errors go straight to the user."""
    if status := subprocess.run(["kind", *words], stdout=sys.stderr).returncode:
        raise SkybusError(f"`kind {' '.join(words)}` failed with exit status {status}.")
