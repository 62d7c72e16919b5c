"""Where a client's files of settings are, and which workspace they choose. Every command asks."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from skybus._errors import LocalFileError, from_os_error
from skybus._files import MAX_FILE_BYTES
from skybus_shared.home import Home

KEY = "active_workspace"
PROJECT_FILE, SKYPILOT_PROJECT_FILE = ".skybus.yaml", ".sky.yaml"
_PLAIN_LINE = re.compile(rb"^active_workspace: +([a-z0-9][-a-z0-9_]*) *\r?$", re.MULTILINE)
_piped: dict[Path, bytes] = {}  # A launch reads its files twice, and a pipe would be empty by then.


class ConfigFile(NamedTuple):
    kind: Literal["user", "project", "flag"]
    path: Path
    named_by: str | None = None  # The variable or flag. Such a file must exist.

    def read(self) -> bytes:
        if self.path in _piped:
            return _piped[self.path]
        try:
            with open(self.path, "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
                if not file.seekable():
                    _piped[self.path] = content
                return content
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) and not self.named_by:
                return b""
            raise from_os_error(error, "read", self.named_by and f"See {self.named_by}.") from None


class Choice(NamedTuple):
    name: str
    source: str | None  # None if nothing chose it.


def user_file() -> ConfigFile:
    return _named("user", "SKYBUS_GLOBAL_CONFIG") or ConfigFile("user", Home.current().config_file)


def project_file() -> ConfigFile:
    is_skypilots = not os.path.exists(PROJECT_FILE) and os.path.exists(SKYPILOT_PROJECT_FILE)
    found = Path(SKYPILOT_PROJECT_FILE if is_skypilots else PROJECT_FILE)
    return _named("project", "SKYBUS_PROJECT_CONFIG") or ConfigFile("project", found)


def _named(kind: Literal["user", "project"], variable: str) -> ConfigFile | None:
    path = os.environ.get(variable)
    return ConfigFile(kind, Path(os.path.expanduser(path)), variable) if path else None


def chosen_workspace(given: str | None = None) -> Choice:
    if given:
        return Choice(given, "--workspace")
    if name := os.environ.get("SKYBUS_WORKSPACE"):
        return Choice(name, "SKYBUS_WORKSPACE")
    for file in project_file(), user_file():
        if name := workspace_in(file.read(), str(file.path)):
            return Choice(name, str(file.path))
    return Choice("default", None)


def mentions_of_key(content: bytes) -> int:
    return content.replace(b"\0", b"").count(KEY.encode())  # UTF-16 has a NUL in each letter.


def workspace_in(content: bytes, filename: str) -> str | None:
    """The parser takes longer to load than a command to run, so the usual spelling skips it."""
    mentions = mentions_of_key(content)
    if not mentions:
        return None
    if mentions == 1 and (line := _PLAIN_LINE.search(content)) and line[1] != b"null":
        return line[1].decode()
    from skybus_shared import spec

    try:
        name = spec.load_workspace(content, filename=filename)
    except spec.SpecError as error:
        raise LocalFileError(str(error)) from None
    if name and not re.fullmatch("[-a-z0-9_]{1,63}", name):
        hint = "A name has up to 63 lower-case letters, digits, '-' and '_'."
        raise LocalFileError(f"{filename}: {KEY} is {name[:70]!r}, which is no name.", hint)
    return name


def save_active_workspace(name: str) -> Path:
    """Writes it to the user's file, which is otherwise left as it is. Returns that file."""
    from skybus._config_editing import set_key

    path = user_file().path
    set_key(path, KEY, name)
    return path
