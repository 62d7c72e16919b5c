"""The AsyncAPI document, made from the events' own definitions."""

import inspect
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from skybus_shared.contracts.base import Event
from skybus_shared.contracts.events import catalogue
from skybus_shared.runtime.topology import PUBLIC_EVENTS

_MODE: JsonSchemaMode = "serialization"
_ABOUT = (
    "Each message is a CloudEvent 1.0 in JSON, whose `data` is the entity's whole state. "
    "Events may repeat and overtake each other: drop repeats by `id`, and order those of one "
    "`subject` by `entityversion`. Fields and verbs may be added under the same `dataschema`."
)


class _AsSent(GenerateJsonSchema):
    """A field with a default is always sent too."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return True

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def document(version: str, gateway: tuple[str, str], nats_host: str) -> dict[str, Any]:
    """`gateway` is its scheme and its host."""
    events = catalogue()
    subjects = {event.noun: _subject(event) for event in events}
    stream = {
        "address": "/v1/events",
        "description": "Server-sent events. /openapi.json has the route's options.",
        "servers": [_ref("servers", "gateway")],
        "messages": {event.noun: _ref("components/messages", event.noun) for event in events},
    }
    channels = subjects | {"all": stream}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Skybus events", "version": version, "description": _ABOUT},
        "defaultContentType": "application/cloudevents+json",
        "servers": {
            "nats": {
                "host": nats_host,
                "protocol": "nats",
                "description": f"Read the JetStream stream {PUBLIC_EVENTS} with a pull consumer.",
                "security": [{"type": "userPassword"}],
            },
            "gateway": {
                "host": gateway[1],
                "protocol": gateway[0],
                "security": [{"type": "http", "scheme": "bearer"}],
            },
        },
        "channels": channels,
        "operations": {
            f"send_{name}": {"action": "send", "channel": _ref("channels", name)}
            for name in channels
        },
        "components": {
            "messages": {event.noun: _message(event) for event in events},
            "schemas": _schemas(),
        },
    }


def _subject(event: type[Event]) -> dict[str, Any]:
    return {
        "address": event.route.replace("*", "{verb}"),
        "parameters": {"verb": {"enum": [name.rpartition(".")[2] for name in event.types]}},
        "servers": [_ref("servers", "nats")],
        "messages": {event.noun: _ref("components/messages", event.noun)},
    }


def _message(event: type[Event]) -> dict[str, Any]:
    return {
        "name": event.__name__,
        "summary": inspect.cleandoc(event.__doc__ or ""),
        "correlationId": {"location": "$message.payload#/subject"},
        "payload": _ref("components/schemas", event.__name__),
    }


@cache
def _schemas() -> dict[str, Any]:
    _, whole = models_json_schema(
        [(event, _MODE) for event in catalogue()],
        ref_template="#/components/schemas/{model}",
        schema_generator=_AsSent,
    )
    schemas: dict[str, Any] = whole["$defs"]
    for event in catalogue():
        fields = schemas[event.__name__]["properties"]
        fields["type"]["enum"] = list(event.types)
        fields["dataschema"] = {"type": "string", "const": event.schema_name}
    return schemas


def _ref(section: str, name: str) -> dict[str, str]:
    return {"$ref": f"#/{section}/{name}"}
