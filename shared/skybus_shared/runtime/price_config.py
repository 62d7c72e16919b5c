"""The sections of config.yaml that bear on plans."""

from typing import Annotated

from pydantic import AfterValidator, Field

from skybus_shared.contracts.placement import Tariff
from skybus_shared.runtime.config_values import (
    PlainUrl,
    Section,
)
from skybus_shared.spec import cloud_name, split_infra

CATALOG_URL = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8"


def _infra(text: str) -> str:
    split_infra(text)
    return text


Infra = Annotated[str, AfterValidator(_infra)]
Cloud = Annotated[str, AfterValidator(lambda name: cloud_name(name) or name)]
Dollars = Annotated[float, Field(ge=0, le=100_000)]
Lifetime = Annotated[float, Field(ge=0, le=86_400)]


class Discount(Section):
    infra: Infra
    """Where it holds. `*` is any text."""
    percent: float = Field(ge=0, le=100)
    """Off the list price."""
    instance_type: str | None = None
    """Only for these. `*` is any text."""
    spot: bool = False
    """Whether it also applies to spot prices."""


class OwnPrice(Section):
    infra: Infra
    """Where it holds. `*` is any text."""
    accelerator: str | None = None
    """Only for nodes with this model."""
    per_node_hour: Dollars = 0
    """Dollars."""
    per_gpu_hour: Dollars = 0
    """Dollars."""


class Egress(Tariff):
    model_config = Section.model_config


class Prices(Section):
    url: Annotated[PlainUrl, AfterValidator(lambda url: url.rstrip("/"))] = CATALOG_URL
    """Where `CLOUD/vms.csv` is downloaded from."""
    refresh_hours: float = Field(default=7, ge=0, le=24 * 365)
    """Between downloads. 0 switches the timer off."""
    also_refresh: list[Cloud] = Field(default=[], max_length=100)
    """Clouds to download besides the enabled ones."""
    discounts: list[Discount] = Field(default=[], max_length=100)
    """The first that matches applies."""
    own_hardware: list[OwnPrice] = Field(default=[], max_length=100)
    """What your own machines count as costing. The first that matches applies; with none,
    nothing."""
    egress: dict[Cloud, Egress] = {}
    """By cloud, in place of the usual prices of data that leaves a region."""


class Shortages(Section):
    """How long other launches keep away from a place, by what happened there."""

    capacity_seconds: Lifetime = 300
    """After it had no capacity."""
    quota_seconds: Lifetime = 600
    """After it had no quota."""
    preemption_seconds: Lifetime = 600
    """After it took a spot machine back."""
