"""From an entry point and the task flags to a `Task`."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import click

from skybus._cli.session import TASKS_WORKSPACE
from skybus._errors import LocalFileError, from_os_error
from skybus._files import read_small
from skybus._layers import flag_files
from skybus._task import Overrides, Task
from skybus._workspace import KEY, mentions_of_key
from skybus_shared.saved_text import decode_saved

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(readable=False)  # For completion. Whoever opens it says what is wrong.

config_option = click.option(
    "--config", multiple=True, metavar="KEY=VALUE|FILE", help="Set a `config` key, or a file's."
)

_OPTIONS = (
    click.option("--workdir", type=PATH, help="Local folder to send to ~/sky_workdir."),
    click.option("--git-url", metavar="URL", help="Git repository to use as the workdir."),
    click.option("--git-ref", metavar="REF", help="Its branch, tag or commit."),
    click.option("--infra", help="Where to run: CLOUD[/REGION[/ZONE]], such as `local`."),
    click.option("--cloud", hidden=True),
    click.option("--region", hidden=True),
    click.option("--zone", hidden=True),
    click.option("--num-nodes", type=int, help="Number of nodes, the head included."),
    click.option("--cpus", help="CPUs for each node: 4, or 4+ for at least 4."),
    click.option("--memory", help="Memory for each node, in GB: 16 or 16+."),
    click.option("--gpus", help="Accelerators for each node: H100 or H100:8."),
    click.option("-t", "--instance-type", help="The cloud's name for the machine."),
    click.option("--disk-size", help="Boot disk: 256 (GB) or 1.5TB."),
    click.option("--disk-tier", help="low, medium, high, ultra or best."),
    click.option("--network-tier", help="standard or best."),
    click.option("--local-disk", help="Instance storage, such as nvme:1000+."),
    click.option("--use-spot/--no-use-spot", default=None, help="Whether to use spot machines."),
    click.option("--image-id", help="Machine image, or docker:IMAGE."),
    click.option("--ports", multiple=True, help="Port or range to open. Repeatable."),
    click.option("--priority", type=int, help="Higher goes first in the queue."),
    click.option("--max-duration", metavar="TIME", help="End it after running this long: 2h."),
    click.option(
        "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass on yours."
    ),
    click.option("--env-file", multiple=True, type=PATH, help="Read variables from a dotenv file."),
    click.option("--secret", multiple=True, metavar="NAME[=VALUE]", help="As --env, but hidden."),
    click.option("--secret-file", multiple=True, type=PATH, help="As --env-file, but hidden."),
    config_option,
)


def task_options(command: Command) -> Command:
    return click.option("-n", "--name", help="Name of the task.")(nameless_task_options(command))


def nameless_task_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def overrides_from(
    *,
    env: Sequence[str],
    env_file: Sequence[str],
    secret: Sequence[str],
    secret_file: Sequence[str],
    **flags: Any,
) -> Overrides:
    flags["env"] = _variables("--env", env, env_file)
    flags["secrets"] = _variables("--secret", secret, secret_file)
    given = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in flags.items()
        if value not in (None, (), {})
    }
    return cast(Overrides, given)


def task_from_file(path: str, flags: dict[str, Any]) -> Task:
    task = Task.from_file("/dev/stdin" if path == "-" else path, **overrides_from(**flags))
    return in_its_workspace(replace(task, secret_files=flags["secret_file"]))


def task_from(entry_point: Sequence[str], flags: dict[str, Any]) -> Task:
    if entry_point and names_a_file(entry_point[0]):
        if len(entry_point) > 1:
            raise click.UsageError(
                f"{entry_point[0]} is a task file, so nothing may follow it but flags. "
                "Each --env or --secret takes one variable."
            )
        return task_from_file(entry_point[0], flags)
    task = Task.from_command(" ".join(entry_point), **overrides_from(**flags))
    return in_its_workspace(replace(task, secret_files=flags["secret_file"]))


def in_its_workspace(task: Task) -> Task:
    """The command acts in the task's `active_workspace`, unless -w or the variable names one."""
    settings, context = task.overrides.get("config", []), click.get_current_context()
    texts = task.source or b"", ascii(settings).encode(), *(f.read() for f in flag_files(task))
    if not any(map(mentions_of_key, texts)):
        return task
    if given := context.params.get("workspace") or os.environ.get("SKYBUS_WORKSPACE"):
        return replace(task, overrides={**task.overrides, "config": [*settings, f"{KEY}={given}"]})
    from skybus._validation import validate

    configs = (each["config"] or {} for each in validate(task).description["tasks"])
    context.meta[TASKS_WORKSPACE] = next(filter(None, (each.get(KEY) for each in configs)), None)
    return task


def names_a_file(word: str) -> bool:
    """A mistyped file name must not run as a command, nor `train.py -c a.yaml` be opened."""
    path = os.path.expanduser(word)
    if word.lower().endswith((".yaml", ".yml")):
        return os.path.exists(path) or not _reads_as_a_command(word)
    if word == "-" or word.startswith(("/dev/stdin", "/dev/fd/")):
        return True
    is_script = os.access(path, os.X_OK) or word.endswith((".sh", ".py"))
    return os.path.isfile(path) and not is_script and ("." in word or "/" in word)


def _reads_as_a_command(line: str) -> bool:
    from shutil import which

    words = line.split()
    has_syntax = re.search(r"\s--?\w|[;&|<>=\n]|\.(py|sh)\s|^\./\S+\s", line)
    return len(words) > 1 and bool(has_syntax or which(words[0]))


def _variables(flag: str, pairs: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    given = [pair for path in files for pair in read_dotenv(path)]
    for pair in pairs:
        name, equals, text = pair.partition("=")
        given.append((name, text if equals else None))
    variables = {}
    for name, value in dict(given).items():
        if value is None and name not in os.environ:
            # What is not a name may well be a secret's value, typed in the wrong place.
            shown = name if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) or flag == "--env" else "A name"
            raise click.BadParameter(
                f"{shown} has no value and is not set in your shell. Export it, or use NAME=VALUE.",
                param_hint=flag,
            )
        variables[name] = os.environ[name] if value is None else value
    return variables


def read_dotenv(path: str) -> Iterator[tuple[str, str | None]]:
    """Values are taken as written: `$` is an ordinary character."""
    from dotenv.parser import parse_stream

    try:
        if (content := read_small(path)) is None:
            raise LocalFileError(f"{path} is larger than 1 MiB, the limit for a dotenv file.")
        text = decode_saved(content)
    except OSError as error:
        raise from_os_error(error, "read") from None
    except UnicodeDecodeError:
        raise LocalFileError(f"{path} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from None
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.error:
            blank = re.split(r"\S", binding.original.string, maxsplit=1)[0]
            line = binding.original.line + blank.count("\n")
            raise LocalFileError(f"{path}:{line}: expected NAME=VALUE.", "Check its quotes too.")
        if binding.key is not None:
            yield binding.key, binding.value
