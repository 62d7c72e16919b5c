"""`events`."""

import click

events_command = click.Group("events", help="Not built yet.")
