"""Words what the admin policy has changed, for the user. Pure."""

import json
from collections.abc import Iterator
from typing import Any

MOST_NOTES = 20
_LONGEST_VALUE = 80
# People put tokens in these, and a request's warnings are stored.
_UNSHOWN = "envs", "run", "setup", "bearer_token", "headers", "env", "hooks", "workdir"


def describe(before: dict[str, Any], after: dict[str, Any], of: str = "") -> list[str]:
    changes = dict.fromkeys(_changes(before, after, ()))
    return [f"The admin policy {change}{of}." for change in changes]


def shortened(notes: list[str]) -> list[str]:
    notes = list(dict.fromkeys(notes))
    if len(notes) <= MOST_NOTES:
        return notes
    return [*notes[:MOST_NOTES], f"The admin policy made {len(notes) - MOST_NOTES} more changes."]


def _changes(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[str]:
    name = ".".join(path)[:200]
    if old == new:
        return
    if isinstance(new, dict) and new and (isinstance(old, dict) or not old):
        old = old or {}
        for key in {**old, **new}:
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif path == ("resources",) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _changes(*pair, path)
    elif path == ("resources",):
        yield f"changed the alternatives of resources, from {len(old)} to {len(new)}"
    elif new in (None, {}, []):
        yield f"removed {name}"
    else:
        text = json.dumps(new, ensure_ascii=False)
        is_shown = len(text) <= _LONGEST_VALUE and "{" not in text and not {*path} & {*_UNSHOWN}
        yield f"set {name} to {text}" if is_shown else f"changed {name}"
