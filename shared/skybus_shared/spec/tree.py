"""Parsed YAML that remembers where each part came from and how it was spelled."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from skybus_shared.spec.errors import Invalid

MAX_DEPTH = 64
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
VALUE_WEIGHT = 128  # What one value costs in memory, counted in characters.

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,24})")
_OCTAL = re.compile(r"0o?[0-7]{1,20}")
_HEX = re.compile(r"0x[0-9a-fA-F]{1,16}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,25}\.[0-9]{0,25}|\.[0-9]{1,25})([eE][-+]?[0-9]{1,2})?")


class Mark(NamedTuple):
    """A place in the file, or the flag that gave a value."""

    line: int | None = None
    column: int | None = None
    flag: str | None = None


class Bare(str):
    """A scalar without quotes. It is text until a reader asks what YAML would make of it."""

    __slots__ = ()


class Collection:
    source: tuple[str, slice] | None = None  # Where it is written, if that is in brackets.


class Map(dict[str, Any], Collection):
    def __init__(self, mark: Mark) -> None:
        super().__init__()
        self.mark = mark
        self.marks: dict[str, Mark] = {}

    def put(self, key: str, value: object, mark: Mark) -> None:
        self[key], self.marks[key] = value, mark

    def overlaid(self, *others: "Map") -> "Map":
        """A shallow copy. Change only copies: an alias may share the original."""
        merged = Map(self.mark)
        for layer in (self, *others):
            merged.update(layer)
            merged.marks.update(layer.marks)
        return merged


class Seq(list[Any], Collection):
    def __init__(self, items: Iterable[tuple[object, Mark]] = ()) -> None:
        pairs = list(items)
        super().__init__(item for item, _ in pairs)
        self.marks = [mark for _, mark in pairs]


def weigh(value: object) -> int:
    if isinstance(value, dict):
        return VALUE_WEIGHT + sum(weigh(key) + weigh(item) for key, item in value.items())
    if isinstance(value, list):
        return VALUE_WEIGHT + sum(map(weigh, value))
    return VALUE_WEIGHT + (len(value) if isinstance(value, str) else 0)


def typed(value: object, depth: int = 0) -> Any:
    """Plain data with bare numbers and booleans resolved. Times such as 1:00:00 stay text."""
    if depth > MAX_DEPTH:
        raise Invalid(TOO_DEEP)
    if isinstance(value, dict):
        return {key: typed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, depth + 1) for item in value]
    if not isinstance(value, Bare):
        return value
    if _INTEGER.fullmatch(value):
        return int(value.replace("_", ""))
    if _OCTAL.fullmatch(value):
        return int(value, 8)
    if _HEX.fullmatch(value):
        return int(value, 16)
    if _DECIMAL.fullmatch(value):
        return float(value)
    return BOOLEANS.get(value.lower(), str(value))


def as_tree(value: object, mark: Mark, depth: int = 0) -> Any:
    """Plain data, as if it had all been written at one place."""
    if depth > MAX_DEPTH:
        raise Invalid(TOO_DEEP)
    if isinstance(value, list):
        return Seq((as_tree(item, mark, depth + 1), mark) for item in value)
    if not isinstance(value, dict):
        return value
    tree = Map(mark)
    for key, item in value.items():
        tree.put(key, as_tree(item, mark, depth + 1), mark)
    return tree
