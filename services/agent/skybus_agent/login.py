"""Starts the shell of someone who has logged in."""

from __future__ import annotations

import fcntl
import os
import shlex
import shutil
import signal
from typing import NoReturn

from skybus_agent import containers, mounts, shell
from skybus_agent.node import Node

# As for a job, a prelude comes through a pipe on descriptor 4 and a command through one on 5.
# A command's own streams wait on 3, 6 and 7 meanwhile, so that start-up files can neither take
# its input nor add to its output, and a daemon that they start does not hold the session open.
_ASIDE = "3<&- 6>&- 7>&-"
_CONNECT = f"exec <&3 >&6 2>&7 {_ASIDE}\n"
_OPENING = "exec 5<&-; set +m; "
# Bash is interactive only so that ~/.bashrc does not return early.
_AS_A_SCRIPT = """\
trap : TERM; trap - TERM
set +H +o history
shopt -u expand_aliases
unset HISTFILE
"""
_BASH_OF_THE_IMAGE = 'exec bash --rcfile "${SKYBUS_HOST_HOME:-$HOME}/.bashrc" -i'
_FIND_CONDA = shell._BASH[shell._BASH.index("if ! declare -F conda") :]


def become(
    node: Node, command: str | None, variables: dict[str, str], *, terminal: bool
) -> NoReturn:
    """Replaces this process with a shell on its standard streams, in the node's home."""
    if containers.is_wanted(node):
        program = _in_container(command, variables, terminal=terminal)
        containers.become_session(node, program, terminal=terminal)
    mounts.enter(node)
    os.chdir(node.home)
    environment = dict(node.environment)
    environment.update({os.fsencode(name): os.fsencode(value) for name, value in variables.items()})
    bash = shutil.which("bash", path=os.fsdecode(environment.get(b"PATH", os.defpath)))
    program = bash or "/bin/sh"
    environment.setdefault(b"SHELL", os.fsencode(program))
    prelude = "exec 4<&-\n" + (_start_up_files(node) if bash else "") + _as_for_jobs(node)
    if command is None and terminal:
        _place({4: shell.pipe_holding(prelude)})
        arguments = ["--rcfile", "/dev/fd/4", "-i"] if bash else ["-c", '. /dev/fd/4; exec "$0" -i']
    else:
        prelude += (_AS_A_SCRIPT if bash else "") + _CONNECT
        script = _OPENING + (f"exec {shlex.quote(program)}" if command is None else command)
        null = os.open(os.devnull, os.O_RDWR)
        pipes = {4: shell.pipe_holding(prelude), 5: shell.pipe_holding(script)}
        _place({0: null, 1: null, 2: null, 3: 0, 6: 1, 7: 2, **pipes})
        if bash:
            arguments = ["--rcfile", "/dev/fd/4", "-i", "/dev/fd/5"]
        else:
            arguments = ["-c", ". /dev/fd/4; . /dev/fd/5"]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(program, [program, *arguments], environment)


def _in_container(command: str | None, variables: dict[str, str], *, terminal: bool) -> str:
    exports = "".join(f"export {shlex.quote(f'{k}={v}')}\n" for k, v in variables.items())
    if command is None and terminal:
        return exports + "command -v bash >/dev/null || exec sh -i\n" + _BASH_OF_THE_IMAGE
    words = "" if command is None else f" -c {shlex.quote(command)}"
    return exports + f'exec "$(command -v bash || echo sh)"{words}'


def _start_up_files(node: Node) -> str:
    host_home = node.environment.get(b"SKYBUS_HOST_HOME")
    homes = [os.fsdecode(host_home), str(node.home)] if host_home else [str(node.home)]
    source = f"if [ -f ~/.bashrc ]; then . ~/.bashrc {_ASIDE}; fi"
    return "".join(f"HOME={shlex.quote(home)}\n{source}\n" for home in homes) + _FIND_CONDA


def _as_for_jobs(node: Node) -> str:
    code = f"export PYTHONUNBUFFERED=1\ncommand cd {shlex.quote(str(node.home))}\n"
    if node.venv.exists():
        activate = shlex.quote(str(node.venv / "bin" / "activate"))
        code += f'if [ -z "${{CONDA_PREFIX:-}}${{VIRTUAL_ENV:-}}" ]; then . {activate}; fi\n'
    return code


def _place(sources: dict[int, int]) -> None:
    """Gives each descriptor the number that is its key, even if another of them has it now."""
    spare = {to: fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10) for to, source in sources.items()}
    for target, source in spare.items():
        os.dup2(source, target)
