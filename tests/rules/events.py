"""An event of any type, made up from its own definition."""

from functools import cache

from skybus_shared.contracts.events import catalogue

MOMENT = "2030-01-31T18:00:00Z"
_PLAIN = {"string": "7", "integer": 7, "number": 7, "boolean": False, "array": [], "null": None}
_NEEDED = {"budget": {"gpus": 8}}


def sample(kind, *, owner="ann", workspace="default", **data):
    model, schema = _definition(kind.partition(".")[0])
    made = _value(schema, schema["$defs"])
    whose = {"owner": owner, "workspace": workspace}
    made["data"] |= whose | _NEEDED.get(model.noun, {}) | data
    return model.model_validate(made | whose | {"type": f"skybus.{kind}"})


@cache
def _definition(noun):
    model = next(each for each in catalogue() if each.noun == noun)
    return model, model.model_json_schema()


def _value(schema, definitions):
    if "$ref" in schema:
        return _value(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _value(schema["anyOf"][-1], definitions)
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        required = schema.get("required", ())
        return {name: _value(schema["properties"][name], definitions) for name in required}
    return MOMENT if schema.get("format") == "date-time" else _PLAIN[schema["type"]]
