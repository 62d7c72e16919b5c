"""Starts the shell of someone who has logged in."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
from typing import NoReturn

from skybus_agent import containers, mounts, shell
from skybus_agent.node import Node

# As for a job, a prelude comes through a pipe on descriptor 4. A command's own streams wait on 3,
# 6 and 7 meanwhile, so that start-up files can neither take its input nor add to its output, and a
# daemon that they start does not hold the session open.
_ASIDE = "3<&- 6>&- 7>&-"
_CONNECT = f"<&3 >&6 2>&7 {_ASIDE}"
# An interactive bash ignores these, and would pass that on, so that Ctrl-Z stopped nothing.
_HEED_STOPS = "trap : TSTP TTIN TTOU\n"
_BASH_OF_THE_IMAGE = 'exec bash --rcfile "${SKYBUS_HOST_HOME:-$HOME}/.bashrc" -i'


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
        shell.place({4: shell.pipe_holding(prelude + (shell.FIND_CONDA if bash else ""))})
        arguments = ["--rcfile", "/dev/fd/4", "-i"] if bash else ["-c", '. /dev/fd/4; exec "$0" -i']
    else:
        # Bash is interactive only so that ~/.bashrc does not return early. The command gets a
        # shell of its own, since an interactive one carries on after errors that end a script.
        words, pipes = [program], {}
        if command is not None and bash:
            words += ["--norc", "-c", f". /dev/fd/5; {command}"]
            pipes[5] = shell.pipe_holding("exec 5<&-" + shell.FIND_CONDA)
        elif command is not None:
            words += ["-c", command]
        pipes[4] = shell.pipe_holding(
            f"{prelude}{_HEED_STOPS}exec {shlex.join(words)} {_CONNECT}\n"
        )
        null = os.open(os.devnull, os.O_RDWR)
        shell.place({0: null, 1: null, 2: null, 3: 0, 6: 1, 7: 2, **pipes})
        arguments = ["--rcfile", "/dev/fd/4", "-i"] if bash else ["-c", ". /dev/fd/4"]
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
    return "".join(f"HOME={shlex.quote(home)}\n{source}\n" for home in homes)


def _as_for_jobs(node: Node) -> str:
    code = f"export PYTHONUNBUFFERED=1\ncommand cd {shlex.quote(str(node.home))}\n"
    return code + (shell.own_python_activation(node) if node.venv.exists() else "")
