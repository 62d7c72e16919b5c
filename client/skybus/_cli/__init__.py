"""The `skybus` command."""

import sys


def main() -> None:
    try:
        from skybus._cli.app import run

        run()
    except KeyboardInterrupt:  # While still importing.
        sys.exit(130)
