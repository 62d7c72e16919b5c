"""`cost-report`."""

import click

cost_report_command = click.Group("cost-report", help="Not built yet.")
