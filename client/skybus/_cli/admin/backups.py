"""`admin backup` and `admin restore`. The server's own package does the work."""

from typing import NoReturn

import click

from skybus._cli.handing_over import hand_over


@click.command("backup")
@click.argument("file")
@click.option("--no-keys", is_flag=True, help="Leave out the secret key, SSH seed and admin token.")
@click.option("--no-objects", is_flag=True, help="Leave out uploads, saves and logs.")
def backup_command(file: str, no_keys: bool, no_objects: bool) -> None:
    """Write the server's whole state to FILE, or with - to standard output.

    Run it on the server, which may be running.
    """
    _run("backup", file, {"--no-keys": no_keys, "--no-objects": no_objects})


@click.command("restore")
@click.argument("file")
@click.option("--replace", is_flag=True, help="Discard the state that the server has now.")
@click.option("--check", is_flag=True, help="Only check the backup, and change nothing.")
def restore_command(file: str, replace: bool, check: bool) -> None:
    """Give the server the state in FILE, or with - in standard input.

    Run it on the server, which must be stopped. Machines that the backup does not know are left
    running, and `skybus strays` lists them.
    """
    _run("restore", file, {"--replace": replace, "--check": check})


def _run(command: str, file: str, flags: dict[str, bool]) -> NoReturn:
    arguments = [command, *(flag for flag, is_set in flags.items() if is_set), "--", file]
    hand_over(*arguments)
