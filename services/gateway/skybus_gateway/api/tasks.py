"""How a task arrives: as JSON, or as the task file itself with its options in the query."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, model_validator

from skybus_gateway import isolation
from skybus_gateway.api import versioning
from skybus_gateway.api.context import Call
from skybus_gateway.policy.fixing import with_servers_layers
from skybus_gateway.translation.credentials import protect
from skybus_shared import spec
from skybus_shared.contracts.attempts import Program
from skybus_shared.contracts.base import Refusal
from skybus_shared.manifest import DIGEST_PATTERN

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
Digest = Annotated[str, Field(pattern=DIGEST_PATTERN)]
FreeOnly = Annotated[bool, Field(description="Switch on nothing that costs money.")]
_OF_THE_CALL = ("workspace", "wait")  # The options that are not about the task.
_ALSO_YAML: dict[str, Any] = {
    "requestBody": {
        "description": "JSON, or the task file itself. With a file, the other fields and the "
        "overrides go in the query, as in `?cluster=dev&gpus=H100:1&env=EPOCHS=3`.",
        "content": {"application/yaml": {"schema": {"type": "string"}}},
    }
}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_unused_novelties(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {k: v for k, v in given.items() if k in known or not versioning.may_ignore(v)}

    # The admin policy neither sees nor changes these. `free_only` is the user's consent to pay.
    withheld: ClassVar[frozenset[str]] = frozenset(["free_only"])

    def as_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.withheld))


class TaskBody(Body):
    withheld = Body.withheld | {
        *("task", "task_base64", "command", "filename", "overrides", "layers", "uploads")
    }

    task: str | None = Field(default=None, description="A task file's text.")
    task_base64: Base64Bytes | None = Field(default=None, description="Or its bytes, as saved.")
    command: str | None = Field(default=None, description="Or just a shell command.")
    filename: str | None = Field(default=None, max_length=4096, description="For messages.")
    overrides: spec.Overrides = spec.Overrides()
    layers: list[spec.FileLayer] = Field(
        default=[], max_length=20, description="Files of settings, for each task's `config`."
    )
    uploads: dict[str, Digest] = Field(
        default={}, description="The digest of a manifest, for each local path as it is written."
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.task, self.task_base64, self.command].count(None) != 2:
            raise ValueError("give exactly one of task, task_base64 and command")
        return self

    async def load(self, call: Call) -> spec.Loaded:
        """With every layer of its `config`, and yet to be put to the admin policy."""
        config = call.gateway.config.current()

        def load() -> spec.Loaded:
            theirs = protect(self.parse())
            whole = with_servers_layers(theirs, config, call.caller.workspace)
            if call.gateway.service.settings.is_shared:  # What the admin supplies is allowed.
                isolation.check(theirs.workload, config, call.caller.workspace)
            return whole

        return await asyncio.to_thread(load)

    def parse(self) -> spec.Loaded:
        """All that the client has asked for, and no more."""
        if self.command is not None:
            return spec.load_command(self.command, self.overrides, layers=self.layers)
        source = self.task or self.task_base64 or ""
        return spec.load(source, self.overrides, filename=self.filename, layers=self.layers)


async def check_uploads(call: Call, *programs: Program) -> None:
    for upload in dict.fromkeys(upload for program in programs for upload in program.uploads):
        await call.gateway.uploads.manifests.require_whole(call.caller.workspace, upload)


def task_route(router: APIRouter, path: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
    """Like `router.post`, for a route whose body is a TaskBody."""

    def add(endpoint: Endpoint) -> Endpoint:
        router.add_api_route(
            path,
            endpoint,
            methods=["POST"],
            route_class_override=_TaskFileRoute,
            openapi_extra=_ALSO_YAML,
            **options,
        )
        return endpoint

    return add


class _TaskFileRoute(APIRoute):
    """Rewrites a posted task file as the JSON body that says the same."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_either(request: Request) -> Response:
            media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if media_type == "application/json":
                return await handle(request)
            body = json.dumps(_as_json(await request.body(), request)).encode()
            headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
            request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            left = [pair for pair in request.query_params.multi_items() if pair[0] in _OF_THE_CALL]
            request.scope["query_string"] = urlencode(left).encode()

            async def receive() -> dict[str, Any]:
                return {"type": "http.request", "body": body}

            return await handle(Request(request.scope, receive))

        return handle_either


def _as_json(task_file: bytes, request: Request) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    body: dict[str, Any] = {"task_base64": base64.b64encode(task_file).decode()}
    for key, value in request.query_params.multi_items():
        if key in ("secret", "secrets", "tls_key"):
            hint = "Put them in the file's `secrets`, or post JSON with `overrides.secrets`."
            raise Refusal("invalid", "Secrets may not go in a URL, which proxies log.", hint)
        if key == "env":
            name, equals, text = value.partition("=")
            if not equals:
                raise Refusal("invalid", "env needs a name and a value, as in `env=EPOCHS=3`.")
            overrides.setdefault(key, {})[name] = text
        elif key in ("ports", "config"):
            overrides.setdefault(key, []).append(value)
        elif key not in _OF_THE_CALL:
            (overrides if key in spec.Overrides.model_fields else body)[key] = value
    return body | {"overrides": overrides}
