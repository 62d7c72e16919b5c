"""The `admin_policy` and `task_config` sections of config.yaml."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from skybus_shared.runtime.config_values import (
    SecretUrl,
    Section,
)
from skybus_shared.spec import TaskConfig, is_url
from skybus_shared.spec.errors import Invalid, did_you_mean, quote
from skybus_shared.spec.task_config import SETTINGS
from skybus_shared.spec.values import ONE_OR_MANY

_CLIENTS_OWN = "active_workspace is each client's own choice"


def _class_path(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", text):
        raise Invalid(
            "expected a Python class or a URL", "Write module.Class or https://HOST/PATH."
        )
    return text


class AdminPolicy(Section):
    class_path: Annotated[str, AfterValidator(_class_path)] | None = Field(None, alias="class")
    """A Python class, as `module.Class`."""
    url: SecretUrl | None = None
    """A service to ask instead, or `file:PATH`."""
    token: SecretStr | None = None
    """A bearer token for it, or `file:PATH`."""
    ca_file: str | None = None
    """An authority for it, in place of the usual ones."""
    # A client waits 30 s for an answer.
    timeout_seconds: float = Field(default=10, ge=0.1, le=25)
    """How long the policy may take."""

    @model_validator(mode="before")
    @classmethod
    def _one_word_will_do(cls, data: object) -> object:
        return {"url" if is_url(data) else "class": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.class_path is None) == (self.url is None):
            raise Invalid("give one of 'class' and 'url'")
        if self.class_path and (self.token or self.ca_file):
            raise Invalid("'token' and 'ca_file' go with 'url'")
        return self


def _setting(text: str) -> str:
    section, *rest = steps = text.split(".")
    if section == "active_workspace":
        raise Invalid(_CLIENTS_OWN)
    if section not in SETTINGS:
        raise Invalid(f"{quote(text)} is not a setting", did_you_mean(section, SETTINGS))
    if not all(steps) or (rest and rest[0] not in SETTINGS[section]):
        raise Invalid(f"{quote(text)} is not a setting", did_you_mean(rest[0], SETTINGS[section]))
    if not re.fullmatch(r"[-\w./]+", text):
        raise Invalid(f"{quote(text)} is not a setting", "Write one to a line, with no wildcard.")
    return text


class TaskRules(Section):
    """What the admin says of every task's `config`, on the server or in one workspace."""

    defaults: TaskConfig | None = None
    """Keys of a task's `config` that a client may change."""
    fixed: TaskConfig | None = None
    """Those that every task gets, and no client may change."""
    locked: Annotated[list[Annotated[str, AfterValidator(_setting)]], ONE_OR_MANY] = []
    """Dotted paths in it that no client may set."""

    @field_validator("fixed", mode="before")
    @classmethod
    def _has_no_blanks(cls, data: Any) -> Any:
        """A blank would be dropped, and the admin would think that it was fixed."""
        for name, section in data.items() if isinstance(data, dict) else ():
            keys = section.items() if isinstance(section, dict) else ()
            blanks = [(name,)] if section is None else [(name, k) for k, v in keys if v is None]
            if blanks:
                hint = "To keep clients from setting it, list it under 'locked'."
                raise Invalid("has no value", hint, blanks[0])
        return data

    @field_validator("defaults", "fixed")
    @classmethod
    def _names_no_workspace(cls, config: TaskConfig | None) -> TaskConfig | None:
        if config and config.active_workspace:
            raise Invalid(_CLIENTS_OWN, at=("active_workspace",))
        return config
