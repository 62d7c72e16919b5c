"""`alerts`."""

import click

alerts_command = click.Group("alerts", help="Not built yet.")
