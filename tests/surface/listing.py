"""Lists all that Skybus offers, one promise a line. `make surface` writes it to promised.txt.

What may grow has a line for each part, so an addition changes no line. What a caller must give is
on one line, so that asking for more changes it.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import click
from fastapi.routing import APIWebSocketRoute, iter_route_contexts

import skybus
import skybus.policy
from docs.generator import api, variables
from docs.generator.annotations import default_of, models_in
from docs.generator.clouds import our_providers
from skybus._cli import exits
from skybus._cli.app import ALIASES
from skybus._cli.app import skybus as root_command
from skybus_gateway.api.problems import STATUSES
from skybus_gateway.events import asyncapi
from skybus_provisioner.buckets.settings import StorageSettings
from skybus_shared import spec
from skybus_shared.runtime.config import Config
from skybus_shared.spec.loader import FirstDocument
from tests.surface.job_variables import job_variables
from tests.surface.metrics import metrics

PROMISED = Path(__file__).with_name("promised.txt")
MADE_BY_CALLERS = skybus.Client, skybus.Autostop, skybus.SkybusError
PROTOCOLS = "__iter__", "__enter__"


def offered():
    parts = {"sdk": sdk(), "cli": cli(), "api": routes(), "event": events(), "setting": settings()}
    parts |= {"metric": metrics(), "job variable": job_variables()}
    return {f"{part} {line}" for part, lines in parts.items() for line in lines}


def sdk():
    for module, prefix in (skybus, ""), (skybus.policy, "policy."):
        for name in module.__all__:
            thing = getattr(module, name)
            yield from (of_class if inspect.isclass(thing) else of_function)(prefix + name, thing)


def of_class(name, kind):
    yield name
    yield from (f"{name} is a {b.__name__}" for b in kind.__mro__[1:] if is_public_base(b))
    if kind in MADE_BY_CALLERS:
        yield from of_function(name, kind.__init__)
    if dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    else:
        fields = inspect.get_annotations(kind)
    yield from (f"{name}.{field}: {spelled(each)}" for field, each in fields.items())
    for owner in (each for each in kind.__mro__ if each.__module__.startswith("skybus")):
        for key, member in vars(owner).items():
            if key == "__init__" and not dataclasses.is_dataclass(owner):
                assigned = re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(member))
                yield from (f"{name}.{attribute}" for attribute in assigned)
            elif key in fields or (key.startswith("_") and key not in PROTOCOLS):
                continue
            elif isinstance(member, property):
                yield f"{name}.{key}: {spelled(member.fget.__annotations__['return'])}"
            elif callable(getattr(kind, key)):
                yield from of_function(f"{name}.{key}", getattr(kind, key))
            else:
                yield f"{name}.{key} = {getattr(kind, key)!r}"


def is_public_base(kind):
    return kind.__name__ in skybus.__all__ or kind is TimeoutError


def of_function(name, function):
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    needed = []
    for position, each in enumerate(parameters, 1):
        place = "*, " if each.kind is each.KEYWORD_ONLY else f"{position}: "
        if each.kind is each.VAR_KEYWORD:
            keys = re.findall(r"\w+", str(each.annotation))[-1]  # Each Python prints Unpack anew.
            yield f"{name}(**{keys})"
        elif each.kind is each.VAR_POSITIONAL:
            yield f"{name}({place}*{each.name})"
        elif each.default is each.empty:
            needed.append(place + each.name)
        else:
            yield f"{name}({place}{each.name}={each.default!r})"
    yield f"{name}({', '.join(needed)}) -> {spelled(signature.return_annotation)}"


def spelled(annotation):
    """The same wherever a class is defined, and whether or not the annotation is quoted."""
    text = annotation.__name__ if inspect.isclass(annotation) else str(annotation)
    return re.sub(r"(\w+\.)+(?=\w)", "", text)


def cli():
    yield from of_command("skybus", root_command)
    yield from (f"skybus {alias} is skybus {name}" for alias, name in ALIASES.items())
    codes = {name: code for name, code in vars(exits).items() if isinstance(code, int)}
    yield from (f"exit code {code}: {name}" for name, code in codes.items())


def of_command(path, command):
    needed = [each for each in command.params if each.required]
    yield " ".join([path, *(each.param_type_name.upper() for each in needed)])
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, each in enumerate(arguments, 1):
        yield f"{path}: argument {position}" + "..." * (each.nargs < 0)
        yield from (f"{path}: argument {position} may be {c}" for c in choices_of(each))
    for each in (each for each in command.params if isinstance(each, click.Option)):
        yield from (f"{path}: {line}" for line in of_option(each))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from of_command(f"{path} {name}", command.get_command(context, name))


def of_option(option):
    """Each name stands alone, so that one more changes no line."""
    value = " VALUE" * (not option.is_flag) + "..." * option.multiple
    default = option.default if type(option.default) in (bool, int, str) else None
    for flag in option.opts:
        yield f"{flag}{value}" + f" = {default}" * bool(default) + ", needed" * option.required
        yield from (f"{flag} is {other}" for other in option.opts if flag > other)
        yield from (f"{other} undoes {flag}" for other in option.secondary_opts)
        yield from (f"{flag} may be {choice}" for choice in choices_of(option))


def choices_of(parameter):
    return getattr(parameter.type, "choices", ())


def routes():
    app = api.unstarted_api()
    document = app.openapi()
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, APIWebSocketRoute):
            yield f"WEBSOCKET {route.path}"
            yield from (f"WEBSOCKET {route.path}: {p.alias}" for p in route.dependant.query_params)
        else:
            yield from (f"{method} {route.path_format}" for method in route.methods)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from of_operation(f"{method.upper()} {path}", operation)
    bodies = [o.get("requestBody") for each in document["paths"].values() for o in each.values()]
    yield from of_schemas(document["components"]["schemas"], taken=bodies)
    yield from (f"error {code}: {status}" for code, status in STATUSES.items())


def of_operation(name, operation):
    options = [each for each in operation.get("parameters", ()) if each["in"] != "path"]
    needed = sorted(each["name"] for each in options if each["required"])
    needed += ["a body"] * operation.get("requestBody", {}).get("required", False)
    yield f"{name} is {operation['operationId']}" + f", needs {', '.join(needed)}" * bool(needed)
    for each in options:
        yield from of_value(f"{name} {each['in']} {each['name']}", each["schema"])
    parts = {"takes": operation.get("requestBody", {})}
    parts |= {f"answers {s}": part for s, part in operation["responses"].items() if s != "default"}
    for verb, part in parts.items():
        for media_type, content in part.get("content", {}).items():
            yield f"{name} {verb} {media_type}: {type_of(content.get('schema', {}))}"


def of_schemas(schemas, taken=()):
    parts, inputs = list(taken), set()
    while parts:
        names = set(re.findall(r'/schemas/([^"]+)"', json.dumps(parts.pop()))) - inputs
        inputs |= names
        parts += [schemas[name] for name in names]
    for name, schema in schemas.items():
        yield from (f"{name} may be {value}" for value in values_of(schema))
        for field, value in schema.get("properties", {}).items():
            yield from of_value(f"{name}.{field}", value, with_default=name in inputs)
        if name in inputs:
            yield f"{name} needs {', '.join(sorted(schema.get('required', ()))) or 'nothing'}"


def of_value(name, schema, *, with_default=True):
    default = with_default and schema.get("default")
    is_shown = default and not isinstance(default, dict)
    yield f"{name}: {type_of(schema)}" + f" = {json.dumps(default)}" * bool(is_shown)
    yield from (f"{name} may be {value}" for value in values_of(schema))


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if several := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(sorted(set(map(type_of, several))))
    inner = schema.get("items") or schema.get("additionalProperties")
    kind = schema.get("format") or schema.get("type", "any")
    return f"{kind}[{type_of(inner)}]" if isinstance(inner, dict) else kind


def values_of(schema):
    yield from schema.get("enum", [schema["const"]] if "const" in schema else [])
    for inner in *schema.get("anyOf", ()), *filter(None, [schema.get("items")]):
        yield from values_of(inner)


def events():
    document = asyncapi.document("0", ("http", "localhost"), "localhost")
    yield from (f"on {channel['address']}" for channel in document["channels"].values())
    yield from of_schemas(document["components"]["schemas"])


def settings():
    sections = {name: provider.settings_model for name, provider in our_providers().items()}
    yield from of_keys("config.yaml: ", Config)
    for name, model in (sections | {"storage": StorageSettings}).items():
        yield from of_keys(f"config.yaml: {name}.", model)
    for file, model in ("task", spec.Task), ("job", FirstDocument), ("volume", spec.VolumeFile):
        yield from of_keys(f"{file} file: ", model)
    tables = (table for name, table in vars(variables).items() if name.startswith("OF_"))
    yield from (f"variable {name}" for table in tables for name in table)


def of_keys(prefix, model):
    yield from (prefix + key for key in getattr(model, "other_keys", ()))
    for name, field in model.model_fields.items():
        if name not in getattr(model, "derived_keys", ()):
            path, default = prefix + (field.alias or name), default_of(model, name).strip("`")
            yield f"{path} = {default}" if default else path
            for way, inner in models_in(field.annotation):
                if inner is not spec.TaskConfig or model is spec.Task:  # Listed once.
                    yield from of_keys(f"{path}{way}.", inner)


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(offered())), encoding="utf-8")
