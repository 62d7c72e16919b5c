"""Series for things that users name, whose number nothing else would bound."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from prometheus_client import Gauge

Thing = TypeVar("Thing")
Labels = tuple[str, ...]

OTHERS = "(others)"  # No name may have brackets.


def with_names(
    things: Iterable[Thing], name: Callable[[Thing], str], most: int
) -> Iterator[tuple[str, Thing]]:
    """The first `most` keep their names, and the rest share one."""
    for index, thing in enumerate(things):
        yield name(thing) if index < most else OTHERS, thing


def show_only(gauge: Gauge, values: Mapping[Labels, float]) -> None:
    """So the series of what is gone go too."""
    gauge.clear()
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
