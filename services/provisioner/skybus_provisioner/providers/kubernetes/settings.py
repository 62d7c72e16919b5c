"""The `kubernetes` section of config.yaml."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from skybus_provisioner.providers.kubernetes.merging import Json, merged
from skybus_provisioner.providers.remote.python import SendsPython

DEFAULT_IMAGE = "python:3.12"


def _fuse(given: object) -> object:
    if given in (False, "off", None):
        return None
    if not (isinstance(given, str) and re.fullmatch(r"privileged|[-.a-z0-9]+/[-.\w]+", given)):
        raise ValueError(
            "it is off, privileged, or a device plugin's resource, as example.com/fuse"
        )
    return given


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NodePool(_Section):
    """Nodes that an autoscaler adds when a pod asks for them."""

    cpus: Annotated[float, Field(gt=0)]
    """Of each node."""
    memory: Annotated[float, Field(gt=0)]
    """Of each node, in GB."""
    labels: dict[str, str] = {}
    """As its nodes will have them. They name the accelerator."""
    accelerators: Annotated[int, Field(ge=0, le=1024)] = 0
    """On each node."""
    max_nodes: Annotated[int, Field(ge=1)] = 1000
    """How far it can grow."""


class Kueue(_Section):
    local_queue_name: str | None = None
    """The queue that pods go through."""


class Ingress(_Section):
    class_name: str | None = "nginx"
    """The controller's IngressClass."""
    domain: str | None = None
    """Each port gets a name under it, in place of a path."""
    annotations: dict[str, str] = {}
    """For each Ingress."""


class Dcgm(_Section):
    """NVIDIA's exporter, for GPUs that a pod cannot measure itself."""

    enabled: bool = True
    """Whether it is looked for."""
    namespace: str | None = None
    """Where its pods are. By default anywhere."""
    selector: str | None = None
    """A label selector for them. By default those of the usual installations."""
    port: Annotated[int, Field(ge=1, le=65535)] = 9400
    """Of its metrics."""
    direct: bool = False
    """Reads it at its pod's address, and not through the API server."""
    # In place of all that. A login would end up in logs.
    url: Annotated[str, Field(pattern=r"^https?://[^@/\s]+(/\S*)?$")] | None = None
    """In place of all that. `{host}` stands for the host's address."""


class Policy(_Section):
    """For all contexts, or for one."""

    namespace: str | None = None
    """In place of the context's own."""
    image: str = DEFAULT_IMAGE
    """For a task with no `image_id`."""
    gpu_image: str | None = None
    """The same, for one with GPUs. By default `image`."""
    image_pull_secrets: list[str] = []
    """Names of existing secrets."""
    pod_config: Json = {}
    """Laid over each pod."""
    custom_metadata: Json = {}
    """Labels and annotations for each pod, Service, Ingress and Secret."""
    set_pod_resource_limits: bool | Annotated[float, Field(ge=1)] = False
    """`true` sets limits equal to the requests, and a number multiplies them."""
    provision_timeout: Annotated[int, Field(ge=-1, le=10**9)] | None = None
    """Seconds that a pod may stay unscheduled; -1 is for ever. The default goes by why it waits."""
    autoscaler: Literal["gke", "karpenter", "coreweave", "nebius", "generic"] | None = None
    """Lets tasks ask for this vendor's common GPUs, though no node has them yet."""
    node_pools: list[NodePool] = []
    """The nodes that an autoscaler can add."""
    kueue: Kueue = Kueue()
    """Queueing by Kueue."""
    ports: Literal["loadbalancer", "nodeport", "ingress", "podip"] = "loadbalancer"
    """How a task's `ports` are opened."""
    ingress: Ingress = Ingress()
    """For `ports: ingress`."""
    dcgm: Dcgm = Dcgm()
    """NVIDIA's exporter, for GPUs that a pod cannot measure itself."""
    fuse: Annotated[str | None, BeforeValidator(_fuse)] = None
    """How pods get FUSE to mount buckets: `off`, `privileged`, or a device plugin's resource."""


class KubernetesSettings(Policy, SendsPython):
    enabled: bool = True
    """Whether the contexts are used."""
    allowed_contexts: list[str] | Literal["all"] | None = None
    """The only ones to use, in order of preference. By default all."""
    context_configs: dict[str, Policy] = {}
    """By context, its own of the settings from `namespace` to `fuse`."""

    def policy_for(self, context: str) -> Policy:
        usual = self.model_dump(include=set(Policy.model_fields))
        own = self.context_configs.get(context, Policy()).model_dump(exclude_unset=True)
        maps = {key: merged(usual[key], own[key]) for key in own if isinstance(own[key], dict)}
        return Policy.model_validate(usual | own | maps)
