"""Tables of a model's keys. A key's description is the docstring under its field."""

import ast
import inspect
from collections.abc import Collection, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from docs.generator.annotations import default_of, kind_of, models_in
from docs.generator.markdown import described, table


class Key(NamedTuple):
    path: str
    kind: str
    default: str
    meaning: str


def table_of(keys: Collection[Key]) -> str:
    rows = ((f"`{key.path}`", *key[1:]) for key in keys)
    return table(("Key", "Value", "Default", "Meaning"), rows) if keys else ""


def keys_of(
    model: type[BaseModel], *, apart: Collection[type[BaseModel]] = (), prefix: str = ""
) -> Iterator[Key]:
    """With the keys inside each, but for those of the models that are described `apart`."""
    for name, field in model.model_fields.items():
        if name in getattr(model, "derived_keys", ()):
            continue
        path = prefix + (field.alias or name)
        kind = kind_of(field.annotation, tuple(field.metadata))
        yield Key(path, kind, default_of(model, name), meaning_of(model, name))
        for way, inner in models_in(field.annotation):
            if inner not in apart:
                yield from keys_of(inner, apart=apart, prefix=f"{path}{way}.")


def meaning_of(model: type[BaseModel], name: str) -> str:
    found = (_docstrings(each).get(name) for each in model.__mro__ if issubclass(each, BaseModel))
    return described(f"{model.__name__}.{name}", next(filter(None, found), None))


@cache
def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Pydantic can find these too, but would then read the source each time a command starts."""
    body = _classes(inspect.getfile(model))[model.__name__].body
    return {
        ast.unparse(field.target): after.value.value
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
        and isinstance(after.value.value, str)
    }


@cache
def _classes(file: str) -> dict[str, ast.ClassDef]:
    nodes = ast.walk(ast.parse(Path(file).read_bytes()))
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
