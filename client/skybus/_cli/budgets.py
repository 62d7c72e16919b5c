"""`budgets`."""

import click

budgets_command = click.Group("budgets", help="Not built yet.")
