"""Slips in config.yaml that would pass for leaving a section out, and so bring its defaults."""

from collections.abc import Callable, Collection
from typing import TypeVar

Value = TypeVar("Value")


def never_emptied(parse: Callable[[bytes], Value]) -> Callable[[bytes], Value]:
    """A file is empty or missing for a moment while it is saved, and for longer after a mishap."""
    default = last = parse(b"")

    def checked(content: bytes) -> Value:
        nonlocal last
        if not content.strip() and last != default:
            raise ValueError("config.yaml is now empty or missing. If that is meant, put {} in it.")
        last = parse(content)
        return last

    return checked


def holds(section: object, keys: Collection[str]) -> bool:
    """At any depth, as after a wrong indent."""
    inside = section.items() if isinstance(section, dict) else ()
    return any(key in keys or holds(value, keys) for key, value in inside)
