"""`run`."""

import click

from skybus._cli.handing_over import hand_over

SERVICES = (
    *("gateway", "optimizer", "provisioner", "job-controller", "serve-controller"),
    *("load-balancer", "log-aggregator", "billing", "alerts", "init"),
)


@click.command("run")
@click.argument(
    "services", nargs=-1, required=True, type=click.Choice(SERVICES), metavar="SERVICE..."
)
def run_command(services: tuple[str, ...]) -> None:
    """Run services against your own Postgres and NATS.

    A SERVICE is gateway, optimizer, provisioner, job-controller, serve-controller, load-balancer,
    log-aggregator, billing or alerts; `init` prepares the database and the streams.
    """
    hand_over("run", *services)
