"""`events`."""

import json

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.text import harmless
from skybus._cli.times import when
from skybus._events import Event
from skybus._resources import When

RECENT = "5m"


@click.group("events", invoke_without_command=True)
@click.option("-f", "--follow", is_flag=True, help="Wait for more.")
@click.option(
    "-t", "--type", "types", multiple=True, help="As `cluster` or `job.failed*`. May be repeated."
)
@click.option("-n", "--name", help="Only of what has this name or id, or is on this cluster.")
@click.option("--user", help="Only of this user's things.")
@click.option(
    "--since",
    type=when,
    metavar="WHEN",
    help=f"An age such as 2h, a time, or `now` (default: all that are kept; {RECENT} with -f).",
)
@click.option("-A", "--all-workspaces", is_flag=True, help="Of every workspace that you may read.")
@session.output_option
@session.workspace_option
@click.pass_context
def events_command(
    context: click.Context,
    follow: bool,
    types: tuple[str, ...],
    name: str | None,
    user: str | None,
    since: When | None,
    all_workspaces: bool,
    output: str,
    workspace: str | None,
) -> None:
    """Show what has happened, oldest first. With -o json, one CloudEvent a line."""
    if context.invoked_subcommand:
        return
    events = session.connect(workspace).events.stream(
        [each for given in types for each in given.split(",")],
        follow=follow,
        name=name,
        owner=user,
        all_workspaces=all_workspaces,
        since=RECENT if follow and since is None else since,
        allow_gaps=True,
    )
    console.on_interrupt = "Stopped following."
    event = None
    for event in events:
        if output == "json":
            console.result(json.dumps(event.cloudevent, separators=(",", ":")))
        else:
            console.result(_line(event, all_workspaces))
    if event is None and output != "json":
        console.result("No events.")


def _line(event: Event, with_workspace: bool) -> str:
    data, kind = event.data, event.type.removeprefix("skybus.")
    number = data.get("id") if isinstance(data.get("id"), int) else None
    if kind.startswith("job."):
        names = [f"{data['cluster']}/{number}", data["name"]]
    elif kind.startswith("task."):
        names = [f"{data['job_id']}/{data['index']}", data["name"]]
    else:
        names = [number, data.get("name") or (None if number else data.get("cluster"))]
    what = " ".join(map(str, filter(None, names))) or data.get("instance_id") or event.subject
    why = data["deadline_risk"] if kind.endswith("at_risk") else data.get("reason")
    columns = [cells.clock(event.time), *[event.workspace] * with_workspace, f"{kind:22}"]
    return harmless("  ".join([*map(str, columns), f"{what:20}", why or ""]).rstrip())


@events_command.command("asyncapi")
def asyncapi_command() -> None:
    """Print the AsyncAPI document, which describes every event."""
    console.json(session.connect(None).events.asyncapi())


@events_command.command("credentials")
@session.output_option
def credentials_command(output: str) -> None:
    """Print a NATS URL that allows only reading events."""
    access = session.connect(None).events.credentials()
    if output == "json":
        console.json(access)
    else:
        console.result(access.url)
