"""reference/cli.md, from the command tree."""

import inspect
import re
from collections import Counter
from collections.abc import Iterator

import click

from docs.generator.markdown import described, document, table
from skybus._cli.app import skybus
from skybus._cli.task_flags import nameless_task_options

_ABOUT = (
    "Every command and flag, as `skybus COMMAND --help` gives them. [The command](../cli.md) has "
    "the rules and the exit codes, and [the settings](settings.md#for-the-command-and-the-sdk) its "
    "variables."
)
_OFTEN = 10  # A flag that means the same in so many commands is described once.

Flag = tuple[str, str]


def page() -> str:
    commands = dict(_commands(skybus, "skybus"))
    flags = {path: _flags(path, command) for path, command in commands.items()}
    of_tasks = _flags("a task", click.command()(nameless_task_options(lambda: None)))
    counts = Counter(flag for each in flags.values() for flag in each if flag not in of_tasks)
    common = [flag for flag, count in counts.items() if count >= _OFTEN]
    blocks = [_ABOUT, "## Common flags", _table(common), "## Task flags"]
    blocks += "They [replace what the task file says](../task-file.md#flags).", _table(of_tasks)
    for path, command in commands.items():
        own = flags[path]
        shared = [_shortest(name) for name, meaning in own if (name, meaning) in common]
        if set(of_tasks) <= set(own):
            shared.insert(0, "the [task flags](#task-flags)")
            own = [flag for flag in own if flag not in of_tasks]
        own = [flag for flag in own if flag not in common]
        blocks.append(f"{'##' if path.count(' ') < 2 else '###'} {path.removeprefix('skybus ')}")
        blocks += _about(path, command)
        blocks.append(_table(own) if own else "")
        blocks.append(f"{'Also' if own else 'Flags:'} {', '.join(shared)}." if shared else "")
    return document("Command reference", blocks)


def _commands(group: click.Group, path: str) -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        if (command := group.get_command(context, name)) and not command.hidden:
            yield f"{path} {name}", command
            if isinstance(command, click.Group):
                yield from _commands(command, f"{path} {name}")


def _about(path: str, command: click.Command) -> Iterator[str]:
    first, *rest = inspect.cleandoc(command.help or "").split("\n\n")
    usage = " ".join([path, *command.collect_usage_pieces(click.Context(command))[1:]])
    is_heading = isinstance(command, click.Group) and not command.invoke_without_command
    yield ("" if is_heading else f"`{usage}`: ") + described(path, first)
    for paragraph in rest:
        is_verbatim = paragraph.startswith("\b")
        yield f"```{paragraph[1:]}\n```" if is_verbatim else " ".join(paragraph.split())


def _flags(path: str, command: click.Command) -> list[Flag]:
    flags = []
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            described(f"{option.opts[-1]} of {path}", option.help)
            names, meaning = option.get_help_record(click.Context(command)) or ("", "")
            flags.append((f"`{names}`", " ".join(meaning.split())))
    return flags


def _shortest(names: str) -> str:
    return f"`{re.findall(r'-[-a-z]+', names)[0]}`"


def _table(flags: list[Flag]) -> str:
    return table(("Flag", "Meaning"), flags)
