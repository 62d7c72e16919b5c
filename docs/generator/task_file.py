"""reference/task-file.md, from the models that task files are checked against."""

from collections.abc import Iterator

from pydantic import BaseModel

from docs.generator.keys import Key, keys_of, table_of
from docs.generator.markdown import described, document
from skybus_shared import spec
from skybus_shared.spec.loader import FirstDocument

_ABOUT = (
    "Every key. [Task files](../task-file.md) has the rules: how sizes and durations are written, "
    "alternatives, variables and limits. A key is optional unless it says *required*."
)
_SECTIONS: dict[type[BaseModel], tuple[str, str]] = {
    spec.Task: ("Top level", ""),
    spec.Resources: ("resources", "[Plans](../plans.md) says what fits them."),
    spec.Bucket: ("file_mounts", "An entry that is a map. See [Buckets](../buckets.md)."),
    spec.Volume: ("volumes", "An entry. See [Volumes](../volumes.md#in-a-task)."),
    spec.Service: (
        "service",
        "See [Serving](../serving.md) and [The load balancer](../load-balancer.md).",
    ),
    spec.Pool: ("pool", "See [Pools](../pools.md)."),
    spec.TaskConfig: (
        "config",
        "It is merged from [layers](../configuration.md). Maps meant for another system are kept "
        "unchecked, and a launch warns of a key that has no effect where it runs.",
    ),
    FirstDocument: (
        "The first of several documents",
        "One that has only these keys is about [the whole job](../task-file.md#several-tasks).",
    ),
    spec.VolumeFile: ("A volume's file", "For `skybus volumes apply`. Flags replace its keys."),
}
# The loader reads these into other fields, so they have none to hold a description.
_OTHER_KEYS = {
    "schedule": (
        "map, or its `cron`",
        "As in [a first document](#the-first-of-several-documents).",
    ),
    "infra": (
        "text",
        "`CLOUD[/REGION[/ZONE]]`, with `*` for any text: `aws/us-*`, `k8s/CONTEXT`, `ssh/POOL`, "
        "`slurm/CLUSTER/PARTITION`, `local`.",
    ),
    "gpus": ("text, map or list", "Another name for `accelerators`."),
    "any_of": ("list", "[Alternatives](../task-file.md#alternatives), of which the cheapest wins."),
    "ordered": ("list", "Alternatives, in order of preference."),
}
# The loader changes the shape of these before the model sees them.
_WRITTEN_AS = {
    "resources": "map",
    "secrets": "map or list",
    "accelerators": "text, map or list",
    "ports": "text or list",
}


def page() -> str:
    blocks = [_ABOUT]
    for model, (title, about) in _SECTIONS.items():
        blocks += f"## {title}", about, table_of(sorted(_keys(model), key=_is_minor))
    return document("Task file reference", blocks)


def _is_minor(key: Key) -> bool:
    return key.path in _OTHER_KEYS and key.path != "infra"


def _keys(model: type[BaseModel]) -> Iterator[Key]:
    for name in getattr(model, "other_keys", ()):
        kind, meaning = _OTHER_KEYS.get(name, ("", None))
        yield Key(name, kind, "", described(f"{model.__name__}.{name}", meaning))
    is_reshaped = model in (spec.Task, spec.Resources)
    for key in keys_of(model, apart=(*_SECTIONS, spec.ManagedSecret)):
        if model is spec.VolumeFile and key.path.startswith("config."):
            continue
        yield key._replace(kind=_WRITTEN_AS.get(key.path, key.kind)) if is_reshaped else key
