"""reference/settings.md, from the models of config.yaml and of each provider."""

from collections.abc import Iterator

from pydantic import BaseModel

from docs.generator import variables
from docs.generator.annotations import models_in
from docs.generator.clouds import our_clouds, our_providers
from docs.generator.keys import Key, keys_of, meaning_of, table_of
from docs.generator.markdown import code, document
from skybus_provisioner.buckets.settings import StorageSettings
from skybus_provisioner.providers.vm.provider import VmProvider
from skybus_provisioner.providers.vm.settings import OPTIONAL, VmSettings
from skybus_shared.runtime.config import Config
from skybus_shared.spec import TaskConfig

_ABOUT = """\
Every key of the server's `config.yaml`, and then the [environment variables](#environment-variables).
The file is in the Skybus home, and a change needs no restart. A relative path in it starts at its folder.
What may go in a task's `config`, and so in a user's or a project's file, is in
[the task file reference](task-file.md#config). `NAME` stands for a name that you choose, and `[]` for a list's item.\
"""  # noqa: E501
_GUIDES = {
    "workspaces": "isolation.md#workspaces-providers",
    "isolation": "isolation.md#what-a-task-may-set",
    "admin_policy": "policy.md",
    "task_config": "configuration.md#what-the-admin-decides",
    "jobs": "managed-jobs.md",
    "serve": "load-balancer.md",
    "tokens": "users.md#tokens",
    "audit": "users.md#the-audit-log",
    "requests": "api.md#writes",
    "uploads": "uploads.md",
    "alerts": "alerts.md",
    "auth": "sign-in.md",
    "limits": "api.md#limits",
    "logs": "logs.md",
    "metrics": "monitoring.md",
    "prices": "plans.md",
    "shortages": "plans.md#shortages",
    "storage": "stores.md",
    "local": "clusters.md",
    "sim": "failover.md#the-simulated-cloud",
}


def page() -> str:
    blocks = _ABOUT, *_server(), *_other_providers(), *_clouds(), *variables.blocks()
    return document("Settings reference", blocks)


def _section(name: str, about: str, keys: list[Key], level: str = "##") -> Iterator[str]:
    yield f"{level} {name}"
    yield f"{about} [More](../{_GUIDES.get(name, f'{name}.md')}).".lstrip()
    yield table_of(keys)


def _server() -> Iterator[str]:
    fields = Config.model_fields.items()
    sections = {name: each for name, field in fields for each in models_in(field.annotation)}
    apart = [TaskConfig, *(model for _, model in sections.values())]
    yield "## Top level"
    yield table_of([key for key in keys_of(Config, apart=apart) if key.path not in sections])
    for name, (way, model) in sections.items():
        keys = keys_of(model, apart=apart, prefix=f"{way}.".lstrip("."))
        yield from _section(name, meaning_of(Config, name), list(keys))
    yield from _section("storage", "Bucket stores.", list(keys_of(StorageSettings)))


def _other_providers() -> Iterator[str]:
    for name, provider in our_providers().items():
        if not issubclass(provider, VmProvider):
            keys = list(_without_repeats(provider.settings_model))
            yield from _section(name, f"For `infra: {name}`.", keys)


def _without_repeats(model: type[BaseModel]) -> Iterator[Key]:
    """One context or cluster takes the settings that all do. Its own row says so."""
    keys = list(keys_of(model))
    for_all = {key for key in keys if ".NAME." not in key.path}
    for key in keys:
        _, is_inner, inner = key.path.partition(".NAME.")
        if not (is_inner and key._replace(path=inner) in for_all):
            yield key


def _clouds() -> Iterator[str]:
    shared = list(keys_of(VmSettings))
    yield from _section("clouds", "In the section of any cloud below, unless it says not.", shared)
    for provider in our_clouds():
        model = provider.settings_model
        own = [key for key in keys_of(model) if key.path not in VmSettings.model_fields]
        about = f"{provider.title}."
        if refused := [name for name in OPTIONAL if name not in model.heeded]:
            about += f" It refuses {code(refused)}."
        yield from _section(provider.name, about, own, "###")
