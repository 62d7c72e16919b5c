"""The command group, and how every command ends."""

import os
import sys
from copy import copy
from importlib import import_module
from typing import Any

import click

from skybus._cli.console import console
from skybus._cli.exits import ERROR, INTERRUPTED, PIPE_CLOSED, for_error
from skybus._errors import SkybusError

# The module of each command, in the order of the help text. Only the one in use is imported.
COMMANDS = {
    **dict.fromkeys(("launch", "exec"), "submit"),
    "status": "status",
    "dashboard": "dashboard",
    "queue": "jobs",
    "logs": "logs",
    "cancel": "jobs",
    **dict.fromkeys(("stop", "start", "down", "autostop"), "clusters"),
    "jobs": "managed.group",
    "serve": "serving.group",
    "volumes": "volumes",
    "check": "check",
    "storage": "storage",
    **dict.fromkeys(("ssh", "ssh-config", "ssh-proxy"), "ssh"),
    "port-forward": "forwarding",
    "plan": "plans",
    **dict.fromkeys(("gpus", "show-gpus"), "gpus"),
    "catalog": "catalog",
    "history": "history",
    "strays": "strays",
    "sim": "sim",
    "cost-report": "costs",
    "budgets": "budgets",
    "secrets": "secrets",
    "users": "users",
    "tokens": "tokens",
    "workspace": "workspaces",
    "audit": "audit",
    "events": "events",
    "alerts": "alerts",
    "trace": "trace",
    "dead-letters": "dead_letters",
    "debug-dump": "debug_dump",
    "validate": "validate",
    "config": "configuration",
    "local": "kind",
    "api": "api.group",
    "run": "run",
    "admin": "admin.group",
    "completion": "completion",
}

ALIASES = {"volume": "volumes"}


def _take_list_or_ls(group: click.Group) -> None:
    """SkyPilot has `gpus list` but `storage ls`, so people type either."""
    for name, other in ("list", "ls"), ("ls", "list"):
        if name in group.commands and other not in group.commands:
            group.commands[other] = alias = copy(group.commands[name])
            alias.hidden = True


class Skybus(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = ALIASES.get(cmd_name, cmd_name)
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            from difflib import get_close_matches

            guess = "".join(
                f" Did you mean {c!r}?" for c in get_close_matches(cmd_name, COMMANDS, 1)
            )
            ctx.fail(f"No such command {cmd_name!r}.{guess}")
        module = import_module(f"skybus._cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        if isinstance(command, click.Group):
            _take_list_or_ls(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            console.interrupted()
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            for stream in (sys.stdout, sys.stderr):  # Or Python complains as it flushes them.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            sys.exit(PIPE_CLOSED)
        except SkybusError as error:
            console.error(error.message, error.hint)
            sys.exit(for_error(error))
        except OSError as error:
            console.error(str(error))
            sys.exit(ERROR)
        except Exception as error:
            if os.environ.get("SKYBUS_DEBUG"):
                raise
            hint = "This is a bug in Skybus. SKYBUS_DEBUG=1 shows where."
            console.error(f"{type(error).__name__}: {error}", hint)
            sys.exit(ERROR)
        finally:
            console.waiting("")


@click.group(cls=Skybus, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skybus", message="skybus %(version)s")
def skybus() -> None:
    """Run SkyPilot task files on any compute.

    Try: skybus launch -c hello 'echo hello'
    """


def run() -> None:
    skybus(prog_name="skybus")
