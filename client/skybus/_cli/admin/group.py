"""`admin`."""

import click

from skybus._cli.admin import backups, nats_accounts, rotate_key


@click.group(
    "admin",
    commands=[
        backups.backup_command,
        backups.restore_command,
        nats_accounts.nats_accounts_command,
        rotate_key.rotate_key_command,
    ],
)
def admin_command() -> None:
    """Set up and look after a server."""
