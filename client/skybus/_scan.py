"""Lists what an upload of a local path holds, and what it leaves out."""

import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skybus._errors import LocalFileError, from_os_error
from skybus._ignore import Rules
from skybus._task import Task
from skybus_shared.home import Home
from skybus_shared.manifest import ROOT

UNREADABLE_HINT = "Fix its permissions, or leave it out in .skyignore or .gitignore."


class Found(NamedTuple):
    path: str  # Within the upload.
    source: str  # On this machine.
    status: os.stat_result
    target: str = ""  # Where a link points.


@dataclass
class Scan:
    root: str
    found: list[Found] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # From path to the reason.
    warnings: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[Found]:
        return [item for item in self.found if stat.S_ISREG(item.status.st_mode)]


def scan_for(task: Task, description: Mapping[str, Any], path: str) -> Scan:
    """One of the task's local paths. `description` is the task as `validate` gives it."""
    tasks, secret_files = description["tasks"], list(task.secret_files)
    given_apart = {*task.overrides.get("secrets", ()), *task.overrides.get("env", ())}
    services = [each["service"] for each in tasks if each.get("service")]
    has_secret = any(_written_secrets(each) - given_apart for each in tasks)
    has_token = any(not (each.get("bearer_token") or "$").startswith("$") for each in services)
    if task.filename and (has_secret or has_token):
        secret_files.append(task.filename)
    secret_files += [each["tls"]["keyfile"] for each in services if each["tls"]]
    is_workdir = any(each["workdir"] == path for each in tasks)
    return scan(path, is_workdir=is_workdir, secret_files=secret_files)


def _written_secrets(task: Mapping[str, Any]) -> set[str]:
    """A file that only names a stored secret does not hold it."""
    stored = {each["name"] for each in task["managed_secrets"] if not each["mount_path"]}
    return set(task["secrets"]) - stored


def scan(path: str, *, is_workdir: bool = False, secret_files: Collection[str] = ()) -> Scan:
    try:
        root = _real(path)
        status = os.stat(root)
    except (OSError, ValueError) as error:
        raise LocalFileError(
            f"Cannot upload {path}: {getattr(error, 'strerror', error)}.",
            "A relative path starts at the current directory, not at the task file's.",
        ) from None
    result = Scan(root)
    if stat.S_ISREG(status.st_mode):
        result.found.append(Found(ROOT, root, status))
    elif stat.S_ISDIR(status.st_mode):
        try:
            _walk(result, is_workdir, set(map(_real, secret_files)))
        except OSError as error:
            raise from_os_error(error, "read", UNREADABLE_HINT) from None
    else:
        raise LocalFileError(f"Cannot upload {path}: it is neither a file nor a folder.")
    for item in result.files:
        if not os.access(item.source, os.R_OK):
            raise LocalFileError(f"Cannot read {item.source}: Permission denied.", UNREADABLE_HINT)
    return result


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _walk(result: Scan, is_workdir: bool, secret_files: set[str]) -> None:
    home = os.path.realpath(Home.current().root)
    if result.root == home:
        raise LocalFileError(f"Cannot upload {home}: it holds Skybus's own state and keys.")
    uses_git_rules = not os.path.isfile(os.path.join(result.root, ".skyignore"))
    first = ".git/info/exclude" if uses_git_rules else ".skyignore"
    # A mount is often data, which its repository ignores.
    above = _rules_from_above(result.root) if is_workdir and uses_git_rules else Rules()
    # Inside a .git folder there are no rules: a pattern like `logs/` would damage the repository.
    pending: list[tuple[str, Rules | None]] = [("", _with_file(above, result.root, first))]
    while pending:
        prefix, rules = pending.pop()
        if rules and uses_git_rules:
            rules = _with_file(rules, result.root, f"{prefix}.gitignore")
        matcher = (rules or Rules()).matcher()
        with os.scandir(os.path.join(result.root, prefix)) as entries:
            for entry in entries:
                path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                reason = matcher.excluded_by(entry.name, is_folder=is_folder)
                if reason or entry.path == home:
                    result.left_out[path + "/" * is_folder] = reason or "SKYBUS_HOME"
                elif entry.path in secret_files:
                    result.left_out[path] = "it holds secrets"
                    result.warnings.append(f"Skipped {entry.path}: it holds secrets.")
                elif _add(result, path, entry) and is_folder:
                    inside = rules.inside(entry.name) if rules and entry.name != ".git" else None
                    pending.append((f"{path}/", inside))


def _rules_from_above(root: str) -> Rules:
    """Those of the repository that holds the folder, unless they leave out the folder itself."""
    top, names = root, list[str]()
    while not os.path.exists(os.path.join(top, ".git")):
        top, name = os.path.split(top)
        if not name:
            return Rules()
        names.insert(0, name)
    rules = Rules()
    for depth, name in enumerate(names):
        up = "../" * (len(names) - depth)
        for file in [".gitignore"] if depth else [".git/info/exclude", ".gitignore"]:
            rules = _with_file(rules, root, up + file)
        if rules.matcher().excluded_by(name, is_folder=True):
            return Rules()
        rules = rules.inside(name)
    return rules


def _add(result: Scan, path: str, entry: os.DirEntry[str]) -> bool:
    try:
        status = entry.stat(follow_symlinks=False)
        target = os.readlink(entry.path) if entry.is_symlink() else ""
    except FileNotFoundError:  # Editors' scratch files come and go.
        return False
    if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        result.left_out[path] = "a socket, pipe or device"
        result.warnings.append(f"Skipped {entry.path}: it is a socket, pipe or device.")
        return False
    result.found.append(Found(path, entry.path, status, target))
    return True


def _with_file(rules: Rules, root: str, name: str) -> Rules:
    path = os.path.join(root, name)
    if not os.path.isfile(path):
        return rules
    with open(path, "rb") as file:
        return rules.plus(file.read(), name)
