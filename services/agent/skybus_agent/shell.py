"""Starts the shell that scripts and exec commands run in."""

from __future__ import annotations

import fcntl
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import NamedTuple, NoReturn

from skybus_agent import forks, mounts
from skybus_agent.node import Node, StepFailed

MAX_VARIABLE_BYTES = 128 * 1024  # Linux starts no program with a longer one.
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

# The shell starts with its output on descriptor 3, which hides its complaints about having no
# terminal. It reads a prelude from a pipe on 4 and the script from one on 5, so that neither is on
# the disk or a command line.
DESCRIPTORS = 3, 4, 5
_CONNECT = "exec >&3 2>&3 3>&-\n"
# Bash turns job control on after the prelude. No newline, so that line numbers stay true.
OPENING = "exec 5<&-; set +m; "
_BASH_START_UP = r"""
trap : TERM; trap - TERM  # An interactive shell ignores SIGTERM, until this.
set +H +o history
# SIGURG asks the runner for SIGUSR1, if there is a notice. Until the script sets a trap of its own,
# ours asks again, and `wait` goes on waiting.
trap '{ _skybus_again=1; kill -URG $PPID || :; } 2>/dev/null' USR1
wait() {
  local _skybus_again _skybus_status
  while _skybus_again= _skybus_status=0; builtin wait "$@" || _skybus_status=$?; do
    [[ $_skybus_again && $_skybus_status -gt 128 ]] || return $_skybus_status
  done
}
kill -URG $PPID 2>/dev/null
if [ -f "${SKYBUS_HOST_HOME:-/dev/null}/.bashrc" ]; then
  HOME=$SKYBUS_HOST_HOME . "$SKYBUS_HOST_HOME/.bashrc" </dev/null
fi
if [ -f ~/.bashrc ]; then . ~/.bashrc </dev/null; fi
set +H +o history
unset HISTFILE
"""
FIND_CONDA = r"""
if ! declare -F conda >/dev/null; then
  _skybus=${CONDA_EXE:-}
  if hash conda 2>/dev/null; then _skybus=${BASH_CMDS[conda]:-}; fi
  for _skybus in "${_skybus%/*/*}" ~/miniconda3 ~/miniforge3 ~/anaconda3 \
    "${SKYBUS_HOST_HOME:-$HOME}"/{miniconda3,miniforge3,anaconda3} /opt/conda; do
    if [ -f "$_skybus/etc/profile.d/conda.sh" ]; then
      . "$_skybus/etc/profile.d/conda.sh"
      break
    fi
  done
  unset _skybus
fi
"""
_BASH = _BASH_START_UP + FIND_CONDA


class _Call(NamedTuple):
    command: list[str]
    environment: dict[bytes, bytes]
    pipes: dict[int, int]  # By the numbers that they are to have.


def become(
    node: Node,
    script: str,
    variables: dict[str, str],
    *,
    own_python: bool,
    quiet_start: bool = False,
    bash_prelude: str = "",
) -> NoReturn:
    """Replaces this process with a shell. A quiet start discards what ~/.bashrc prints."""
    node.workdir.mkdir(exist_ok=True)
    mounts.enter(node)
    os.chdir(node.workdir)
    command, environment, pipes = _call(
        node, script, variables, own_python, quiet_start, bash_prelude
    )
    null = os.open(os.devnull, os.O_WRONLY)
    place({1: null, 2: null, 3: 1, **pipes})
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(command[0], command, environment)


def reserve_descriptors() -> None:
    """For `spawn`, since a child that is not our fork gets descriptors under our numbers."""
    for number in DESCRIPTORS:
        os.dup2(0, number, inheritable=False)


def spawn(
    node: Node,
    script: str,
    variables: dict[str, str],
    *,
    own_python: bool,
    output: int,
    bash_prelude: str,
) -> int:
    """Starts the same shell as `become`, but outside the mounts. The caller waits for its id."""
    node.workdir.mkdir(exist_ok=True)
    command, environment, pipes = _call(
        node, script, variables, own_python, quiet_start=False, bash_prelude=bash_prelude
    )
    try:
        for number, source in {3: output, **pipes}.items():
            os.dup2(source, number)
        child = subprocess.Popen(  # Since Python 3.10 this is a vfork, which copies nothing.
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=node.workdir,
            env=environment,
            start_new_session=True,
            pass_fds=DESCRIPTORS,
        )
    finally:
        reserve_descriptors()
        for pipe in pipes.values():
            os.close(pipe)
    child.returncode = 0  # Or `subprocess` would collect it, and its status would be lost.
    return child.pid


def _call(
    node: Node,
    script: str,
    variables: dict[str, str],
    own_python: bool,
    quiet_start: bool,
    bash_prelude: str,
) -> _Call:
    environment = dict(node.environment)
    search_path = os.fsdecode(environment.get(b"PATH", os.defpath))
    bash = shutil.which("bash", path=search_path)
    prelude = "exec 4<&-\n" + ("" if quiet_start else _CONNECT) + (_BASH if bash else "")
    prelude += _CONNECT if quiet_start else ""
    prelude += _assignments({"PYTHONUNBUFFERED": "1", **variables}, environment)
    if own_python:
        prelude += own_python_activation(node)
    prelude += f"command cd {shlex.quote(str(node.workdir))}\n"
    if bash:
        prelude += bash_prelude
        command = [bash, "--rcfile", "/dev/fd/4", "-i", "/dev/fd/5"]
    else:
        command = ["/bin/sh", "-c", ". /dev/fd/4; . /dev/fd/5"]
    pipes = {4: pipe_holding(prelude), 5: pipe_holding(OPENING + script)}
    return _Call(command, environment, pipes)


def own_python_activation(node: Node) -> str:
    """Shell code that leaves alone an environment which the start-up files chose."""
    activate = shlex.quote(str(node.venv / "bin" / "activate"))
    return f'if [ -z "${{CONDA_PREFIX:-}}${{VIRTUAL_ENV:-}}" ]; then . {activate}; fi\n'


def prelude_for_any_image(node: Node, variables: dict[str, str]) -> str:
    """For a shell that may or may not be bash, and that is sent a plain SIGTERM on cancel."""
    return "".join(
        [
            f'exec 4<&-\n{_CONNECT}[ -z "$BASH_VERSION" ] || eval {shlex.quote(_BASH)}\n',
            "trap 'exit 143' TERM\n",
            _assignments({"PYTHONUNBUFFERED": "1", **variables}, {}),
            f"command cd {shlex.quote(str(node.workdir))}",
        ]
    )


def _assignments(variables: dict[str, str], environment: dict[bytes, bytes]) -> str:
    """Shell code that sets them. A name that no shell accepts goes into `environment` instead."""
    room = os.sysconf("SC_ARG_MAX") * 3 // 4 - sum(map(len, environment.values()))
    lines = []
    for name, value in sorted(variables.items(), key=lambda item: len(item[1])):
        if "\0" in name + value or "=" in name:
            raise StepFailed(f"variable {name!r} cannot be set: it holds a NUL, or = in its name")
        size = len(os.fsencode(f"{name}={value}")) + 1
        if not _NAME.fullmatch(name):
            environment[os.fsencode(name)] = os.fsencode(value)
        elif size <= min(room, MAX_VARIABLE_BYTES):
            room -= size
            lines.append(f"export {name}={shlex.quote(value)}\n")
        else:
            lines.append(f"unset {name}; {name}={shlex.quote(value)}\n")
            lines.append(f"echo 'skybus: {name} is too large to export; only the shell has it'\n")
    return "".join(lines)


def pipe_holding(text: str) -> int:
    data = os.fsencode(text)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    rest = data[os.write(writer, data) :]
    if rest:

        def write_rest() -> int:
            os.set_blocking(writer, True)
            with suppress(BrokenPipeError), open(writer, "wb") as pipe:
                pipe.write(rest)
            return 0

        forks.fork(write_rest, keep=[writer])
    os.close(writer)
    return reader


def place(sources: dict[int, int]) -> None:
    """Gives each descriptor the number that is its key, even if another of them has it now."""
    spare = {to: fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10) for to, source in sources.items()}
    for target, source in spare.items():
        os.dup2(source, target)
