"""The kinds of value that a task file holds. Scalars arrive as text, from YAML and flags alike."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    PlainSerializer,
    Tag,
    model_validator,
)

from skybus_shared.spec.errors import Invalid, did_you_mean, quote
from skybus_shared.spec.tree import typed

NUMBER = r"([0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(rf"{NUMBER} ?(?:([kmgtp])i?b?)?", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(rf"{NUMBER} ?([smhdw])?", re.IGNORECASE | re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NAME = re.compile(r"[a-zA-Z0-9]+([._-]{1,2}[a-zA-Z0-9]+)*")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


class Section(BaseModel):
    """A map in a task file. A key that is absent or left blank reads as None, or as empty."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,
    )

    defaults: ClassVar[dict[str, Any]] = {}  # What applies where nothing is written.
    short_key: ClassVar[str | None] = None  # The key that a lone value stands for.
    other_keys: ClassVar[tuple[str, ...]] = ()  # In the file, but read into other fields.
    derived_keys: ClassVar[tuple[str, ...]] = ()  # Fields that a file cannot set.

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: object) -> object:
        if cls.short_key and isinstance(data, str):
            return {cls.short_key: data}
        if not isinstance(data, dict):
            return data
        known = cls.model_fields
        return {key: value for key, value in data.items() if value is not None or key not in known}

    def with_defaults(self) -> Self:
        unset = {key: value for key, value in self.defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def whole(number: float) -> int | float:
    return int(number) if number == int(number) else number


def plain(number: float) -> str:
    return f"{number:.9f}".rstrip("0").rstrip(".")


def scalar(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise Invalid(f"expected one value, found {quote(value)}")
    return str(value).strip()


def gigabytes(value: object) -> float:
    """Every unit is a power of 1024, however it is spelled."""
    match = _SIZE.fullmatch(scalar(value))
    if not match:
        raise Invalid(f"{quote(value)} is not a size", "Write 16, 16GB or 1.5TB.")
    size = float(match[1]) * 1024.0 ** ("kmgtp".index((match[2] or "g").lower()) - 2)
    if size > 10**9:
        raise Invalid(f"{quote(value)} is too large", "A number with no unit is in GB.")
    return size


def _disk_gigabytes(value: object) -> int:
    if not (size := math.ceil(gigabytes(value))):
        raise Invalid("must be at least 1 GB")
    return size


def duration(unit: str) -> Callable[[object], float]:
    """A parser whose bare numbers, and results, are in the given unit."""

    def read(value: object) -> float:
        if isinstance(value, int | float):
            return value
        match = _DURATION.fullmatch(scalar(value))
        if not match:
            raise Invalid(f"{quote(value)} is not a duration", "Write 30s, 10m, 2h, 1d or 1w.")
        return float(match[1]) * _SECONDS[(match[2] or unit).lower()] / _SECONDS[unit]

    return read


class Choice:
    """Accepts any case, and gives the spelling listed."""

    def __init__(self, choices: tuple[str, ...]) -> None:
        self.choices = choices

    def __call__(self, text: str) -> str:
        for choice in self.choices:
            if choice.lower() == text.lower():
                return choice
        cause = f"{quote(text)} is not one of {', '.join(self.choices)}"
        raise Invalid(cause, did_you_mean(text, self.choices))


def one_of(*choices: str) -> AfterValidator:
    return AfterValidator(Choice(choices))


def is_name(text: str) -> bool:
    return len(text) <= 255 and _NAME.fullmatch(text) is not None


def _name(text: str) -> str:
    if not is_name(text):
        raise Invalid(
            f"{quote(text)} is not a valid name",
            "Use up to 255 letters and digits, joined by '.', '_' or '-'.",
        )
    return text


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _shape(value: object) -> str:
    return "<map>" if isinstance(value, dict | BaseModel) else "<other>"


# A union chosen by shape fails with one error, not with one for each of its members.
BY_SHAPE, IF_MAP, OTHERWISE = Discriminator(_shape), Tag("<map>"), Tag("<other>")
ONE_OR_MANY = BeforeValidator(_listed)

Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Amount = Annotated[float, Field(ge=0, le=10**12), AfterValidator(whole), PlainSerializer(whole)]
Seconds = Annotated[Amount, Field(le=10**9), BeforeValidator(duration("s"))]
Minutes = Annotated[Amount, BeforeValidator(duration("m"))]
Duration = Annotated[Seconds, Field(gt=0)]
DiskSize = Annotated[int, Field(ge=1), BeforeValidator(_disk_gigabytes)]
DiskTier = Annotated[str, one_of("low", "medium", "high", "ultra", "best")]
FreeValue = Annotated[JsonValue, BeforeValidator(lambda value: typed(value))]
FreeMap = dict[str, FreeValue]  # Handed to another system, which gives it meaning.
