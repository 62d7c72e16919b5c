"""The pools: from config.yaml, and from SkyPilot's file."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel

from skybus_provisioner.providers.owners import Owners, own_workdir
from skybus_provisioner.providers.protocol import ProviderContext
from skybus_provisioner.providers.remote.python import SendsPython
from skybus_provisioner.providers.remote.ssh_target import (
    HostName,
    PlaceName,
    Target,
    Workdir,
    shaped,
)
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.spec import load_settings

SKYPILOT_POOLS = "~/.sky/ssh_node_pools.yaml"
MAX_HOSTS = 256  # In one pool.


def _short_for(key: str) -> BeforeValidator:
    def expand(value: Any) -> Any:
        return value if isinstance(value, dict | BaseModel) else {key: value}

    return BeforeValidator(expand)


class _Account(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: str | None = None
    """The account, in front of what the SSH config says."""
    identity_file: str | None = None
    """Its key, likewise."""


class HostSettings(_Account):
    host: HostName
    """A name from the SSH config, or `[USER@]HOST[:PORT]`."""
    address: str | None = None
    """At which the other hosts reach it. By default the one that we reached."""
    cpus: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """In place of what is discovered."""
    memory: Annotated[float, Field(gt=0, le=10**9)] | None = None
    """In GB, in place of what is discovered."""
    gpus: dict[str, Annotated[int, Field(ge=0, le=1024)]] | None = None
    """Models and counts, in place of what is discovered. Numbered from device 0 in this order."""


class Pool(_Account, Owners):
    hosts: list[Annotated[HostSettings, _short_for("host")]] = Field(
        min_length=1, max_length=MAX_HOSTS
    )
    """Up to 256."""
    ssh_config: str | None = None
    """In place of `~/.ssh/config` and the system's."""
    accept_new_host_keys: bool | None = None
    """In place of the provider's own setting."""
    workdir: Workdir = "~/.skybus-nodes"
    """Where nodes live on each host."""
    bookings: Annotated[str, shaped(r"/[^\n]*", "an absolute path")] = "/var/tmp"
    """Where all of a host's accounts note what they have taken, if several may use it."""


class SshSettings(SendsPython):
    enabled: bool = True
    """Whether the pools are used."""
    pools: dict[PlaceName, Pool] = {}
    """Groups of hosts, each named in a task as `ssh/NAME`."""
    accept_new_host_keys: bool = False
    """Trusts a host's key when it is first seen."""

    def owners(self) -> list[Owners]:
        return list(self.pools.values())


class _SkyAccount(_Account):
    password: Any = Field(default=None, repr=False)  # For sudo, which nothing here needs.


class _SkyHost(_SkyAccount):
    ip: HostName


class _SkyPool(_SkyAccount):
    hosts: list[Annotated[_SkyHost, _short_for("ip")]] = Field(min_length=1, max_length=MAX_HOSTS)


class _SkyPools(RootModel[dict[PlaceName, _SkyPool]]):
    pass


class Member(NamedTuple):
    pool: str
    settings: HostSettings
    target: Target
    workdir: str
    account: str | None  # The tenant's own, if the pool maps users.
    bookings: str | None

    @property
    def name(self) -> str:
        return self.settings.host


class Pools:
    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self._settings: SshSettings = context.settings
        self.skypilot_file = LiveFile(Path(SKYPILOT_POOLS).expanduser(), _parse_skypilot)

    def members(self) -> list[Member]:
        """A pool in config.yaml takes the place of SkyPilot's with the same name."""
        pools = self.skypilot_file.last_good() | self._settings.pools
        everyone = (
            self._member(name, pool, host)
            for name, pool in pools.items()
            if pool.admits(self._context.tenant, is_shared=self._context.is_shared)
            for host in pool.hosts
        )
        return list({(member.pool, member.name): member for member in everyone}.values())

    def exist(self) -> bool:
        """For any tenant."""
        return bool(self._settings.pools or self.skypilot_file.last_good())

    def _member(self, name: str, pool: Pool, host: HostSettings) -> Member:
        key, accepts = host.identity_file or pool.identity_file, pool.accept_new_host_keys
        target = Target(
            host=host.host,
            user=host.user or pool.user,
            identity_file=key and str(self._context.path(key)),
            config=pool.ssh_config and str(self._context.path(pool.ssh_config)),
            accept_new_key=self._settings.accept_new_host_keys if accepts is None else accepts,
        )
        tenant, account = self._context.tenant, pool.account_of(self._context.tenant)
        has_neighbours = self._context.is_shared or pool.maps_users or pool.workspace
        return Member(
            name,
            host,
            pool.signed_in(target.named(host.host), tenant, self._context.path),
            own_workdir(pool.workdir, account),
            account,
            pool.bookings if has_neighbours else None,
        )


def _parse_skypilot(content: bytes) -> dict[str, Pool]:
    account = set(_Account.model_fields)
    return {
        name: Pool(
            **pool.model_dump(include=account),
            hosts=[HostSettings(host=h.ip, **h.model_dump(include=account)) for h in pool.hosts],
        )
        for name, pool in load_settings(content, _SkyPools, filename=SKYPILOT_POOLS).root.items()
    }
