"""OpenSSH's settings for reaching nodes through the gateway, and the files that hold them."""

import json
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from skybus._client import Client
from skybus._errors import LocalFileError, SkybusError, from_os_error
from skybus._files import replace_file
from skybus._login import choose_endpoint
from skybus._ssh_hosts import GENERATED, SUFFIX, Host, configured_patterns, hosts_of, is_taken
from skybus_shared.home import Home, open_private

_QUICK_SECONDS = 2
_MOST_REWRITES = 3


class SshFiles:
    """For one workspace of the server that is in use."""

    def __init__(self, workspace: str) -> None:
        self._home = Home.current().root
        self._endpoint = choose_endpoint() or ""
        self._workspace = workspace
        self.config = self._home / "ssh" / "config"
        self._known_hosts = self._home / "ssh" / "known_hosts"
        scope = json.dumps({"endpoint": self._endpoint or None, "workspace": workspace})
        self._heading = f"{GENERATED} It is for {scope}\n"

    def trust(self, host_key: str) -> str:
        """Returns the key's name in known_hosts, which holds those of all servers ever used."""
        from hashlib import sha256

        if not re.fullmatch(r"[-a-z0-9]+ [A-Za-z0-9+/=]+", host_key):
            raise SkybusError("The server's SSH host key is malformed.")
        alias = f"skybus-{sha256(host_key.encode()).hexdigest()[:16]}"
        line = f"{alias} {host_key}\n".encode()
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._known_hosts.parent.mkdir(mode=0o700, exist_ok=True)
            with open(self._known_hosts, "a+b", opener=open_private) as file:
                file.seek(0)
                if line not in file.read():
                    file.write(line)
        except OSError as error:
            raise from_os_error(error, "write") from None
        return alias

    def settings(self, host: Host, key_alias: str, short_name: str | None = None) -> list[str]:
        proxy = [sys.executable, "-P", "-m", "skybus", "ssh-proxy", f"--home={self._home}"]
        proxy += [f"--endpoint={self._endpoint}", f"--workspace={self._workspace}"]
        proxy += [f"--short-name={short_name}"] if short_name else []
        proxy += [f"--node={host.node}", "--", host.cluster]
        if unusable := next((word for word in proxy if re.search(r"[\0-\x1f\\]|\$\{", word)), None):
            raise LocalFileError(
                f"OpenSSH's configuration cannot hold {unusable!r}.",
                "It has no way to quote a control character, a backslash or `${`.",
            )
        known_hosts = str(self._known_hosts).replace("%", "%%").replace('"', '\\"')
        return [
            f"ProxyCommand {shlex.join(proxy).replace('%', '%%')}",
            f"HostKeyAlias {key_alias}",
            f'UserKnownHostsFile "{known_hosts}"',
            "StrictHostKeyChecking yes",
            "Ciphers aes128-gcm@openssh.com,aes256-gcm@openssh.com",
            "IdentityFile none",
            "SendEnv LANG",
        ]

    def write(self, client: Client) -> dict[str, bool]:
        """Returns the nodes' short names, each with whether it was free to use."""
        alias, taken = self.trust(client.ssh_host_key()), configured_patterns()
        # Looking again after a write keeps a slower command from undoing a quicker one's.
        for _ in range(_MOST_REWRITES):
            hosts = hosts_of(client.status(skip_managed=True))
            free = {name: not is_taken(name, taken) for name in hosts}
            text = self._heading
            for name, host in hosts.items():
                text += _entry(name + SUFFIX, self.settings(host, alias))
                if free[name]:
                    text += _entry(name, self.settings(host, alias, name))
            if _content(self.config) == os.fsencode(text):
                break
            replace_file(self.config, os.fsencode(text))
        return free

    def give_way(self, short_name: str) -> None:
        """Raises if the user has made an entry of that name since the file was written."""
        if is_taken(short_name, configured_patterns()):
            entry = os.fsencode(rf"\nHost {re.escape(short_name)}\n(  .*\n)*")
            replace_file(self.config, re.sub(entry, b"", _content(self.config)))
            raise SkybusError(
                f"Your own SSH configuration now has an entry for {short_name}.",
                f"Run the command again to use it. The cluster's node is {short_name}{SUFFIX}.",
            )

    def keep_current(self) -> None:
        """Only a file that is there, and is for this workspace. A failure leaves it as it was."""
        with suppress(SkybusError):
            if _content(self.config).startswith(self._heading.encode()):
                with Client(
                    workspace=self._workspace,
                    on_progress=lambda _: None,
                    timeout=_QUICK_SECONDS,
                    retry_for=0,
                    start_server=False,
                ) as client:
                    self.write(client)

    def include_line(self) -> str:
        # Include takes a glob, and OpenSSH versions differ in what else they expand in it.
        return 'Include "{}"'.format(re.sub(r'[%$*["\\\0-\x1f]', "?", str(self.config)))

    def install(self, user_config: Path) -> bool:
        """Says whether the line had to be added. Below a Host or Match it would not count."""
        line, content = os.fsencode(self.include_line()), _content(user_config)
        top = re.split(rb"(?im)^[ \t]*(?:host|match)\b", content, maxsplit=1)[0]
        if line in map(bytes.strip, top.splitlines()):
            return False
        replace_file(user_config, line + b"\n" + content)
        return True


def _entry(name: str, settings: list[str]) -> str:
    return f"\nHost {name}\n" + "".join(f"  {line}\n" for line in settings)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise from_os_error(error, "read") from None
