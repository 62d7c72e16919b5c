"""The clusters: from config.yaml, and from SkyPilot's file."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from skybus_provisioner.providers.owners import Owners, own_workdir
from skybus_provisioner.providers.protocol import ProviderContext
from skybus_provisioner.providers.remote.python import SendsPython
from skybus_provisioner.providers.remote.ssh_target import HostName, PlaceName, Target, Workdir
from skybus_provisioner.providers.slurm import sbatch
from skybus_shared.runtime.live_file import LiveFile

SKYPILOT_CLUSTERS = "~/.slurm/config"
_HOST_LINE = re.compile(r"^[ \t]*host[ \t=]+([^#\r\n]+)", re.IGNORECASE | re.MULTILINE)

Partitions = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Policy(BaseModel):
    """For all clusters, or for one."""

    model_config = ConfigDict(extra="forbid")

    workdir: Workdir = "~/.skybus-slurm"
    """A folder that the login node and all the compute nodes share."""
    sbatch_options: Annotated[sbatch.Options, AfterValidator(sbatch.checked)] = {}
    """Long options of `sbatch`. `true` gives a bare flag."""
    cpu_partition: str | None = None
    """The only partition for tasks that have no GPUs and name none."""
    gpu_partition_map: dict[str, Partitions] = {}
    """Names the GPUs of a GRES that has no type, as `{V100: [PARTITION]}`."""
    provision_timeout: Annotated[int, Field(ge=-1, le=10**9)] = 86_400
    """Seconds that a job may be pending. -1 waits for ever."""
    warning_seconds: Annotated[int, Field(ge=1, le=65_535)] = 120
    """How long before the time limit jobs are warned."""
    accept_new_host_keys: bool = False
    """Trusts a login node's key when it is first seen."""


class ClusterSettings(Policy, Owners):
    login: HostName | None = None
    """Its login node. With neither this nor `ssh_config`, Slurm's commands run on the server."""
    ssh_config: str | None = None
    """In place of `~/.ssh/config` and the system's."""

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if self.maps_users and not (self.login or self.ssh_config):
            raise ValueError("`users` needs a `login` host, on which to sign in as each of them")
        return self


class SlurmSettings(Policy, SendsPython):
    enabled: bool = True
    """Whether the clusters are used."""
    clusters: dict[PlaceName, ClusterSettings | None] = {}
    """Each is named in a task as `slurm/NAME`, and may have its own of the settings from `workdir`
    to `accept_new_host_keys`."""

    def owners(self) -> list[Owners]:
        return [cluster or Owners() for cluster in self.clusters.values()]


class Member(NamedTuple):
    name: str
    login: Target | None  # None if Slurm's commands run on the server itself.
    policy: Policy
    account: str | None  # The tenant's own, if the cluster maps users.


class Clusters:
    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self._path = Path(SKYPILOT_CLUSTERS).expanduser()
        self._skypilot_names = LiveFile(self._path, _names_in)

    def members(self) -> list[Member]:
        settings: SlurmSettings = self._context.settings
        theirs, members, tenant = self._skypilot_names.last_good(), [], self._context.tenant
        for name in dict.fromkeys([*settings.clusters, *theirs]) if settings.enabled else ():
            own = settings.clusters.get(name) or ClusterSettings()
            if not own.admits(tenant, is_shared=self._context.is_shared):
                continue
            given = set(Policy.model_fields)
            values = settings.model_dump(include=given)
            values |= own.model_dump(include=given & own.model_fields_set)
            values["sbatch_options"] = settings.sbatch_options | own.sbatch_options
            values["workdir"] = own_workdir(values["workdir"], own.account_of(tenant))
            policy = Policy.model_validate(values)
            config = own.ssh_config and str(self._context.path(own.ssh_config))
            if not (own.login or config) and name in theirs:
                config = str(self._path)
            target = Target(host=name, config=config, accept_new_key=policy.accept_new_host_keys)
            login = target.named(own.login or name) if own.login or config else None
            login = login and own.signed_in(login, tenant, self._context.path)
            members.append(Member(name, login, policy, own.account_of(tenant)))
        return members

    def exist(self) -> bool:
        """For any tenant."""
        return bool(self._context.settings.clusters or self._skypilot_names.last_good())


def _names_in(ssh_config: bytes) -> list[str]:
    lines = _HOST_LINE.findall(ssh_config.decode("utf-8-sig", errors="replace"))
    names = (name.strip("\"'") for line in lines for name in line.split())
    return [name for name in names if re.fullmatch(r"\w[\w.-]*", name)]
