"""Sets one key of a YAML file, and keeps its comments, layout, encoding, mode and links."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from skybus._errors import LocalFileError
from skybus._files import replace_file
from skybus._workspace import ConfigFile
from skybus_shared import spec

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def set_key(path: Path, key: str, value: str) -> None:
    content = ConfigFile("user", path).read()
    try:
        spec.load_workspace(content, filename=str(path))  # For its limits and its messages.
    except spec.SpecError as error:
        raise LocalFileError(str(error), "Nothing was saved.") from None
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise LocalFileError(f"Cannot write {path}: it is read-only, or not a file.")
    for encoding in [_UTF16[content[:2]]] if content[:2] in _UTF16 else ["utf-8", "cp1252"]:
        with suppress(UnicodeError, yaml.YAMLError):
            replace_file(path, _edited(content.decode(encoding), key, value).encode(encoding))
            return
    raise LocalFileError(f"Cannot edit {path} safely.", f"Write `{key}: {value}` in it yourself.")


def _edited(text: str, key: str, value: str) -> str:
    """The first edit that changes that key and nothing else."""
    wanted = (yaml.safe_load(text) or {}) | {key: value}
    for spelling in value, json.dumps(value):
        for edit in _edits(text, key, spelling):
            with suppress(yaml.YAMLError):
                if yaml.safe_load(edit) == wanted:
                    return edit
    raise yaml.YAMLError


def _edits(text: str, key: str, value: str) -> Iterator[str]:
    root, entry = yaml.compose(text, yaml.SafeLoader), f"{key}: {value}"
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    for name, old in pairs:
        if name.value == key:
            yield text[: name.start_mark.index] + entry + text[old.end_mark.index :]
            return
    indent = " " * pairs[0][0].start_mark.column if pairs else ""
    is_ended = text.endswith(("\n", "\r")) or not text.lstrip("\ufeff")
    yield text + ("" if is_ended else newline) + indent + entry + newline
    if isinstance(root, yaml.MappingNode):
        start = root.start_mark.index + bool(root.flow_style)
        after = ", " * bool(pairs) if root.flow_style else newline + indent
        yield text[:start] + entry + after + text[start:]
