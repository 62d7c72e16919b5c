"""`admin nats-accounts`."""

import click

from skybus._cli.handing_over import hand_over


@click.command("nats-accounts")
def nats_accounts_command() -> None:
    """Print the NATS users that this version needs, for a NATS server of your own.

    Include the file in NATS's configuration. It takes the passwords from NATS's environment.
    """
    hand_over("nats-accounts")
