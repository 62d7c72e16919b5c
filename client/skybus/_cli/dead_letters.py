"""`dead-letters`."""

import click

dead_letters_command = click.Group("dead-letters", help="Not built yet.")
