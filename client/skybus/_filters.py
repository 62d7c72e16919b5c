"""The filters that the lists of jobs, clusters, pools, services and volumes share."""

from collections.abc import Iterable
from typing import Any, TypedDict


class Filters(TypedDict, total=False):
    search: str | None  # Any part of the name, in any case.
    statuses: Iterable[str]
    owner: str | None


def as_query(filters: Filters, kind: type = Filters) -> dict[str, Any]:
    """A misspelt filter must not widen a list that a script goes on to act on."""
    if unknown := filters.keys() - kind.__annotations__.keys():
        known = ", ".join(kind.__annotations__)
        raise TypeError(f"{min(unknown)!r} is not a filter; the filters are {known}")
    query: dict[str, Any] = dict(filters)
    query["status"] = listed(query.pop("statuses", ()))
    return query


def listed(words: Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
