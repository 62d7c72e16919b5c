"""The settings that such clouds share, in their sections of config.yaml."""

from ipaddress import IPv4Network
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from skybus_provisioner.providers.remote.python import SendsPython
from skybus_provisioner.providers.remote.ssh_target import HostName, shaped
from skybus_shared.spec.values import BY_SHAPE, IF_MAP, ONE_OR_MANY, OTHERWISE

Name = Annotated[str, shaped(r"[^\x00-\x1f]{1,255}", "one line, of up to 255 characters")]
Names = Annotated[list[Name], ONE_OR_MANY]
Url = Annotated[str, shaped(r"https?://[-\w.:\[\]]+", "a URL with no path")]
ImageKey = Annotated[str, shaped(r"cpu|gpu|neuron|skypilot:.+", "cpu, gpu, neuron or skypilot:TAG")]
JumpHosts = Annotated[
    Annotated[dict[str, HostName], IF_MAP] | Annotated[HostName, OTHERWISE], BY_SHAPE
]


# Not every cloud can keep these.
OPTIONAL = (
    *("labels", "images", "vpc_name", "subnet_names", "allowed_cidrs", "use_internal_ips"),
    *("ssh_user", "specific_reservations", "prioritize_reservations", "unclaimed_seconds"),
    "node_metadata_url",
)


class VmSettings(SendsPython):
    model_config = ConfigDict(defer_build=True)
    heeded: ClassVar[tuple[str, ...]] = ()  # Of OPTIONAL. The others are refused.

    enabled: bool | None = None
    """By default, if there are credentials. On AWS and GCP, `true` also allows those of the
    server's own machine."""
    regions: Names = []
    """The only ones to use. `*` is any text."""
    labels: dict[str, str] = {}
    """For every machine, under the task's own."""
    images: dict[ImageKey, Name] = {}
    """In place of the usual ones, by `cpu`, `gpu`, `neuron` or `skypilot:TAG`."""

    vpc_name: Name | None = None
    """An existing network, in place of the default one."""
    subnet_names: Names = []
    """Subnets in it."""
    allowed_cidrs: Annotated[list[IPv4Network], ONE_OR_MANY, Field(min_length=1, max_length=50)] = [
        IPv4Network("0.0.0.0/0")
    ]
    """Up to 50 IPv4 ranges that may reach SSH and `ports`."""
    use_internal_ips: bool = False
    """Gives nodes no public address."""
    jump_host: JumpHosts | None = None
    """`[USER@]HOST[:PORT]` through which nodes are reached, or a map of them by region."""
    ssh_config: str | None = None
    """For jump hosts, in place of `~/.ssh/config`."""
    accept_new_host_keys: bool = False
    """Trusts a jump host's key when it is first seen."""
    ssh_user: Annotated[str, shaped(r"[a-z_][a-z0-9_-]{0,31}", "a Linux user's name")] = "ubuntu"
    """Who jobs run as."""

    specific_reservations: Names = []
    """Names or ids of reservations to use."""
    prioritize_reservations: bool = False
    """Also seeks out those that any machine may use."""
    unclaimed_seconds: int = Field(default=1800, ge=1, le=86_400)
    """A machine that the server never reaches ends itself after this long."""

    endpoint: Url | None = None
    """In place of the cloud's own APIs."""
    node_metadata_url: Url = "http://169.254.169.254"
    """Where a node asks about itself."""
    listing_lag_seconds: float = Field(default=60, ge=0, le=3600)
    """How long a new machine may be missing from listings."""
    rate_factor: float = Field(default=1, ge=0.01, le=1000)
    """Multiplies the rates that calls are paced to."""

    @field_validator(*OPTIONAL, mode="before")
    @classmethod
    def _is_heeded(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name not in cls.heeded:
            raise ValueError("would have no effect on this cloud")
        return value

    @property
    def sources(self) -> list[str]:
        return sorted(set(map(str, self.allowed_cidrs)))

    @property
    def uses_reservations(self) -> bool:
        return bool(self.specific_reservations) or self.prioritize_reservations

    def jump_host_in(self, region: str | None) -> str | None:
        hosts = self.jump_host
        return hosts.get(region or "") if isinstance(hosts, dict) else hosts
