"""Every route of the gateway, and a way to call each as anyone."""

import re
from dataclasses import dataclass

from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from skybus_gateway.app import build_app
from skybus_shared.runtime.settings import Settings


@dataclass(frozen=True)
class Route:
    name: str
    method: str  # Or WS.
    path: str
    in_workspace: bool

    def status(self, http, names, body=None, **query):
        """Parts of the path that `names` lacks get a value of the right form."""
        parts = {"digest": "0" * 64, "token_id": "0" * 12, **names}
        usual = {"name": "nothing", "user": "nobody", "cloud": "none", "request_id": "0" * 32}
        path = re.sub(r"{(\w+)}", lambda m: str(parts.get(m[1], usual.get(m[1], 9999))), self.path)
        if self.method != "WS":
            with http.stream(self.method, path, params=query, json=body) as response:
                return response.status_code
        url = http.build_request("GET", path, params=query).url.copy_with(scheme="ws")
        headers = {name: http.headers[name] for name in ["authorization"] if name in http.headers}
        try:
            with connect(str(url), additional_headers=headers, proxy=None):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code


def documented(bus):
    return [
        Route(
            operation["operationId"],
            method.upper(),
            path,
            "workspace" in [each["name"] for each in operation.get("parameters", [])],
        )
        for path, operations in bus.http.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    ]


def undocumented(bus):
    """WebSockets, which OpenAPI cannot describe, and whatever is hidden from it."""
    api = build_app(Settings(bus.home, "unused", bus.backends.environment())).api
    known = {(route.method, route.path) for route in documented(bus)}
    return [
        Route(route.name, method, route.path, True)
        for route in iter_route_contexts(api.routes)
        for method in getattr(route, "methods", None) or ["WS"]
        if (method, route.path) not in known and method != "HEAD"
    ]
