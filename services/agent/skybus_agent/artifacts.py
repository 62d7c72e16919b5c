"""Finds the files that a task lists as its artifacts."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress

from skybus_agent import mounts, snapshots, watching
from skybus_agent.node import Node, StepFailed
from skybus_agent.snapshots import Item, Tree
from skybus_agent.writers import Cut


def filled(pattern: str, node: Node, own: dict[str, str]) -> str:
    """A value is text, and no pattern."""
    user = os.fsdecode(node.environment.get(b"USER", b"$USER"))
    variables = {"HOME": str(node.home), "USER": user, **own, "PWD": str(node.workdir)}

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return glob.escape(variables[name]) if name in variables else match[0]

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value, pattern)


def enter_mounts(node: Node) -> None:
    with suppress(StepFailed):
        mounts.enter(node)
    os.chdir(node.state)  # Where the agent's socket is.


def gather(
    node: Node, patterns: list[str], cuts: list[Cut], since_ns: int
) -> tuple[Tree, list[str]]:
    """The files that have changed since then, and what the job's log should say."""
    tree: Tree = {}
    notes = []
    for pattern in patterns:
        paths = sorted(filter(os.path.exists, glob.glob(_absolute(node, pattern), recursive=True)))
        if not paths:
            notes.append(f"the artifact {pattern} does not exist")
        for path in map(os.path.normpath, paths):
            if not _add(tree, name_of(path, str(node.workdir)), os.path.realpath(path)):
                notes.append(f"the artifact {path} is left out: another one has its name")
    if older := sorted(n for n, i in tree.items() if i.kind == "file" and i.changed_ns < since_ns):
        tree = {name: tree[name] for name in tree.keys() - older}
        which = older[0] + f" (and {len(older) - 1} more)" * (len(older) > 1)
        notes.append(f"the artifact {which} is left out: it was on the worker before this attempt")
    for name in watching.unfinished_in(tree, cuts):
        del tree[name]
        notes.append(f"the artifact {name} is left out: it was still being written")
    return tree, notes


def name_of(path: str, workdir: str) -> str:
    inside = os.path.relpath(path, workdir)
    return os.path.basename(path) if inside.split("/")[0] == ".." else inside


def _absolute(node: Node, pattern: str) -> str:
    if pattern == "~" or pattern.startswith("~/"):
        return glob.escape(str(node.home)) + pattern[1:]
    for inside, data in mounts.in_container(node).items():
        if f"{pattern}/".startswith(f"{inside}/"):
            return glob.escape(str(data)) + pattern[len(str(inside)) :]
    return os.path.join(glob.escape(str(node.workdir)), pattern)


def _add(tree: Tree, name: str, source: str) -> bool:
    if name in (".", ""):
        added = [_add_within(tree, each, f"{source}/{each}") for each in os.listdir(source)]
        return all(added)
    parts = name.split("/")
    for count in range(1, len(parts)):
        if tree.setdefault("/".join(parts[:count]), Item("", "folder", 0o755)).kind != "folder":
            return False
    return _add_within(tree, name, source)


def _add_within(tree: Tree, name: str, source: str) -> bool:
    taken = tree.get(name)
    if taken and (taken.source or not os.path.isdir(source)):
        return os.path.realpath(taken.source) == os.path.realpath(source)
    snapshots.add(tree, name, source)
    return True
