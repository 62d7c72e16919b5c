"""The `config` section: settings that one task may change."""

from typing import Annotated, ClassVar, get_args

from pydantic import AfterValidator, Field

from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.values import ONE_OR_MANY, FreeMap, FreeValue, Seconds, Section, one_of

MAX_HOOKS = 32
MAX_HOOK_BYTES = 16 << 10
_EVENTS = ("stop", "preemption", "down")

Texts = Annotated[list[str], ONE_OR_MANY]


def _hook_script(script: str) -> str:
    if len(script.encode()) > MAX_HOOK_BYTES:
        raise Invalid(f"is over {MAX_HOOK_BYTES >> 10} KiB", "Call a script in the workdir.")
    return script


class Hook(Section):
    defaults: ClassVar = {"events": list(_EVENTS), "timeout": 3600}

    run: Annotated[str, AfterValidator(_hook_script)]
    events: Annotated[list[Annotated[str, one_of(*_EVENTS)]], ONE_OR_MANY] | None = None
    timeout: Seconds | None = None


class DockerConfig(Section):
    run_options: Texts = Field(default_factory=list)


class NvidiaConfig(Section):
    disable_ecc: bool | None = None


class SshConfig(Section):
    custom_metadata: FreeMap = Field(default_factory=dict)
    pod_config: FreeMap = Field(default_factory=dict)
    provision_timeout: Annotated[int, Field(ge=-1, le=10**9)] | None = None  # -1 waits for ever.


class KubernetesConfig(SshConfig):
    dws: FreeMap = Field(default_factory=dict)
    kueue: FreeMap = Field(default_factory=dict)
    quota: FreeMap = Field(default_factory=dict)
    remote_identity: FreeValue = None
    enable_docker: FreeValue = None
    set_pod_resource_limits: FreeValue = None


class GcpConfig(Section):
    vpc_name: str | None = None
    subnet_names: Texts = Field(default_factory=list)
    managed_instance_group: FreeMap = Field(default_factory=dict)
    enable_gvnic: bool | None = None
    enable_gpu_direct: bool | None = None
    placement_policy: str | None = None


class AzureConfig(Section):
    remote_identity: FreeValue = None
    vpc_name: str | None = None


class SlurmConfig(Section):
    sbatch_options: FreeMap = Field(default_factory=dict)
    quota: FreeMap = Field(default_factory=dict)
    cpu_partition: str | None = None


class VastConfig(Section):
    datacenter_only: bool | None = None
    create_instance_kwargs: FreeMap = Field(default_factory=dict)


class TaskConfig(Section):
    derived_keys = ("inherited",)

    hooks: Annotated[list[Hook], Field(max_length=MAX_HOOKS)] = Field(default_factory=list)
    active_workspace: str | None = None
    docker: DockerConfig | None = None
    nvidia_gpus: NvidiaConfig | None = None
    ssh: SshConfig | None = None
    kubernetes: KubernetesConfig | None = None
    gcp: GcpConfig | None = None
    azure: AzureConfig | None = None
    slurm: SlurmConfig | None = None
    vast: VastConfig | None = None
    # The settings that come from layers which every task gets, as `slurm.quota`.
    inherited: list[str] = Field(default_factory=list)

    def written(self) -> list[str]:
        """The settings that it gives inside a section, as `config.slurm.quota`."""
        sections = self.model_dump(exclude_defaults=True, include=_SECTIONS)
        return [f"config.{section}.{key}" for section in sections for key in sections[section]]

    def given(self) -> list[str]:
        return self.written() + ["config.hooks"] * bool(self.hooks)

    def own(self) -> list[str]:
        """Those that were meant for this very task, and so deserve a warning if not heeded."""
        return [name for name in self.given() if name.removeprefix("config.") not in self.inherited]

    def zone_on(self, cloud: str, *, with_gpus: bool) -> str | None:
        """A Slurm partition is a zone, and may be named here instead of in `infra`."""
        if cloud != "slurm" or self.slurm is None:
            return None
        named = self.slurm.sbatch_options.get("partition")
        return str(named) if named else None if with_gpus else self.slurm.cpu_partition


def _keys_of(annotation: object) -> tuple[str, ...]:
    sections = (each for each in get_args(annotation) if each is not Hook)
    return tuple(key for each in sections for key in getattr(each, "model_fields", ()))


# What may be written at the top, each with the keys inside it.
SETTINGS = {
    name: _keys_of(field.annotation)
    for name, field in TaskConfig.model_fields.items()
    if name not in TaskConfig.derived_keys
}
_SECTIONS = {name for name, keys in SETTINGS.items() if keys}
