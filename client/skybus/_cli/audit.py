"""`audit`."""

from collections.abc import Sequence
from itertools import islice

import click

from skybus._audit import AuditEntry
from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.times import when
from skybus._resources import When

SHOWN = 50
_OUTCOMES = {401: "not recognised", 403: "refused", 202: "accepted"}


@click.command("audit")
@click.option("--user", metavar="NAME", help="Only this user's calls.")
@click.option("-w", "--workspace", metavar="NAME", help="Only those in this workspace.")
@click.option("--operation", metavar="NAME", help="Only this one, as `launch` or `add_user`.")
@click.option("--since", type=when, metavar="WHEN", help="An age such as 2d, or a time.")
@click.option("--refused", is_flag=True, help="Only calls that lacked the right.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(min=0),
    default=SHOWN,
    metavar="N",
    help=f"At most N (default: {SHOWN}; 0 is all).",
)
@session.output_option
def audit_command(
    user: str | None,
    workspace: str | None,
    operation: str | None,
    since: When | None,
    refused: bool,
    limit: int,
    output: str,
) -> None:
    """Show who changed what, and who was refused, newest first. For admins."""
    entries = session.connect(None).audit.entries(
        user=user,
        workspace=workspace,
        operation=operation,
        since=since,
        refused=refused,
    )
    found = list(islice(entries, limit or None))
    if output == "json":
        console.json(found)
    elif found:
        header = "TIME", "USER", "FROM", "WORKSPACE", "OPERATION", "OUTCOME", "DETAILS"
        console.table(header, [_row(entry) for entry in found])
    else:
        console.result("No entries.")
    if next(entries, None):
        console.note(f"These are the newest {limit}. `--limit 0` shows all.")


def _row(entry: AuditEntry) -> Sequence[object]:
    status = entry.status
    outcome = "no answer" if status is None else "ok" if status < 400 else f"failed ({status})"
    details = [
        f"{key}={','.join(value) if isinstance(value, list) else value}"
        for key, value in entry.details.items()
        if value is not None
    ]
    return (
        *(cells.clock(entry.time), entry.user, entry.address, entry.workspace, entry.operation),
        _OUTCOMES.get(status or 0, outcome),
        " ".join([entry.path.removeprefix("/v1/"), *details]),
    )
