"""Task files: the models, and reading them. Nothing here touches a path or the environment."""

from skybus_shared.spec.description import describe
from skybus_shared.spec.encoding import MAX_FILE_BYTES
from skybus_shared.spec.errors import Fault, SpecError
from skybus_shared.spec.infra import CLOUDS, cloud_name, split_infra
from skybus_shared.spec.layer_files import load_layer, load_workspace
from skybus_shared.spec.layers import FileLayer, Layer
from skybus_shared.spec.loader import Loaded, load, load_command
from skybus_shared.spec.overrides import Overrides
from skybus_shared.spec.resources import (
    Autostop,
    GpuMemoryRequest,
    JobRecovery,
    Resources,
    gpu_memory_request,
)
from skybus_shared.spec.serving import (
    MAX_REPLICAS,
    LoadBalancer,
    Pool,
    ReadinessProbe,
    ReplicaPolicy,
    Service,
)
from skybus_shared.spec.settings import load_settings
from skybus_shared.spec.storage import Bucket, GitWorkdir, Volume, VolumeFile
from skybus_shared.spec.task import MAX_SWEEP, ManagedSecret, Task, Workload
from skybus_shared.spec.task_config import Hook, TaskConfig
from skybus_shared.spec.timing import Schedule
from skybus_shared.spec.values import is_url
from skybus_shared.spec.variables import fill_secrets

__all__ = [
    "CLOUDS",
    "MAX_FILE_BYTES",
    "MAX_REPLICAS",
    "MAX_SWEEP",
    "Autostop",
    "Bucket",
    "Fault",
    "FileLayer",
    "GitWorkdir",
    "GpuMemoryRequest",
    "Hook",
    "JobRecovery",
    "Layer",
    "LoadBalancer",
    "Loaded",
    "ManagedSecret",
    "Overrides",
    "Pool",
    "ReadinessProbe",
    "ReplicaPolicy",
    "Resources",
    "Schedule",
    "Service",
    "SpecError",
    "Task",
    "TaskConfig",
    "Volume",
    "VolumeFile",
    "Workload",
    "cloud_name",
    "describe",
    "fill_secrets",
    "gpu_memory_request",
    "is_url",
    "load",
    "load_command",
    "load_layer",
    "load_settings",
    "load_workspace",
    "split_infra",
]
