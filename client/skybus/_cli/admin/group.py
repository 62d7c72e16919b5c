"""`admin`."""

import click

from skybus._cli.admin import nats_accounts


@click.group(
    "admin",
    commands=[
        nats_accounts.nats_accounts_command,
    ],
)
def admin_command() -> None:
    """Set up and look after a server."""
