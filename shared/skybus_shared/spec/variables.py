"""A task's `envs`, `matrix` and `secrets`, and their substitution into other values.

No message here quotes anything under `secrets` but a valid name: a slip such as `TOKEN=value`
puts the secret where the name should be.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from skybus_shared.spec.checking import dotted
from skybus_shared.spec.errors import quote
from skybus_shared.spec.overrides import Overrides, flag
from skybus_shared.spec.reader import spelling
from skybus_shared.spec.report import Report
from skybus_shared.spec.task import ManagedSecret
from skybus_shared.spec.tree import Bare, Map, Mark, Seq

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_USE = re.compile(rf"\$(?:({_NAME})|\{{({_NAME})(?::-([^${{}}]*))?\}})")
_REFERENCE = re.compile(r"(?:secrets:)?(?:(personal|workspace|global)\.)?([\w.-]+)", re.ASCII)
_NAME_HINT = "Write 'NAME: value', with letters, digits and '_' in the name and no digit first."
_REGISTRY_LOGIN = {f"SKYPILOT_DOCKER_{part}" for part in ("USERNAME", "PASSWORD", "SERVER")}


def fill_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """Replace the `${NAME}` that loading left in place of each secret."""
    return re.sub(rf"\$\{{({_NAME})\}}", lambda use: secrets.get(use[1], use[0]), text)


@dataclass(repr=False)
class Variables:
    envs: dict[str, str] = field(default_factory=dict)
    matrix: dict[str, list[str]] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    stored: dict[str, ManagedSecret] = field(default_factory=dict)

    def is_secret(self, name: str) -> bool:
        return name in self.secrets or name in self.stored

    def is_used_in(self, value: object) -> bool:
        known = {*self.envs, *self.matrix, *self.secrets, *self.stored}
        return not known.isdisjoint(_names_in(value))

    def swept_in(self, value: object) -> list[str]:
        """The matrix's variables that a value uses."""
        return sorted(self.matrix.keys() & _names_in(value)) if self.matrix else []

    def substitute(self, value: object, mark: Mark, report: Report) -> Any:
        """A copy with envs filled in, in keys and values, and each secret as `${NAME}`."""
        if isinstance(value, Seq):
            pairs = zip(value, value.marks, strict=True)
            return Seq((self.substitute(item, at, report), at) for item, at in pairs)
        if isinstance(value, Map):
            filled = Map(value.mark)
            for written, item in value.items():
                at = value.marks[written]
                if (key := self.substitute(written, at, report)) in filled:
                    report.refuse(at, f"duplicate key {quote(key)} once variables are filled in")
                filled.put(key, self.substitute(item, at, report), at)
            return filled
        if not isinstance(value, str) or "$" not in value:
            return value

        def fill(use: re.Match[str]) -> str:
            name, fallback = use[1] or use[2], use[3]
            if self.is_secret(name):
                return f"${{{name}}}"
            text = self.envs.get(name, use[0])
            if fallback is not None and not self.envs.get(name):
                text = fallback
            report.spend(len(text), mark)
            return text

        return _USE.sub(fill, value)


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _names_in(item)
    else:
        yield from (use[1] or use[2] for use in _USE.finditer(str(value)))


def read_variables(document: Map, overrides: Overrides, report: Report) -> Variables:
    found = Variables()
    _read_secrets(document, overrides, found, report)
    _read_matrix(document, overrides, found, report)
    envs = _section(document, "envs", report)
    for name, given in overrides.env.items():
        envs.put(name, given, flag("env"))
    for name, value, mark in _entries(envs, "envs", report):
        if name in found.matrix:
            continue
        if found.is_secret(name):
            if value is not None and mark.flag and name not in overrides.secrets:
                found.secrets[name] = value
                report.warn(mark, f"{name} is a secret in the file, and is kept as one")
            elif value and name not in overrides.secrets:
                report.warn(mark, f"{name} is in both envs and secrets; the secret is used")
        elif value is None:
            hint = f"Pass --env {name}=VALUE, or write '' for an empty one."
            report.refuse(mark, f"envs.{name} has no value", hint, f"envs.{name}")
        else:
            found.envs[name] = value
    for name in found.secrets:  # A value given for this launch stands in for the stored one.
        if name in found.stored and not found.stored[name].mount_path:
            del found.stored[name]
    missing = _REGISTRY_LOGIN - {*found.envs, *found.matrix, *found.secrets, *found.stored}
    if missing and missing != _REGISTRY_LOGIN:
        report.warn(document.mark, f"a registry login also needs {' and '.join(sorted(missing))}")
    return found


def _read_matrix(document: Map, overrides: Overrides, found: Variables, report: Report) -> None:
    matrix = _section(document, "matrix", report)
    for name, written, mark in _named(matrix, "matrix", report):
        key = f"matrix.{name}"
        given = overrides.env.get(name, written)
        values = given if isinstance(given, Seq) else Seq([] if given is None else [(given, mark)])
        if found.is_secret(name):
            report.refuse(mark, f"{key}: this is a secret's name", "Rename one of them.", key)
            continue
        if isinstance(given, Bare) and "," in given:
            hint = "For several, put them in [brackets]; for one, in quotes."
            report.warn(mark, f"{key} is one value, commas and all", hint)
        if not values:
            report.refuse(mark, f"{key} has no values", "Write, say, [1, 2, 4].", key)
        for value, at in zip(values, values.marks, strict=True):
            if not isinstance(value, str):
                hint = "Put it in quotes to pass it as text."
                report.refuse(at, f"{key}: expected one value, found {quote(value)}", hint, key)
        found.matrix[name] = [str(value) for value in values if isinstance(value, str)] or [""]


def _read_secrets(document: Map, overrides: Overrides, found: Variables, report: Report) -> None:
    references: list[tuple[object, Mark]] = []
    for key in ("managed_secrets", "secrets"):
        if isinstance(items := document.get(key), Seq):
            for item, mark in zip(items, items.marks, strict=True):
                # Under `secrets`, a word without the prefix may well be a value.
                named = key == "managed_secrets" or str(item).startswith("secrets:")
                references.append((item if named else None, mark))
        elif key == "managed_secrets" and items is not None:
            report.refuse(document.marks[key], f"{key}: expected a list of names", key=key)
    is_list = isinstance(document.get("secrets"), Seq)
    secrets = Map(document.mark) if is_list else _section(document, "secrets", report)
    for name in [name for name in secrets if name.startswith("secrets:") and not secrets[name]]:
        references.append((name, secrets.marks[name]))
        del secrets[name]
    for name, secret in overrides.secrets.items():
        secrets.put(name, secret.get_secret_value(), flag("secrets"))
    for name, value, _ in _entries(secrets, "secrets", report):
        if value is None:
            found.stored[name] = ManagedSecret(name=name)
        else:
            found.secrets[name] = value
    for item, mark in references:
        if reference := _reference(item):
            found.stored[reference.name] = reference
        else:
            hint = "Write '- secrets:NAME', or in managed_secrets '- NAME: {mount_path: PATH}'."
            report.refuse(mark, "not a reference to a stored secret", hint, "secrets")


def _reference(item: object) -> ManagedSecret | None:
    path = None
    if isinstance(item, Map) and len(item) == 1:
        [(item, options)] = item.items()
        if options is not None:
            if not isinstance(options, Map) or set(options) - {"mount_path"}:
                return None
            path = options.get("mount_path")
    match = _REFERENCE.fullmatch(item) if isinstance(item, str) else None
    if not match or not isinstance(path, str | None):
        return None
    return ManagedSecret.model_validate({"scope": match[1], "name": match[2], "mount_path": path})


def _section(document: Map, key: str, report: Report) -> Map:
    section = document.get(key)
    if isinstance(section, Map):
        return section.overlaid()
    if section:
        report.refuse(document.marks[key], f"{key}: expected a map of names", _NAME_HINT, key)
    return Map(document.mark)


def _named(section: Map, key: str, report: Report) -> Iterator[tuple[str, object, Mark]]:
    for name, value in section.items():
        mark = section.marks[name]
        if len(name) > 255 or not re.fullmatch(_NAME, name):
            subject = f"{dotted((name,))!r} is" if key != "secrets" else "this is"
            place = "" if mark.flag else f"{key}: "
            report.refuse(mark, f"{place}{subject} not a variable's name", _NAME_HINT, key)
        else:
            yield name, value, mark


def _entries(section: Map, key: str, report: Report) -> Iterator[tuple[str, str | None, Mark]]:
    for name, value, mark in _named(section, key, report):
        if isinstance(value, Map | Seq):
            report.warn(mark, f"{key}.{name} is a list or a map, and is passed as text")
            value = spelling(value)
            report.spend(len(value), mark)
        yield name, None if value is None else str(value), mark
