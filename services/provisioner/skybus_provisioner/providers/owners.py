"""Whose a pool of hosts or a Slurm cluster is, and the account that each user has there. Pure."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, runtime_checkable

from pydantic import BaseModel, BeforeValidator, ConfigDict

from skybus_provisioner.providers.remote.ssh_target import Target, shaped
from skybus_shared.contracts.base import SERVER
from skybus_shared.runtime.config import WorkspaceName

_DEFAULT_WORKSPACE = SERVER["workspace"]


class Tenant(NamedTuple):
    """For whom a provider works. None stands for anyone whom its settings do not name."""

    workspace: str | None = None
    user: str | None = None


class UnixAccount(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # It may be put into a ProxyCommand, so it has nothing that a shell would act on.
    user: Annotated[str, shaped(r"\w[\w.@-]{0,255}", "an account's name")]
    """The account's name."""
    identity_file: str | None = None
    """Its key, on the server."""


def _account(value: Any) -> Any:
    return value if isinstance(value, dict | BaseModel) else {"user": value}


class Owners(BaseModel):
    model_config = ConfigDict(extra="forbid")

    workspace: WorkspaceName | None = None
    """The only one that may use it. On a shared server `default`, unless it has `users`."""
    users: Annotated[
        dict[str, Annotated[UnixAccount, BeforeValidator(_account)]],
        BeforeValidator(lambda users: {} if users is None else users),
    ] = {}
    """Each user's own account there. Nobody else may use it."""

    @property
    def maps_users(self) -> bool:
        """Also with nobody left in `users`, which must not open it to all."""
        return "users" in self.model_fields_set

    def home(self, *, is_shared: bool) -> str | None:
        """The one workspace that may use it, if there is one."""
        return self.workspace or (_DEFAULT_WORKSPACE if is_shared and not self.maps_users else None)

    def admits(self, tenant: Tenant, *, is_shared: bool) -> bool:
        is_mapped = not self.maps_users or tenant.user in self.users
        return is_mapped and self.home(is_shared=is_shared) in (None, tenant.workspace)

    def signed_in(self, target: Target, tenant: Tenant, path: Callable[[str], Path]) -> Target:
        """As the tenant's own account, if it has one here."""
        if (account := self.users.get(tenant.user or "")) is None:
            return target
        key = str(path(account.identity_file)) if account.identity_file else target.identity_file
        return target.model_copy(update={"user": account.user, "identity_file": key})

    def account_of(self, tenant: Tenant) -> str | None:
        account = self.users.get(tenant.user or "")
        return account.user if account else None


@runtime_checkable
class HasOwners(Protocol):
    """The settings of a provider that is built for each tenant, and shows only its places."""

    def owners(self) -> list[Owners]: ...


def narrowed(tenant: Tenant, owners: Sequence[Owners], *, is_shared: bool) -> Tenant:
    """Without what makes no difference, so that tenants who see the same share one provider."""
    homes = {each.home(is_shared=is_shared) for each in (*owners, Owners())}
    is_mapped = any(tenant.user in each.users for each in owners)
    return Tenant(
        tenant.workspace if tenant.workspace in homes else None, tenant.user if is_mapped else None
    )


def tenants_of(owners: Sequence[Owners], *, is_shared: bool) -> Iterator[Tenant]:
    """Enough of them to see every place, under every account."""
    for each in *owners, Owners():
        users: list[str | None] = [*each.users] if each.maps_users else [None]
        yield from (Tenant(each.home(is_shared=is_shared), user) for user in users)


def own_workdir(workdir: str, account: str | None) -> str:
    """Accounts never share one: whoever can write to it can run code as those who use it."""
    if account is None:
        return workdir
    if "{user}" in workdir:
        return workdir.replace("{user}", account)
    return f"{workdir.rstrip('/')}/{account}" if workdir.startswith("/") else workdir
