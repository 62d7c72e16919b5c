"""The settings of config.yaml that say what a shared server's tasks and workspaces may use."""

from typing import Annotated

from pydantic import AfterValidator, Field

from skybus_shared.runtime.config_values import (
    Section,
)
from skybus_shared.spec import split_infra
from skybus_shared.spec.values import ONE_OR_MANY


def _place(text: str) -> str:
    if not text.strip():
        raise ValueError("must be CLOUD, CLOUD/REGION or CLOUD/REGION/ZONE")
    split_infra(text)
    return text


def _setting(text: str) -> str:
    if not text.startswith(("config.", "resources.", "service.", "volumes.")):
        raise ValueError("must start with `config.`, `resources.`, `service.` or `volumes.`")
    return text


Places = Annotated[list[Annotated[str, AfterValidator(_place)]], ONE_OR_MANY]


class Isolation(Section):
    allow: Annotated[list[Annotated[str, AfterValidator(_setting)]], ONE_OR_MANY] = Field(
        default=[], max_length=1000
    )
    """What tasks may also set: `SETTING`, with all under it, or `SETTING=VALUE`. `*` is any
    text."""
