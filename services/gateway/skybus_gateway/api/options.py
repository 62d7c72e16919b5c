"""Refuses query options that a route does not take, which FastAPI would drop in silence."""

from collections.abc import Iterator

from fastapi.dependencies.models import Dependant
from fastapi.requests import HTTPConnection

from skybus_gateway.api import versioning
from skybus_shared.contracts.base import Refusal


def refuse_unknown(connection: HTTPConnection) -> None:
    route = connection.scope["route"]
    known = sorted(set(_options(route.dependant)))
    for name, value in connection.query_params.multi_items():
        if name not in known and not versioning.may_ignore(value):
            hint = f"It takes {', '.join(known)}."
            if getattr(route, "body_field", None):
                hint += " Its other options go in the JSON body."
            raise Refusal("invalid", f"This call takes no {name[:100]!r} in the query.", hint)


def _options(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for dependency in dependant.dependencies:
        yield from _options(dependency)
