"""What most commands share: the client, the usual flags, choosing targets and asking first."""

import shlex
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import click

from skybus._cli.completion import cluster_names
from skybus._cli.console import console
from skybus._cli.exits import for_error
from skybus._cli.text import harmless
from skybus._client import Client
from skybus._errors import SkybusError, UnavailableError
from skybus._requests import Request

WORKSPACE_HELP = "Workspace to act in (default: SKYBUS_WORKSPACE, or your `active_workspace`)."
TASKS_WORKSPACE = "skybus.workspace"  # In the context, if the task or --config has chosen it.
UNCONFIRMED = "Interrupted before the server answered. See what it received: {}"

workspace_option = click.option("-w", "--workspace", metavar="NAME", help=WORKSPACE_HELP)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
async_option = click.option(
    "--async", "no_wait", is_flag=True, help="Print the request's id and return."
)
retry_option = click.option(
    "-r", "--retry-until-up", is_flag=True, help="If there is no capacity, keep trying."
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show more.")
all_users_option = click.option("-u", "--all-users", is_flag=True, help="Include everyone's.")
output_option = click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table", help="Output format."
)
follow_option = click.option(
    "--follow/--no-follow", default=True, help="Whether to wait for more output."
)
tail_option = click.option(
    "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines from the end (0: all)."
)
wait_for_option = click.option(
    "--wait-for",
    type=click.Choice(["jobs_and_ssh", "jobs", "none"]),
    help="What keeps the cluster from being idle (default: jobs_and_ssh).",
)
node_option = click.option(
    "--node", type=click.IntRange(0), default=0, metavar="N", help="Which node; 0 is the head."
)
clusters_argument = click.argument(
    "names", metavar="[CLUSTER]...", nargs=-1, shell_complete=cluster_names
)
cluster_argument = click.argument("cluster", shell_complete=cluster_names)


def minutes(text: str) -> float:
    """A click type. Its own FloatRange lets `nan` and `inf` through."""
    if not 0 <= float(text) < float("inf"):
        raise ValueError(f"{text} is not a number of minutes, 0 or more.")
    return float(text)


def autostop_options(command: Callable[..., None]) -> Callable[..., None]:
    """For the commands that bring a cluster up."""
    for option in (
        wait_for_option,
        click.option("--down", is_flag=True, help="Terminate it when idle, instead of stopping."),
        click.option(
            "-i",
            "--idle-minutes-to-autostop",
            "idle_minutes",
            type=minutes,
            metavar="MINUTES",
            help="Stop the cluster once it has been idle this long.",
        ),
    ):
        command = option(command)
    return command


def connect(workspace: str | None, **options: Any) -> Client:
    context = click.get_current_context()
    workspace = workspace or context.meta.get(TASKS_WORKSPACE)
    client = Client(workspace=workspace, on_progress=console.progress, **options)
    return context.with_resource(client)


def command_line(*words: object) -> str:
    """A command to paste, in the same workspace as this one."""
    context = click.get_current_context()
    workspace = context.params.get("workspace") or context.meta.get(TASKS_WORKSPACE)
    flags = ["--workspace", workspace] if workspace else []
    return shlex.join(["skybus", *map(str, words), *flags])


def same_command() -> str:
    return shlex.join(["skybus", *sys.argv[1:]])


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def matching(patterns: Sequence[str], names: Sequence[str], noun: str = "cluster") -> list[str]:
    """Says which patterns match nothing."""
    chosen = []
    for pattern in patterns:
        found = [name for name in names if fnmatchcase(name, pattern)]
        if not found:
            console.note(f"No {noun} {'matches' if is_glob(pattern) else 'is named'} {pattern}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def own_clusters(client: Client, *, all_users: bool) -> list[str]:
    """What a glob or --all may mean: not those that a managed job, a pool or a service keeps."""
    return [each.name for each in client.status(all_users=all_users, skip_managed=True)]


def expand(client: Client, patterns: Sequence[str], *, all_users: bool = False) -> list[str]:
    return expand_among(patterns, lambda: own_clusters(client, all_users=all_users), "cluster")


def expand_among(patterns: Sequence[str], known: Callable[[], list[str]], noun: str) -> list[str]:
    """Globs become the names that they match. A plain name is left for the server to judge."""
    globs = [pattern for pattern in patterns if is_glob(pattern)]
    plain = [pattern for pattern in patterns if not is_glob(pattern)]
    return list(dict.fromkeys([*plain, *matching(globs, known() if globs else [], noun)]))


def confirm(action: str, *, yes: bool, named: bool) -> None:
    """Without a terminal, only targets that the user `named` one by one need no -y."""
    if yes:
        return
    console.waiting("")
    if sys.stdin and sys.stdin.isatty():
        try:
            agreed = click.confirm(f"{harmless(action)}?", err=True)
        except click.Abort as abort:
            if isinstance(abort.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        if not agreed:
            raise click.Abort
    elif not named:
        raise SkybusError(f"There is no terminal to ask on: {action}?", "Add -y to go ahead.")


def send(write: Callable[[], Request]) -> Request:
    """Keeps the Ctrl-C message true before and after the server has the request."""
    console.on_interrupt = UNCONFIRMED.format(command_line("api", "status", "-a"))
    request = write()
    detach_from([request])
    return request


def detach_from(requests: Sequence[Request]) -> None:
    commands = "".join(f"\n  {command_line('api', 'logs', request.id)}" for request in requests)
    console.on_interrupt = (
        f"Detached. The {requests[0].kind.replace('_', ' ')} goes on. To follow it:{commands}"
    )


def print_id(request: Request) -> None:
    for warning in request.warnings:
        console.warn(warning)
    console.result(request.id)
    console.note(f"To follow it: {command_line('api', 'logs', request.id)}")


def attempt_each(names: Sequence[str], action: Callable[[str], object]) -> int:
    """Shows each failure and goes on to the next name. Returns the exit code."""
    code = 0
    for name in names:
        try:
            action(name)
        except SkybusError as error:
            if isinstance(error, UnavailableError):  # The rest would only wait as long again.
                raise
            code = for_error(error)
            nameless = len(names) > 1 and name not in error.message
            console.error(f"{name}: {error.message}" if nameless else error.message, error.hint)
    return code


def write_to_each(
    client: Client,
    names: Sequence[str],
    write: Callable[[str], Request],
    outcome: Callable[[Request], str],
    *,
    no_wait: bool,
) -> None:
    """Sends all the requests before waiting for any."""
    requests: dict[str, Request] = {}

    def finish(name: str) -> None:
        detach_from(list(requests.values()))
        request = requests.pop(name)
        if no_wait:
            print_id(request)
        else:
            console.result(outcome(client.wait(request)))

    console.on_interrupt = UNCONFIRMED.format(command_line("api", "status", "-a"))
    code = attempt_each(names, lambda name: requests.setdefault(name, write(name)))
    sys.exit(attempt_each(list(requests), finish) or code)
