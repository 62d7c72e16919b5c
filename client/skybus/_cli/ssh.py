"""`ssh`, and what lets OpenSSH's own commands reach clusters."""

import os
import re
import shlex
import shutil
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._errors import LocalFileError, NotFoundError, SkybusError
from skybus._login import STANDALONE, choose_endpoint, chooser
from skybus._ssh_config import SshFiles
from skybus._ssh_hosts import SUFFIX, Host, config_that_openssh_reads, user_config

if TYPE_CHECKING:
    from skybus._tunnel import Tunnel

OWN_FLAGS_WITH_VALUES = ("--node", "--workspace", "-w")
SSH_FLAGS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSW"


class PassesFlagsOn(click.Command):
    """As with ssh, flags may come before or after the host, and the next word starts a command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cluster: list[str] = []
        ours, flags, rest = [], [], list(args)
        while rest and rest[0] != "--" and (rest[0].startswith("-") or not cluster):
            word = rest.pop(0)
            if not word.startswith("-"):
                cluster.append(word)
            elif word in OWN_FLAGS_WITH_VALUES:
                ours += [word, *rest[:1]]
                del rest[:1]
            elif word.startswith(("-w", "-h", "--help", "--node=", "--workspace=")):
                ours.append(word)
            else:
                flags.append(word)
                if _wants_value(word):
                    if not rest and not ctx.resilient_parsing:
                        ctx.fail(f"ssh's {word} needs a value.")
                    flags += rest[:1]
                    del rest[:1]
        ctx.meta["ssh_flags"] = flags
        words = [*cluster, *(rest[1:] if rest[:1] == ["--"] else rest)]
        return super().parse_args(ctx, [*ours, "--", *words] if words else ours)


def _wants_value(flags: str) -> bool:
    """True of `-NL`, but not of `-L80:localhost:80`, which has its value."""
    valued = [place for place, letter in enumerate(flags) if letter in SSH_FLAGS_WITH_VALUES]
    return not flags.startswith("--") and valued[:1] == [len(flags) - 1]


@click.command("ssh", cls=PassesFlagsOn, options_metavar="[OPTIONS] [SSH_FLAGS]")
@session.cluster_argument
@click.argument("command", nargs=-1)
@session.node_option
@session.workspace_option
@click.pass_context
def ssh_command(
    ctx: click.Context, cluster: str, command: tuple[str, ...], node: int, workspace: str | None
) -> None:
    """Open a shell on a cluster, or run a command there.

    This runs OpenSSH, which gets any other flags, such as -L, -N and -t.
    """
    flags = ctx.meta["ssh_flags"]
    if unknown := [flag for flag in flags if flag.startswith("--")]:
        raise click.NoSuchOption(unknown[0], ctx=ctx)
    if not (program := shutil.which("ssh")):
        raise SkybusError(
            "There is no `ssh` on PATH.",
            "Install the OpenSSH client. `skybus exec` and `skybus port-forward` work without it.",
        )
    client = session.connect(workspace)
    try:
        found = client.cluster(cluster)
    except NotFoundError as error:
        error.hint = _what_was_meant(cluster) or error.hint
        raise
    if found.status != "UP" or node >= found.num_nodes:
        with client.ssh_tunnel(cluster, node=node):  # Gets the refusal without OpenSSH's noise.
            pass
    files = SshFiles(client.workspace)
    settings = files.settings(Host(cluster, node), files.trust(client.ssh_host_key()))
    options = [f"-o{setting}" for setting in settings]
    console.waiting("")
    os.execv(program, ["ssh", "-F", os.devnull, *flags, *options, "--", cluster, *command])


def _what_was_meant(name: str) -> str | None:
    if name in ("up", "down"):
        return (
            f"Skybus has no `ssh {name}`: SSH pools need no setting up or taking down. "
            "List the hosts under `ssh.pools` in config.yaml, and launch with --infra ssh/POOL."
        )
    if worker := re.fullmatch(r"(.+)-worker([0-9]+)", name):
        return f"For a worker: {session.command_line('ssh', worker[1], '--node', worker[2])}"
    return None


@click.command("ssh-config")
@click.option("--install", is_flag=True, help="Also include it from ~/.ssh/config.")
@session.workspace_option
def ssh_config_command(install: bool, workspace: str | None) -> None:
    """Make plain ssh, scp and rsync reach your clusters.

    This writes a file for OpenSSH and prints its path. Other commands then keep it current.
    """
    client = session.connect(workspace)
    files = SshFiles(client.workspace)
    names = files.write(client)
    console.result(str(files.config))
    for name in (name for name, is_free in names.items() if not is_free):
        console.note(f"{name} may mean another machine, so that node is only {name}{SUFFIX}.")
    host = next((name if is_free else name + SUFFIX for name, is_free in names.items()), "CLUSTER")
    if install:
        _install(files)
        console.note(f"To use it: ssh {host}")
    else:
        console.note(f"To use it: {shlex.join(['ssh', '-F', str(files.config), host])}")
        console.note(f"To do without -F: {session.command_line('ssh-config', '--install')}")
    if choose_endpoint() and os.environ.get("SKYBUS_TOKEN"):
        console.note("The file holds no token, so set SKYBUS_TOKEN wherever ssh runs.")


def _install(files: SshFiles) -> None:
    path, read = user_config(), config_that_openssh_reads()
    try:
        is_new = files.install(path)
    except LocalFileError as error:
        error.hint = f"Make this the first line of {path}: {files.include_line()}"
        raise
    console.note(f"{path} {'now' if is_new else 'already'} includes it.")
    if os.path.realpath(path) != os.path.realpath(read):
        console.warn(f"OpenSSH ignores HOME and reads {read}, unless it is given -F.")


@click.command("ssh-proxy", hidden=True)
@session.cluster_argument
@click.option("--home", help="In place of SKYBUS_HOME.")
@click.option("--endpoint", help="In place of SKYBUS_ENDPOINT; empty for the standalone server.")
@click.option("--short-name", help="What ssh was given, if the user's own entries could have it.")
@session.node_option
@session.workspace_option
def ssh_proxy_command(
    cluster: str,
    home: str | None,
    endpoint: str | None,
    short_name: str | None,
    node: int,
    workspace: str | None,
) -> None:
    """Carry an SSH connection on standard input and output, as OpenSSH's ProxyCommand."""
    if home is not None:
        os.environ["SKYBUS_HOME"] = home
    if endpoint:
        _keep_token_from_other_servers(endpoint)
    if endpoint is not None:
        os.environ["SKYBUS_ENDPOINT"] = endpoint or STANDALONE
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is for ssh to report.
    client = session.connect(workspace)
    files = SshFiles(client.workspace)
    if short_name:
        files.give_way(short_name)
    with ExitStack() as stack:
        try:
            tunnel = stack.enter_context(client.ssh_tunnel(cluster, node=node))
        except NotFoundError:
            files.keep_current()  # It may have taken itself down.
            raise
        threading.Thread(target=_send_input, args=[tunnel], daemon=True).start()
        with suppress(ConnectionError):
            for data in tunnel:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            return
        os._exit(0)  # ssh is gone, and a polite close would wait behind what it left unread.


def _keep_token_from_other_servers(endpoint: str) -> None:
    if choose_endpoint() not in (None, endpoint):
        raise SkybusError(
            f"This SSH entry is for {endpoint}, but {chooser()} names another server.",
            "`skybus ssh-config` writes entries for that one.",
        )


def _send_input(tunnel: "Tunnel") -> None:
    with suppress(SkybusError):  # The receiving thread reports it.
        with suppress(ConnectionError):
            while data := os.read(0, 2**18):
                tunnel.send(data)
        tunnel.send_eof()
