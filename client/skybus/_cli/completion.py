"""Shell completion."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from skybus._client import Client
from skybus._errors import SkybusError
from skybus._managed import Pool
from skybus._resources import Cluster
from skybus._services import Service

if TYPE_CHECKING:
    from skybus._volumes import Volume


_MOST = 100  # Every managed job has a cluster.


def cluster_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, lambda client: client.status(search=incomplete, limit=_MOST))


def pool_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, lambda client: client.pools.status())


def service_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, lambda client: client.serve.status())


def volume_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, lambda client: client.volumes.list())


def _names(
    ctx: click.Context,
    incomplete: str,
    listing: Callable[[Client], Sequence["Cluster | Pool | Service | Volume"]],
) -> list[str]:
    """A key press must neither start a server nor hang."""
    workspace = ctx.params.get("workspace")
    try:
        with Client(
            workspace=workspace,
            on_progress=lambda _: None,
            timeout=1,
            retry_for=0,
            start_server=False,
        ) as client:
            return [each.name for each in listing(client) if each.name.startswith(incomplete)]
    except SkybusError:
        return []


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash, in ~/.bashrc:  eval "$(skybus completion bash)"
    zsh, in ~/.zshrc:    eval "$(skybus completion zsh)"
    fish:                skybus completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "skybus", "_SKYBUS_COMPLETE", f"{shell}_source")
