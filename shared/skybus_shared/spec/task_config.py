"""The `config` section: settings that one task may change."""

from typing import Annotated, ClassVar, get_args

from pydantic import AfterValidator, Field

from skybus_shared.spec.errors import Invalid
from skybus_shared.spec.values import ONE_OR_MANY, FreeMap, FreeValue, Seconds, Section, one_of

MAX_HOOKS = 32
MAX_HOOK_BYTES = 16 << 10
_EVENTS = ("stop", "preemption", "down")

Texts = Annotated[list[str], ONE_OR_MANY]
Timeout = Annotated[int, Field(ge=-1, le=10**9)]


def _hook_script(script: str) -> str:
    if len(script.encode()) > MAX_HOOK_BYTES:
        raise Invalid(f"is over {MAX_HOOK_BYTES >> 10} KiB", "Call a script in the workdir.")
    return script


class Hook(Section):
    defaults: ClassVar = {"events": list(_EVENTS), "timeout": 3600}

    run: Annotated[str, AfterValidator(_hook_script)]
    """A shell script, of up to 16 KiB."""
    events: Annotated[list[Annotated[str, one_of(*_EVENTS)]], ONE_OR_MANY] | None = None
    """When it runs."""
    timeout: Seconds | None = None
    """How long it may take."""


class DockerConfig(Section):
    run_options: Texts = Field(default_factory=list)
    """More flags for `docker run` or `podman run`."""


class NvidiaConfig(Section):
    disable_ecc: bool | None = None
    """Has no effect."""


class SshConfig(Section):
    custom_metadata: FreeMap = Field(default_factory=dict)
    """Has no effect."""
    pod_config: FreeMap = Field(default_factory=dict)
    """Has no effect."""
    provision_timeout: Timeout | None = None
    """Has no effect."""


class KubernetesConfig(Section):
    custom_metadata: FreeMap = Field(default_factory=dict)
    """Labels and annotations for each pod, Service, Ingress and Secret."""
    pod_config: FreeMap = Field(default_factory=dict)
    """Laid over each pod."""
    provision_timeout: Timeout | None = None
    """Seconds that a pod may stay unscheduled. -1 waits for ever."""
    dws: FreeMap = Field(default_factory=dict)
    """Has no effect."""
    kueue: FreeMap = Field(default_factory=dict)
    """`local_queue_name` sends the pods through that Kueue queue."""
    quota: FreeMap = Field(default_factory=dict)
    """`queue` does the same."""
    remote_identity: FreeValue = None
    """Has no effect. Name a `serviceAccountName` in `pod_config`."""
    enable_docker: FreeValue = None
    """Has no effect."""
    set_pod_resource_limits: FreeValue = None
    """`true` sets limits equal to the requests, and a number multiplies them."""


class GcpConfig(Section):
    vpc_name: str | None = None
    """An existing network: `NAME`, or `HOST_PROJECT/NAME`."""
    subnet_names: Texts = Field(default_factory=list)
    """Subnets in it."""
    managed_instance_group: FreeMap = Field(default_factory=dict)
    """Has no effect."""
    enable_gvnic: bool | None = None
    """Gives the machines gVNIC."""
    enable_gpu_direct: bool | None = None
    """Has no effect."""
    placement_policy: str | None = None
    """Only `compact`."""


class AzureConfig(Section):
    remote_identity: FreeValue = None
    """Has no effect. The server's `azure.managed_identity` gives nodes one."""
    vpc_name: str | None = None
    """An existing network: `NAME`, or `RESOURCE_GROUP/NAME`."""


class SlurmConfig(Section):
    sbatch_options: FreeMap = Field(default_factory=dict)
    """Long options of `sbatch`. `true` gives a bare flag."""
    quota: FreeMap = Field(default_factory=dict)
    """`account`, and `queue` for the QOS."""
    cpu_partition: str | None = None
    """The partition, if the task has no GPUs and names none."""


class VastConfig(Section):
    datacenter_only: bool | None = None
    """Takes only hosts in data centres."""
    create_instance_kwargs: FreeMap = Field(default_factory=dict)
    """Has no effect."""


class TaskConfig(Section):
    derived_keys = ("inherited",)

    hooks: Annotated[list[Hook], Field(max_length=MAX_HOOKS)] = Field(default_factory=list)
    """Up to 32 scripts that the nodes run as they stop or get a notice."""
    active_workspace: str | None = None
    """The workspace, unless `-w` or `SKYBUS_WORKSPACE` names one."""
    docker: DockerConfig | None = None
    """For containers on hosts and virtual machines."""
    nvidia_gpus: NvidiaConfig | None = None
    """Accepted for SkyPilot's files."""
    ssh: SshConfig | None = None
    """Accepted for SkyPilot's files, whose SSH pools run Kubernetes."""
    kubernetes: KubernetesConfig | None = None
    """On Kubernetes."""
    gcp: GcpConfig | None = None
    """On GCP."""
    azure: AzureConfig | None = None
    """On Azure."""
    slurm: SlurmConfig | None = None
    """On Slurm."""
    vast: VastConfig | None = None
    """On Vast.ai."""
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
