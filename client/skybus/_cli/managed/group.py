"""The commands under `jobs`."""

import click

from skybus._cli.managed import changes, launch, listing, logs, pools, saved


@click.group(
    "jobs",
    commands=[
        launch.launch_command,
        listing.queue_command,
        logs.logs_command,
        changes.cancel_command,
        changes.retry_command,
        saved.download_command,
        pools.pool_command,
    ],
)
def jobs_command() -> None:
    """Managed jobs, which get their own clusters and recover by themselves."""
