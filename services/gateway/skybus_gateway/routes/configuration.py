"""The route that shows what a task's `config` comes to, and why."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field, JsonValue

from skybus_gateway.api.context import Reading
from skybus_gateway.api.tasks import TaskBody, task_route
from skybus_gateway.policy.fixing import locked_in, with_servers_layers
from skybus_shared.spec import Layer
from skybus_shared.spec.layers import LayerKind, Settings, leaves, merged, origins

router = APIRouter(prefix="/v1", tags=["server"])


class SettingSource(BaseModel):
    layer: LayerKind
    filename: str | None


class Setting(BaseModel):
    task: int = Field(description="Its index in the file.")
    key: str
    value: JsonValue
    sources: list[SettingSource] = Field(description="Several, if it is a list that they add to.")


class Configuration(BaseModel):
    settings: list[Setting]
    locked: list[str] = Field(description="Settings that no client may give.")
    has_policy: bool = Field(description="Whether an admin policy may yet change the task.")


@task_route(router, "/config")
async def explain_config(call: Reading, body: TaskBody) -> Configuration:
    """Each setting once all the layers are merged, and the layer that it comes from."""
    config, workspace = call.gateway.config.current(), call.caller.workspace
    # Not `load`: this is how a user finds the layer behind what a shared server refuses.
    loaded = await asyncio.to_thread(lambda: with_servers_layers(body.parse(), config, workspace))
    return Configuration(
        settings=[each for pair in enumerate(loaded.layers) for each in _settings(*pair)],
        locked=locked_in(config, workspace),
        has_policy=config.admin_policy is not None,
    )


def _settings(task: int, layers: list[Layer]) -> list[Setting]:
    whole: Settings = {}
    for layer in layers:
        whole = merged(whole, layer.settings)
    givers = origins(layers)
    return [
        Setting(
            task=task,
            key=".".join(path),
            value=value,
            sources=[
                SettingSource(layer=each.kind, filename=each.filename) for each in givers[path]
            ],
        )
        for path, value in sorted(leaves(whole), key=lambda leaf: leaf[0])
    ]
