"""`admin nats-accounts`."""

import os
import sys

import click


@click.command("nats-accounts")
def nats_accounts_command() -> None:
    """Print the NATS users that this version needs, for a NATS server of your own.

    Include the file in NATS's configuration. It takes the passwords from NATS's environment.
    """
    os.execv(sys.executable, [sys.executable, "-P", "-m", "skybus_standalone", "nats-accounts"])
