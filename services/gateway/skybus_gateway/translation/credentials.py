"""Keeps a task's credentials out of what is stored, or says where it cannot. Pure."""

import re
from dataclasses import replace

from pydantic import SecretStr

from skybus_shared.contracts.base import Refusal
from skybus_shared.link.images import LOGIN_VARIABLES
from skybus_shared.link.protocol import MIN_MASKED_BYTES
from skybus_shared.spec import GitWorkdir, Loaded

GIT_PASSWORD = "SKYBUS_GIT_URL_PASSWORD"
_REGISTRY_PASSWORD = LOGIN_VARIABLES[-1]
# A password, or a token in the place of the user's name.
_IN_URL = re.compile(r"\w+://(?:[^/:]*:(?P<password>[^/]+)|(?P<token>[^/:]{20,}):?)@")
# What follows the colon is no port, so it is a password that a slash has cut in two.
_SPLIT_PASSWORD = re.compile(r"\w+://[^/:@\[]*:(?![0-9]+/)[^/@]*/.*@")


def protect(loaded: Loaded) -> Loaded:
    short = [
        f"secrets.{name} is under {MIN_MASKED_BYTES} bytes, so it is not masked in the output."
        for name, value in loaded.secrets.items()
        if 0 < len(value.get_secret_value().strip().encode()) < MIN_MASKED_BYTES
    ]
    secrets, tasks = dict(loaded.secrets), []
    for index, task in enumerate(loaded.workload.tasks):
        git = task.workdir
        if isinstance(git, GitWorkdir) and _SPLIT_PASSWORD.match(git.url):
            hint = "Write each / in it as %2F, or give it as the secret GIT_TOKEN."
            raise Refusal("invalid-task", "workdir.url has a password with a / in it.", hint)
        match = _IN_URL.match(git.url) if isinstance(git, GitWorkdir) else None
        if match and isinstance(git, GitWorkdir) and "${" not in match[0]:
            start, stop = match.span(match.lastgroup or 0)
            name = GIT_PASSWORD + (f"_{index}" if index else "")
            secrets[name] = SecretStr(git.url[start:stop])
            url = f"{git.url[:start]}${{{name}}}{git.url[stop:]}"
            changes = {
                "workdir": GitWorkdir(url=url, ref=git.ref),
                "secrets": [*task.secrets, name],
            }
            task = task.model_copy(update=changes)
        if password := task.envs.get(_REGISTRY_PASSWORD):
            secrets[_REGISTRY_PASSWORD] = SecretStr(password)
            envs = {name: value for name, value in task.envs.items() if name != _REGISTRY_PASSWORD}
            names = [*task.secrets, _REGISTRY_PASSWORD]
            task = task.model_copy(update={"envs": envs, "secrets": names})
        tasks.append(task)
    workload = loaded.workload.model_copy(update={"tasks": tasks})
    return replace(loaded, workload=workload, secrets=secrets, warnings=loaded.warnings + short)
