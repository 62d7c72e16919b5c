"""Lays a user's part of a manifest over ours. Pure."""

from typing import Any

Json = dict[str, Any]

CONTAINER = "skybus"
_OUR_CONTAINER = (None, CONTAINER, "ray-node")  # The last is SkyPilot's name for it.


def merged(base: Json, over: Json) -> Json:
    """Maps are merged and lists are joined. A list's item takes the place of its namesake."""
    result = dict(base)
    for key, value in over.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            result[key] = merged(old, value)
        elif isinstance(old, list) and isinstance(value, list) and key not in ("command", "args"):
            result[key] = _joined(key, old, value)
        else:
            result[key] = value
    return result


def _joined(key: str, old: list[Any], new: list[Any]) -> list[Any]:
    result = list(old)
    for item in new:
        names = [_name(key, each) for each in result]
        if (name := _name(key, item)) is None or name not in names:
            result += [item] * (item not in result)
        elif key.lower().endswith("containers"):
            result[names.index(name)] = merged(result[names.index(name)], item) | {"name": name}
        else:
            result[names.index(name)] = item
    return result


def _name(key: str, item: Any) -> Any:
    if not isinstance(item, dict):
        return None
    name = item.get("mountPath" if key == "volumeMounts" else "name")
    return CONTAINER if key == "containers" and name in _OUR_CONTAINER else name
