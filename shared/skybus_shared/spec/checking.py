"""Checks a tree against a pydantic model, and words each failure with its line and a remedy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import isclass
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skybus_shared.spec.errors import Invalid, did_you_mean, quote
from skybus_shared.spec.report import MAX_MESSAGES, Report
from skybus_shared.spec.tree import Map, Mark, Seq

M = TypeVar("M", bound=BaseModel)
Path = tuple[str | int, ...]

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a map of keys and values",
    "model": "a map of keys and values",
}

# What other tools call the same thing, where spelling alone would not find it.
_SYNONYMS = {
    "command": "run",
    "commands": "run",
    "script": "run",
    "environment": "envs",
    "image": "image_id",
    "nodes": "num_nodes",
    "spot": "use_spot",
    "storage_mounts": "file_mounts",
    "working_dir": "workdir",
}


def check(
    model: type[M],
    tree: Map,
    report: Report,
    within: tuple[type[BaseModel], str] | None = None,
) -> M | None:
    """`within` names the model and key that hold the tree, if it is not a whole document."""
    try:
        return model.model_validate(tree)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    explain(errors, model, tree, report, within)
    return None


def explain(
    errors: list[ErrorDetails],
    model: type[BaseModel],
    tree: Map,
    report: Report,
    within: tuple[type[BaseModel], str] | None = None,
) -> None:
    root, prefix = (within[0], (within[1],)) if within else (model, ())
    for error in errors[:MAX_MESSAGES]:
        raised = error.get("ctx", {}).get("error")
        path, mark, _ = locate(tree, error["loc"] + getattr(raised, "at", ()))
        path = prefix + path
        if error["type"] == "extra_forbidden":
            place = f" in {dotted(path[:-1])}" if path[:-1] else ""
            cause = f"unknown key {quote(_key_alone(path[-1]))}{place}"
            report.refuse(mark, cause, _suggest_key(root, path), dotted(path))
            continue
        cause, suggestion = _cause(error)
        named = f"{dotted(path)}: {cause}" if path and not mark.flag else cause
        report.refuse(mark, named, suggestion, dotted(path) or None)


def locate(tree: Map, location: Path) -> tuple[Path, Mark, object]:
    """Follow pydantic's location as far as the file goes, passing over the names of unions."""
    node: Any = tree
    path: Path = ()
    mark = tree.mark
    for step in location:
        if _holds(node, step):
            path, mark, node = (*path, step), node.marks[step], node[step]
    return path, mark, node


def _holds(node: object, step: str | int) -> bool:
    if isinstance(node, Seq):
        return isinstance(step, int) and step < len(node)
    return isinstance(node, Map) and step in node


def dotted(path: Path) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else "." + quote(_key_alone(step))[1:-1]
        for step in path
    )
    return "".join(steps).removeprefix(".")


def _key_alone(key: str | int) -> str:
    """A slip such as TOKEN=value, or url:value, makes a value, perhaps a secret, part of a key."""
    return re.sub(r"(=|:(?=.{8})).*", r"\1...", str(key), count=1, flags=re.DOTALL)


def _cause(error: ErrorDetails) -> tuple[str, str | None]:
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, ValueError):
        return str(raised), raised.suggestion if isinstance(raised, Invalid) else None
    if error["type"] == "missing":
        return f"{quote(error['loc'][-1])} is required", None
    kind, _, failure = error["type"].partition("_")
    if kind in _EXPECTED and failure in ("type", "parsing", "from_float"):
        found = error["input"]
        hint = None
        if isinstance(found, str) and found.startswith("$"):
            hint = "No variable with a known value is filled in here."
        elif kind == "string" and isinstance(found, list):
            hint = "Write one value; for several lines of a script, use a '|' block."
        elif kind in ("dict", "model"):
            hint = "Indent 'key: value' lines below it, with a space after each colon."
        found_kind = "" if isinstance(found, str | int | float) else f", found {quote(found)}"
        return f"expected {_EXPECTED[kind]}{found_kind}", hint
    return error["msg"].replace("Input should", "must", 1), None


def _suggest_key(root: type[BaseModel], path: Path) -> str | None:
    key = str(path[-1])
    annotations: list[Any] = [root]
    for step in path[:-1]:
        annotations = [inner for outer in annotations for inner in _step_into(outer, step)]
    siblings = [name for outer in annotations for model in _models(outer) for name in _keys(model)]
    meant = _SYNONYMS.get(key, key)
    if meant in siblings:
        return did_you_mean(meant, siblings)
    homes = [home for home, model in _sections(root, ()) if meant in _keys(model)]
    if homes:
        home = min(homes, key=len)
        subject = "It" if meant == key else f"Did you mean {quote(meant)}? It"
        return f"{subject} belongs {f'under {dotted(home)}' if home else 'at the top level'}."
    listed = ", ".join(siblings)
    return did_you_mean(key, siblings) or (f"The keys here are {listed}." if siblings else None)


def _keys(model: type[BaseModel]) -> list[str]:
    fields = (field.alias or name for name, field in model.model_fields.items())
    derived = getattr(model, "derived_keys", ())
    return [*(name for name in fields if name not in derived), *getattr(model, "other_keys", ())]


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _step_into(annotation: Any, step: str | int) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isclass(annotation) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        yield from (field.annotation for name, field in fields if step in (name, field.alias))
    elif origin is not Annotated and isclass(origin) and issubclass(origin, Mapping):
        yield arguments[-1]
    elif isclass(origin) and issubclass(origin, Sequence) and isinstance(step, int):
        yield arguments[0]
    else:
        for argument in arguments:
            yield from _step_into(argument, step)


def _sections(model: type[BaseModel], path: Path) -> Iterator[tuple[Path, type[BaseModel]]]:
    yield path, model
    if len(path) < 4:  # A model may hold itself.
        for name, field in model.model_fields.items():
            for inner in _models(field.annotation):
                yield from _sections(inner, (*path, field.alias or name))
