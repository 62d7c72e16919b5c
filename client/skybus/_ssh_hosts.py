"""Which names OpenSSH may know a node by, without taking one that means another machine."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from skybus._resources import Cluster

SUFFIX = ".skybus"
GENERATED = "# Skybus rewrites this file."
_SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")


class Host(NamedTuple):
    cluster: str
    node: int


def hosts_of(clusters: Iterable[Cluster]) -> dict[str, Host]:
    """By short name. A cluster that is itself called `dev-worker1` keeps that name."""
    plain = [cluster for cluster in clusters if re.fullmatch(r"\w[-.\w]*", cluster.name)]
    hosts = {cluster.name: Host(cluster.name, 0) for cluster in plain}
    for cluster in plain:
        for node in range(1, cluster.num_nodes):
            hosts.setdefault(f"{cluster.name}-worker{node}", Host(cluster.name, node))
    return dict(sorted(hosts.items()))


def is_taken(name: str, patterns: Iterable[str]) -> bool:
    name = name.lower()
    return "." in name or any(fnmatchcase(name, taken) for taken in ("localhost", *patterns))


def user_config() -> Path:
    return Path.home() / ".ssh" / "config"


def config_that_openssh_reads() -> Path:
    """It goes by the account's home folder, whatever HOME says."""
    import pwd

    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh", "config")
    except KeyError:
        return user_config()


def configured_patterns() -> set[str]:
    """The hosts that the user's and the system's entries are for, in lower case."""
    configs = {user_config(), config_that_openssh_reads(), _SYSTEM_CONFIG}
    found = {word.lower() for path in configs for word in _patterns(path, path.parent, set())}
    return found - {"*"}  # Defaults for all hosts claim none.


def _patterns(path: Path, folder: Path, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(path)) in seen or not os.path.isfile(real):
        return
    seen.add(real)
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError:  # Then OpenSSH cannot read it either.
        return
    if text.startswith(GENERATED):
        return
    for keyword, rest in re.findall(r"(?im)^[ \t]*(host|match|include)[ \t=]+(.*)", text):
        words = _words(rest)
        if keyword.lower() == "host":
            yield from words
        elif keyword.lower() == "match":
            for listed in re.findall(r"(?i)(?:^| )(?:original)?host[ =](\S+)", " ".join(words)):
                yield from listed.split(",")
        else:
            for word in words:
                for included in _included(word, folder):
                    yield from _patterns(included, folder, seen)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\s#.*", "", line))
    except ValueError:
        return line.split()


def _included(pattern: str, folder: Path) -> list[Path]:
    from glob import glob

    expanded = os.path.expanduser(os.path.expandvars(pattern))
    return [folder / name for name in glob(expanded, root_dir=folder)]
