"""Signs in to one host as OpenSSH would, but never asks a question."""

import asyncio
import codecs
import getpass
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import asyncssh
from asyncssh.config import SSHClientConfig

from skybus_provisioner.providers.remote.shell import Unreachable
from skybus_provisioner.providers.remote.ssh_target import Target

CONNECT_SECONDS = 10
MAX_JUMPS = 8
_KEEPALIVE_SECONDS = 5  # Three unanswered ones end the connection.
_USUAL_CONFIGS = ("~/.ssh/config", "/etc/ssh/ssh_config")
_KNOWN_HOSTS = {
    "UserKnownHostsFile": ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"],
    "GlobalKnownHostsFile": ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"],
}

logging.getLogger("asyncssh").setLevel(logging.WARNING)


class _Config(SSHClientConfig):
    """asyncssh skips this setting, as it always checks."""

    _handlers = {
        **SSHClientConfig._handlers,
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string),
    }


@dataclass
class Route:
    target: Target
    paths: list[str]
    config: SSHClientConfig
    jump: Target | None

    @property
    def command(self) -> str:
        """What the user can try for themselves."""
        target = self.target
        flags = {"-F": target.config, "-i": target.identity_file, "-p": target.port}
        words = [f"{flag} {value}" for flag, value in flags.items() if value]
        return " ".join(["ssh", *words, "@".join(filter(None, (target.user, target.host)))])


def route_to(target: Target, jumps_left: int = MAX_JUMPS) -> Route:
    """Reads files, and may run a `Match exec` command."""
    usual = [path for path in map(os.path.expanduser, _USUAL_CONFIGS) if os.access(path, os.R_OK)]
    paths = [target.config] if target.config else usual
    who = getpass.getuser(), target.user or (), target.host, target.port or ()
    try:
        for path in paths:  # asyncssh would skip that line, and give its settings to every host.
            if Path(path).read_bytes().startswith(codecs.BOM_UTF8):
                raise ValueError(f"{path} begins with a byte order mark, which OpenSSH refuses too")
        config = _Config.load(None, paths, False, False, False, *who)
        if config.has_match_final():
            config = _Config.load(config, paths, True, False, True, *who)
    except (OSError, ValueError) as error:
        raise Unreachable(f"the SSH config cannot be read: {error}", "Mend that file.") from None
    jump = None
    if jumps := target.jumps or cast(str, config.get("ProxyJump")):
        if not jumps_left:
            hint = "Give the jump host itself `ProxyJump none`."
            raise Unreachable(f"it is over {MAX_JUMPS} jumps away, or they go in a circle", hint)
        before, _, last = jumps.rpartition(",")
        shared = target.model_dump(include={"config", "accept_new_key"})
        jump = Target(host=last, jumps=before or None, **shared).named(last)
        route_to(jump, jumps_left - 1)
    return Route(target, paths, cast(SSHClientConfig, config), jump)


async def dial(
    route: Route,
    through: asyncssh.SSHClientConnection | None,
    environ: Mapping[str, str],
    own_known_hosts: Path,
) -> asyncssh.SSHClientConnection:
    target, config = route.target, route.config
    seconds = cast(int, config.get("ConnectTimeout")) or CONNECT_SECONDS
    keys = await asyncio.to_thread(_HostKeys, route, own_known_hosts)
    try_it = f"`{route.command} true` must work for the server's user with no prompt."
    try:
        return await asyncssh.connect(
            target.host,
            target.port or (),
            username=target.user or (),
            config=route.paths,
            tunnel=through,
            client_factory=lambda: keys,
            known_hosts=keys.known,
            connect_timeout=seconds,
            keepalive_interval=_KEEPALIVE_SECONDS,
            keepalive_count_max=3,
            agent_forwarding=False,
            x509_trusted_certs=None,
            **await asyncio.to_thread(_credentials, route, environ),
        )
    except asyncssh.HostKeyNotVerifiable:
        raise keys.refusal or Unreachable("its host key is revoked or not valid", try_it) from None
    except asyncssh.PermissionDenied:
        user = config.get("User") or getpass.getuser()
        hint = f"{try_it} A key with a passphrase must be in an agent: run ssh-add."
        raise Unreachable(f"it accepts none of the keys for user {user}", hint) from None
    except TimeoutError:
        hint = f"See that it is on and in reach. {try_it}"
        raise Unreachable(f"it did not answer in {seconds} s", hint) from None
    except (asyncssh.Error, OSError, ValueError) as error:
        is_plain = isinstance(error, OSError) and (error.errno or 0) > 0 and not error.filename
        cause = os.strerror(cast(OSError, error).errno or 0) if is_plain else str(error)
        raise Unreachable(f"no connection: {cause}", try_it) from None


def _credentials(route: Route, environ: Mapping[str, str]) -> dict[str, Any]:
    config, given = route.config, route.target.identity_file
    if given and not os.path.isfile(given):
        raise Unreachable(f"there is no key at {given}", "Mend identity_file.")
    listed = map(os.path.expanduser, cast(list[str], config.get("IdentityFile", [])))
    files = [path for path in (given, *listed) if path and os.path.isfile(path)]
    agent = cast(str | None, config.get("IdentityAgent", "SSH_AUTH_SOCK"))
    if agent and agent.lstrip("$") == "SSH_AUTH_SOCK":
        agent = environ.get("SSH_AUTH_SOCK")
    options = {"client_keys": files, "ignore_encrypted": True, "agent_path": agent or None}
    if command := config.get("ProxyCommand"):
        # asyncssh would use no shell. It takes stderr for SSH packets, and its end for the line's.
        script = f"exec 9>&2 2>/dev/null; {command}\nexit"
        ours = [f"{name}={environ[name]}" for name in ("PATH", "SSH_AUTH_SOCK") if name in environ]
        options["proxy_command"] = ["env", *ours, "sh", "-c", script]
    return options


class _HostKeys(asyncssh.SSHClient):
    """A new key is trusted only where the user has said so. A changed one never is."""

    def __init__(self, route: Route, own_file: Path) -> None:
        self._route, self._own_file = route, own_file
        self.refusal: Unreachable | None = None
        self.known = asyncssh.SSHKnownHosts()
        self._files = [
            Path(name.replace("%d", "~")).expanduser()
            for setting, usual in _KNOWN_HOSTS.items()
            for name in cast(list[str], route.config.get(setting, usual))
        ]
        for path in (*self._files, own_file):
            with suppress(OSError):
                for line in path.read_text(errors="replace").splitlines():
                    with suppress(ValueError):  # OpenSSH skips a broken line too.
                        self.known.load(line)

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """Called only for a key that is not trusted yet."""
        name = host if port == 22 else f"[{host}]:{port}"
        if any(self.known.match(host, addr, None if port == 22 else port)[:2]):
            files = [str(path) for path in (*self._files, self._own_file) if path.is_file()]
            self.refusal = Unreachable(
                f"its host key has changed, to {key.get_fingerprint()}",
                f"If you expected that, remove {name} from {' or '.join(files)}.",
            )
            return False
        checking = str(self._route.config.get("StrictHostKeyChecking")).lower()
        if self._route.target.accept_new_key or checking in ("no", "off", "false", "accept-new"):
            self._own_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._own_file.open("a") as file:
                file.write(f"{name} {key.export_public_key().decode().strip()}\n")
            return True
        self.refusal = Unreachable(
            f"its host key, {key.get_fingerprint()}, is not known",
            f"Run `{self._route.command}` once and accept it, or set accept_new_host_keys: true.",
        )
        return False
