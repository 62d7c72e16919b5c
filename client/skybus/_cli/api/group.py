"""The commands under `api`."""

import click

from skybus._cli.api import info, login, requests, server


@click.group(
    "api",
    commands=[
        login.login_command,
        login.logout_command,
        server.start_command,
        server.stop_command,
        info.info_command,
        info.token_command,
        requests.status_command,
        requests.logs_command,
        requests.cancel_command,
    ],
)
def api_command() -> None:
    """Sign in to a server, or manage your own, and see its requests."""
