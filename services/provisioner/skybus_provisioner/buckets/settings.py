"""The `storage` section of config.yaml, at its top or in a workspace."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from skybus_provisioner.buckets.stores.settings import StoreSettings, misfit
from skybus_shared.runtime.isolation_config import Places
from skybus_shared.spec.stores import store_named
from skybus_shared.spec.values import ONE_OR_MANY

StoreName = Annotated[str, AfterValidator(store_named)]


class StoreEntry(StoreSettings):
    buckets: Annotated[list[str], ONE_OR_MANY] = Field(default=[], max_length=1000)
    """On a shared server, those that a workspace may use besides its own. `*` is any text."""
    lend_keys: bool = False
    """On a shared server, lets nodes get keys that reach beyond their task."""
    node_identity: Places | None = None
    """Places whose nodes bring their own. By default, machines of the store's cloud that were given
    one."""

    def for_adapter(self) -> StoreSettings:
        return StoreSettings(**self.model_dump(include=set(StoreSettings.model_fields)))


class StorageSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    stores: dict[StoreName, StoreEntry | None] = {}
    """By kind, or as `s3/NAME`. A setting that means nothing to a store is refused."""
    default_store: StoreName | None = None
    """For a bucket that names none."""
    rclone: str | dict[str, str] | None = None
    """The program's path, or one for each `uname -m`, in place of conda-forge's."""
    patience_seconds: float = Field(default=300, ge=1, le=86_400)
    """How long a store may be down before a launch or a flush fails."""

    @model_validator(mode="after")
    def _entries_fit(self) -> Self:
        for name, entry in self.stores.items():
            if entry and (mistake := misfit(name, entry)):
                raise ValueError(mistake)
        return self
