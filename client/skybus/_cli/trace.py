"""`trace`."""

import click

trace_command = click.Group("trace", help="Not built yet.")
