"""`debug-dump`."""

import click

debug_dump_command = click.Group("debug-dump", help="Not built yet.")
