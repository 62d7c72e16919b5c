"""reference/api.md, from the gateway's routes and its OpenAPI document."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastapi.routing import APIWebSocketRoute, iter_route_contexts

from docs.generator.markdown import code, described, document, table
from skybus_gateway.api.problems import STATUSES
from skybus_gateway.app import build_app
from skybus_shared.home import Home
from skybus_shared.runtime.settings import Settings

_ABOUT = """\
Every route under `/v1`. [The REST API](../api.md) has the rules: writes, lists, errors and limits.
The gateway's `/openapi.json` has the fields of each body and answer, and the type of each option.

*Role* is the least that a caller needs; some options, and others' things, need more.
A route that acts in a workspace also takes `workspace`.\
"""
_TITLES = {"ssh": "SSH", "sockets": "WebSockets", "jobs": "Jobs on a cluster"}
_ROLES = {"read": "viewer", "write": "user", "administer": "admin"}
# Nothing is started, so nothing connects.
_UNUSED = {
    "SKYBUS_NATS_URL": "nats://127.0.0.1:1",
    "SKYBUS_DATABASE_URL": "postgresql://none@127.0.0.1:1/none",
}


def page() -> str:
    blocks = [_ABOUT]
    for tag, rows in _routes().items():
        heads = "Route", "Role", "Does", "Query", "Body → answer"
        blocks += f"## {_TITLES.get(tag, tag.capitalize())}", table(heads, rows)
    codes = defaultdict(list)
    for name, status in STATUSES.items():
        codes[status].append(name)
    errors = [(str(status), code(names)) for status, names in sorted(codes.items())]
    blocks += "## Error codes", table(("Status", "`code`"), errors)
    return document("API reference", blocks)


def unstarted_api() -> Any:
    return build_app(Settings(Home(Path("/nonexistent")), "docs", _UNUSED)).api


def _routes() -> dict[str, list[tuple[str, ...]]]:
    api = unstarted_api()
    paths, by_tag = api.openapi()["paths"], defaultdict(list)
    for route in iter_route_contexts(api.routes):
        if isinstance(route.original_route, APIWebSocketRoute):
            about = described(route.path, route.endpoint.__doc__)
            query = code(option.alias for option in route.dependant.query_params)
            by_tag["sockets"].append((f"`{route.path}`", _role(route), about, query, ""))
        for method, operation in paths.get(route.path_format, {}).items():
            if operation["operationId"] == route.name:
                name = f"{method.upper()} {route.path_format}"
                by_tag[operation["tags"][0]].append((f"`{name}`", _role(route), *_cells(operation)))
    return by_tag


def _role(route: Any) -> str:
    def actions(dependant: Any) -> Iterator[str]:
        for inner in dependant.dependencies:
            yield from [inner.call.action] if hasattr(inner.call, "action") else actions(inner)

    return _ROLES[next(actions(route.dependant))]


def _cells(operation: dict[str, Any]) -> tuple[str, str, str]:
    about = described(operation["operationId"], operation.get("description"))
    answers = [each for status, each in operation["responses"].items() if status.startswith("2")]
    body, answer = _content(operation.get("requestBody", {})), _content(answers[0])
    options = (each["name"] for each in operation.get("parameters", ()) if each["in"] == "query")
    query = code(name for name in options if name != "workspace")
    return about, query, f"{body} → {answer}" if body else answer


def _content(part: dict[str, Any]) -> str:
    kinds = []
    for media_type, content in part.get("content", {}).items():
        schema = content.get("schema", {})
        inner = (schema.get("anyOf") or [schema.get("items", schema)])[0]
        name = inner.get("$ref", "").rpartition("/")[2]
        if name.startswith("Page_"):
            kinds.append(f"page of {name.removeprefix('Page_').rstrip('_')}")
        elif name:
            kinds.append(f"list of {name}" if "items" in schema else name)
        else:
            kinds.append(f"`{media_type}`")
    return " or ".join(kinds)
