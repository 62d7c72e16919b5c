"""`serve up`, `serve update` and `serve rollback`."""

from collections.abc import Callable
from typing import Any

import click

from skybus._cli import session
from skybus._cli.completion import service_names
from skybus._cli.console import console
from skybus._cli.fleets import mode_option
from skybus._cli.serving.paying import agrees_to_roll_back
from skybus._cli.submit import TakesACommand, agrees_to_pay
from skybus._cli.task_flags import PATH, nameless_task_options, task_from
from skybus._client import Client
from skybus._requests import Request
from skybus._serve import UpdateMode
from skybus._services import Service
from skybus._task import Task

_entry_argument = click.argument(
    "entry_point", metavar="TASK_FILE | COMMAND...", nargs=-1, type=PATH
)
_dryrun_option = click.option(
    "--dryrun", is_flag=True, help="Show the plan for one replica, and change nothing."
)


def _write_options(command: Callable[..., None]) -> Callable[..., None]:
    wait = click.option("--wait", "until_ready", is_flag=True, help="Return once it is ready.")
    return wait(session.workspace_option(session.yes_option(session.async_option(command))))


@click.command("up", cls=TakesACommand)
@_entry_argument
@click.option("-n", "--service-name", metavar="NAME", help="Its name. Made up if left out.")
@_dryrun_option
@nameless_task_options
@_write_options
def up_command(service_name: str | None, **options: Any) -> None:
    """Start a service, and print its endpoint.

    Put `--` before a command that has flags of its own, or quote it.
    """

    def up(client: Client, task: Task, free_only: bool) -> Request:
        return client.serve.up(task, service_name, free_only=free_only, wait=False)

    _submit(up, service_name, **options)


@click.command("update", cls=TakesACommand)
@click.argument("service", shell_complete=service_names)
@_entry_argument
@mode_option
@_dryrun_option
@nameless_task_options
@_write_options
def update_command(service: str, mode: UpdateMode, **options: Any) -> None:
    """Give a service a new revision. Old replicas serve until new ones are ready."""

    def update(client: Client, task: Task, free_only: bool) -> Request:
        return client.serve.update(service, task, mode=mode, free_only=free_only, wait=False)

    _submit(update, service, **options)


@click.command("rollback")
@click.argument("service", shell_complete=service_names)
@click.option(
    "--to",
    "revision",
    type=click.IntRange(min=1),
    metavar="REVISION",
    help="By default the last other one that worked. `serve status -v` lists them.",
)
@mode_option
@_write_options
def rollback_command(
    service: str,
    revision: int | None,
    mode: UpdateMode,
    until_ready: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Take a service back to an earlier revision."""
    _refuse_both(until_ready, no_wait)
    client = session.connect(workspace)
    may_pay = yes or agrees_to_roll_back(workspace, service)
    request = session.send(
        lambda: client.serve.rollback(
            service, revision=revision, mode=mode, free_only=not may_pay, wait=False
        )
    )
    _see_through(client, request, no_wait=no_wait, until_ready=until_ready)


def _submit(
    write: Callable[[Client, Task, bool], Request],
    name: str | None,
    *,
    entry_point: tuple[str, ...],
    dryrun: bool,
    until_ready: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
    **flags: Any,
) -> None:
    if not entry_point:
        raise click.UsageError("Give a task file, or the command that starts the server.")
    _refuse_both(until_ready, no_wait)
    task = task_from(entry_point, flags)
    client = session.connect(workspace)
    if dryrun:
        from skybus._cli.plans import finish

        finish(client.serve.plan(task, name), "table")
        return
    may_pay = yes or agrees_to_pay(lambda asking: asking.serve.plan(task, name), workspace)
    request = session.send(lambda: write(client, task, not may_pay))
    _see_through(client, request, no_wait=no_wait, until_ready=until_ready)


def _refuse_both(until_ready: bool, no_wait: bool) -> None:
    if until_ready and no_wait:
        raise click.UsageError("Give --wait or --async, not both.")


def _see_through(client: Client, request: Request, *, no_wait: bool, until_ready: bool) -> None:
    if no_wait:
        session.print_id(request)
        return
    service = client.wait(request).service
    assert service is not None
    watch = f"To watch it: {session.command_line('serve', 'status', service.name)}"
    if request.kind == "serve_up" and service.endpoint:
        console.result(f"Service {service.name} is at {service.endpoint}")
    else:
        console.result(_change(service))
    if not until_ready:
        console.note(watch)
        console.note(f"For its output: {session.command_line('serve', 'logs', service.name)}")
        return
    console.on_interrupt = f"Detached. Service {service.name} goes on. {watch}"
    service = client.serve.wait_until_ready(service)
    state = "is ready" if service.ready_replicas else "wants no replica yet"
    console.result(f"Service {service.name} {state}, at revision {service.revision}.")


def _change(service: Service) -> str:
    if (update := service.update) and update.status == "RUNNING":
        change = f"from revision {update.from_revision} to {update.to_revision} ({update.mode})"
        return f"Service {service.name} is changing {change}."
    return f"Service {service.name} has revision {service.revision}."
