"""The catalogue of events, found from their definitions, and patterns that choose among them."""

import pkgutil
import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module

from skybus_shared import contracts
from skybus_shared.contracts.base import Event

PREFIX = "skybus."


@cache
def catalogue() -> tuple[type[Event], ...]:
    for module in pkgutil.iter_modules(contracts.__path__, f"{contracts.__name__}."):
        import_module(module.name)
    ours = (each for each in Event.__subclasses__() if each.__module__.startswith("skybus_shared."))
    return tuple(sorted(ours, key=lambda each: each.noun))


def types_matching(pattern: str) -> frozenset[str]:
    """`job.failed*`, `*.failed` or `job`, with or without the prefix. It must match some type."""
    known = [name.removeprefix(PREFIX) for event in catalogue() for name in event.types]
    if not re.fullmatch(r"[a-z_.*]{1,100}", pattern):
        raise ValueError("an event type has lower-case letters, '_', '.' and '*', as job.failed*")
    short = pattern.removeprefix(PREFIX)
    whole = short if "." in short else f"{short}.*"
    if found := [PREFIX + name for name in known if fnmatchcase(name, whole)]:
        return frozenset(found)
    nouns = [event.noun for event in catalogue()]
    guess = get_close_matches(short, [*known, *nouns], 1)
    advice = f"Did you mean {guess[0]}?" if guess else f"The nouns are {', '.join(nouns)}."
    raise ValueError(f"no event has the type {pattern}. {advice}")


def types_matching_any(patterns: Iterable[str]) -> frozenset[str]:
    return frozenset().union(*map(types_matching, patterns))
