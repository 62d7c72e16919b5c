"""Reads the OpenSSH config for the way to one host."""

import getpass
import inspect
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from asyncssh.config import ConfigParseError, SSHClientConfig

from skybus_provisioner.providers.remote.shell import Unreachable
from skybus_provisioner.providers.remote.ssh_target import Target

CONNECT_SECONDS = 10
MAX_JUMPS = 8
_USUAL_CONFIGS = ("~/.ssh/config", "/etc/ssh/ssh_config")
_HEEDED = [
    "host",
    "match",
    "include",
    "tag",
    "hostname",
    "user",
    "port",
    "bindaddress",
    "connecttimeout",
    "proxyjump",
    "proxycommand",
    "identityfile",
    "certificatefile",
    "identitiesonly",
    "identityagent",
    "hostkeyalias",
    "userknownhostsfile",
    "globalknownhostsfile",
    "stricthostkeychecking",
]
_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\S#|[^#])*""")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
# Only newer releases of asyncssh take these. `()` leaves each to the config.
_LEFT_TO_THE_CONFIG = [
    ()
    for name in inspect.signature(SSHClientConfig).parameters
    if name in ("host_key_alias", "tunnel")
]


class _Config(SSHClientConfig):
    """asyncssh's reader refuses much that OpenSSH takes, so it is shown only what we heed."""

    _handlers = {
        **SSHClientConfig._handlers,
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string),
        "connecttimeout": ("ConnectTimeout", SSHClientConfig._set_string),
        # It stays one text, for a shell as in OpenSSH. asyncssh would split it into words.
        "proxycommand": ("ProxyCommand", SSHClientConfig._set_string),
    }

    def parse(self, path: Path) -> None:
        lines = path.read_text("utf-8-sig", errors="replace").split("\n")
        with tempfile.NamedTemporaryFile("w") as plain:
            plain.write("\n".join(map(_heeded, lines)))
            plain.flush()
            try:
                super().parse(Path(plain.name))
            except ConfigParseError as error:
                raise ConfigParseError(str(error).replace(plain.name, str(path))) from None


def _heeded(line: str) -> str:
    found = _SETTING.fullmatch(line)
    if not found or (name := found[1].lower()) not in _HEEDED:
        return ""
    is_for_a_shell = name == "proxycommand"
    value = found[2] if is_for_a_shell else cast(re.Match[str], _BEFORE_COMMENT.match(found[2]))[0]
    return f"{name} {value}"


@dataclass
class Route:
    target: Target
    config: SSHClientConfig
    jump: Target | None

    @property
    def connect_seconds(self) -> int:
        parts = re.findall(r"(\d+)([smhdw]?)", str(self.config.get("ConnectTimeout")).lower())
        return sum(int(number) * _UNITS[unit] for number, unit in parts) or CONNECT_SECONDS

    @property
    def user(self) -> str:
        return str(self.config.get("User") or getpass.getuser())

    def agent(self, environ: Mapping[str, str]) -> str | None:
        socket = cast(str | None, self.config.get("IdentityAgent", "SSH_AUTH_SOCK"))
        if socket and socket.lstrip("$") == "SSH_AUTH_SOCK":
            return environ.get("SSH_AUTH_SOCK")
        return socket and os.path.expanduser(socket)

    def files(self, setting: str) -> list[str]:
        paths = map(os.path.expanduser, cast(list[str], self.config.get(setting, [])))
        return [path for path in paths if os.path.isfile(path)]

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
    who = getpass.getuser(), target.user or (), target.host, target.port or (), *_LEFT_TO_THE_CONFIG
    try:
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
    return Route(target, cast(SSHClientConfig, config), jump)
