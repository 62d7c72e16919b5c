"""What a field's annotation and default say, in a few words."""

import json
from collections.abc import Iterator
from datetime import datetime
from inspect import isclass
from ipaddress import IPv4Network
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, IPvAnyAddress, IPvAnyNetwork, JsonValue, SecretStr
from pydantic.fields import FieldInfo

from docs.generator.markdown import code
from skybus_shared.spec import values

_PLAIN: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "text",
    SecretStr: "text",
    Path: "path",
    datetime: "moment",
    IPvAnyAddress: "address",
    IPvAnyNetwork: "network",
    IPv4Network: "network",
    JsonValue: "any",
}
# Each is known by the validator that reads its unit.
_WITH_UNITS = (values.Seconds, "duration"), (values.Minutes, "duration"), (values.DiskSize, "size")
_NO_REAL_LIMIT = 10**9


def is_model(annotation: Any) -> bool:
    return isclass(annotation) and issubclass(annotation, BaseModel)


def models_in(annotation: Any, path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Each with the way to it: `[]` into a list, and `.NAME` into a map."""
    if is_model(annotation):
        yield path, annotation
    step = {list: "[]", dict: ".NAME"}.get(get_origin(annotation), "")
    for argument in get_args(annotation):
        yield from models_in(argument, path + step)


def kind_of(annotation: Any, marks: tuple[Any, ...] = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return kind_of(arguments[0], (*arguments[1:], *marks))
    if origin in (Union, UnionType):
        kinds = (kind_of(each, marks) for each in arguments if each is not NoneType)
        return " or ".join(dict.fromkeys(kinds))
    if origin is Literal:
        return code(map(_spelled, arguments))
    if origin is list:
        item = kind_of(arguments[0])
        return f"list of {item}" if item.startswith("`") else "list"
    if origin is dict:
        return f"map by {kind_of(arguments[0])}" if get_origin(arguments[0]) is Literal else "map"
    if is_model(annotation):
        return f"map, or its `{key}`" if (key := getattr(annotation, "short_key", None)) else "map"
    return _scalar(annotation, marks)


def _scalar(annotation: Any, marks: tuple[Any, ...]) -> str:
    for mark in marks:
        if isinstance(choice := getattr(mark, "func", None), values.Choice):
            return code(choice.choices)
    with_unit = (word for alias, word in _WITH_UNITS if get_args(alias)[-1] in marks)
    word = next(with_unit, _PLAIN[annotation])
    bounds = [b for m in marks for b in (m.metadata if isinstance(m, FieldInfo) else [m])]
    low, above, high = (
        [getattr(each, side) for each in bounds if hasattr(each, side)]
        for side in ("ge", "gt", "le")
    )
    most = _number(min(high)) if high and min(high) < _NO_REAL_LIMIT else None
    if above:
        return f"{word} over {_number(max(above))}" + (f", to {most}" if most else "")
    if most:
        return f"{word}, {_number(max(low))} to {most}"
    return f"{word} from {_number(max(low))}" if low and max(low) and word != "size" else word


def _number(number: float) -> str:
    return f"{number:,f}".rstrip("0").rstrip(".")


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return json.dumps(value) if isinstance(value, bool) else str(value)


def default_of(model: type[BaseModel], name: str) -> str:
    field = model.model_fields[name]
    if field.is_required():
        return "required"
    value = getattr(model, "defaults", {}).get(name, field.get_default(call_default_factory=True))
    if value in (None, [], {}) or any(models_in(field.annotation)):
        return ""
    return f"`{_spelled(value)}`"
