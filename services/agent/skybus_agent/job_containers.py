"""Containers that a script starts with `docker run`. Their parent is Docker's daemon, not the job.

Bash is told that `docker` is a wrapper which labels them. Unlike a function or a change of PATH,
that leaves `$!`, `command -v` and the environment as they were. Bash forgets it when PATH is set,
and other programs never learn of it, so this finds only the script's own calls.
"""

from __future__ import annotations

import math
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from skybus_agent.node import Node

_ANSWER_SECONDS = 30
_DAEMONS = "docker-hosts"  # The DOCKER_HOST of each call that made a container.
_WRAPPER = """\
#!/bin/sh
[ "$1 $2" != "container run" ] && [ "$1 $2" != "container create" ] || shift
case $1 in run | create)
  printf '%s\\n' "$DOCKER_HOST" >>{daemons}
  verb=$1; shift; set -- "$verb" --label={label} "$@"
esac
exec docker "$@"
"""


def labelling(node: Node, journal_folder: Path) -> str:
    """Bash code, which is empty where there is no Docker."""
    search_path = os.fsdecode(node.environment.get(b"PATH", os.defpath))
    if not shutil.which("docker", path=search_path):
        return ""
    wrapper, daemons = journal_folder / "docker", shlex.quote(str(journal_folder / _DAEMONS))
    if not wrapper.exists():  # What `setup` left running may be reading it.
        wrapper.write_text(_WRAPPER.format(daemons=daemons, label=_label(journal_folder)))
        wrapper.chmod(0o700)
    # With checkhash, a wrapper that has gone, or may not be run from this disk, is passed over.
    return f"shopt -s checkhash; hash -p {shlex.quote(str(wrapper))} docker\n"


def stop(node: Node, journal_folder: Path, grace_ends: float) -> str | None:
    """SIGTERM, what is left of the grace, then SIGKILL. Returns why that failed."""
    try:
        daemons = set((journal_folder / _DAEMONS).read_bytes().splitlines())
    except FileNotFoundError:
        return None
    trouble, ours = None, f"label={_label(journal_folder)}"
    for daemon in daemons:
        environment = {**node.environment, b"DOCKER_HOST": daemon}
        grace = max(math.ceil(grace_ends - time.monotonic()), 0)
        try:
            if running := _docker(environment, 0, "ps", "--quiet", "--filter", ours).split():
                _docker(environment, grace, "stop", "-t", str(grace), *running)
        except subprocess.CalledProcessError as error:
            trouble = error.stderr.strip()[-400:] or f"docker exited with {error.returncode}"
        except (OSError, subprocess.TimeoutExpired) as error:
            trouble = str(error)
    return trouble


def _label(journal_folder: Path) -> str:
    return f"skybus-attempt={journal_folder.name}"


def _docker(environment: dict[bytes, bytes], patience: float, *words: str) -> str:
    return subprocess.run(
        ["docker", *words],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=patience + _ANSWER_SECONDS,
        check=True,
    ).stdout
