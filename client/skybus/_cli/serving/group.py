"""`serve`."""

import click

from skybus._cli.serving import changes, listing, logs, revisions


@click.group(
    "serve",
    commands=[
        revisions.up_command,
        revisions.update_command,
        revisions.rollback_command,
        changes.scale_command,
        listing.status_command,
        logs.logs_command,
        changes.down_command,
    ],
)
def serve_command() -> None:
    """Services: replicas of a server, behind one endpoint."""
