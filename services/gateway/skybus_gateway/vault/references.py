"""Gives a task the stored secrets that it names, as if they had come with it. Pure."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import SecretStr

from skybus_gateway.vault.stored import SCOPES, Scope
from skybus_shared.contracts.attempts import secret_file_name
from skybus_shared.contracts.base import Refusal
from skybus_shared.spec import Loaded, ManagedSecret

Stored = Mapping[tuple[Scope, str], SecretStr | None]
_MOST_NAMED = 10


def names_in(loaded: Loaded) -> set[str]:
    return {each.name for task in loaded.workload.tasks for each in task.managed_secrets}


def resolve(loaded: Loaded, stored: Stored) -> Loaded:
    secrets, tasks = dict(loaded.secrets), []
    missing: list[ManagedSecret] = []
    for task in loaded.workload.tasks:
        names = list(task.secrets)
        for reference in task.managed_secrets:
            is_given = reference.name in task.secrets  # For this launch, in the stored one's place.
            value = loaded.secrets[reference.name] if is_given else _look_up(reference, stored)
            if value is None:
                missing.append(reference)
                continue
            names.append(name := _name_for(reference))
            if secrets.setdefault(name, value) != value:
                detail = f"The secret {reference.name} has another value in another task."
                raise Refusal("invalid-task", detail, "Give it one source, or two names.")
        tasks.append(task.model_copy(update={"secrets": names, "managed_secrets": []}))
    if missing:
        raise _not_stored(missing)
    return replace(
        loaded, workload=loaded.workload.model_copy(update={"tasks": tasks}), secrets=secrets
    )


def _look_up(reference: ManagedSecret, stored: Stored) -> SecretStr | None:
    for scope in [reference.scope] if reference.scope else SCOPES:
        if (scope, reference.name) in stored:
            if (value := stored[scope, reference.name]) is None:
                detail = f"The stored secret {scope}.{reference.name} was lost with its key."
                hint = f"Set it again: `skybus secrets set {scope}.{reference.name}`."
                raise Refusal("conflict", detail, hint)
            return value
    return None


def _name_for(reference: ManagedSecret) -> str:
    name, path = reference.name, reference.mount_path
    if path is None:
        if not name.isidentifier():
            detail = f"The stored secret {name} cannot be a variable, as that is not a name of one."
            raise Refusal("invalid-task", detail, "Give it a mount_path, in managed_secrets.")
        return name
    if path.strip().rpartition("/")[2] in ("", ".", "..", "~") or "\0" in path:
        detail = f"managed_secrets: the mount_path of {name} is not the path of a file."
        raise Refusal("invalid-task", detail, "Write one like ~/.netrc.")
    return secret_file_name(name, path)


def _not_stored(missing: list[ManagedSecret]) -> Refusal:
    written = list(dict.fromkeys(".".join(filter(None, (m.scope, m.name))) for m in missing))
    named = ", ".join(written[:_MOST_NAMED]) + (" and others" if written[_MOST_NAMED:] else "")
    hint = (
        f"Store it with `skybus secrets set {written[0]}`, or pass `--secret {missing[0].name}`. "
        "`skybus secrets list` shows those that you can use."
    )
    return Refusal("invalid-task", f"No secret is stored as {named}.", hint)
