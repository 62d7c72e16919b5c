"""config.yaml as the gateway reads it: no mistake in it may drop what the admin has decided."""

from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, create_model, model_validator

from skybus_gateway.policy.fixing import has_rules
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config, provisioners_sections
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.spec import load_settings
from skybus_shared.spec.errors import Invalid

_OURS = "admin_policy", "task_config"


class _Whole(Config):
    model_config = ConfigDict(extra="forbid")  # Or a misspelt `admin_policy` would be no policy.

    @model_validator(mode="after")
    def _has_nothing_misplaced(self) -> Self:
        """The rest of a provider's section is the provisioner's to check."""
        for provider in provisioners_sections():
            _refuse_ours(getattr(self, provider), (provider,))
        for name, workspace in self.workspaces.items():
            _refuse_ours(workspace and workspace.model_extra, ("workspaces", name))
        return self


def _refuse_ours(section: object, at: tuple[str, ...]) -> None:
    for key, value in section.items() if isinstance(section, dict) else ():
        if key in _OURS:
            raise Invalid("does not belong in a provider's section", "Indent it less.", (*at, key))
        _refuse_ours(value, (*at, key))


def has_a_say(file: LiveFile[Config]) -> bool:
    """Whether the admin's word may change or refuse a request at this moment."""
    try:
        return _decides_anything(file.current())
    except Refusal:
        return True


def _decides_anything(config: Config) -> bool:
    return config.admin_policy is not None or has_rules(config)


def guarded_config(path: Path) -> LiveFile[Config]:
    sections: dict[str, Any] = dict.fromkeys(provisioners_sections(), (Any, None))
    model = create_model("Config", __base__=_Whole, **sections)
    had_decided = False

    def parse(content: bytes) -> Config:
        nonlocal had_decided
        if had_decided and not content:  # As for a moment while an editor saves it.
            raise ValueError(f"{path.name} is missing or empty. If it should be, write {{}}.")
        config = load_settings(content, model, filename=path.name)
        had_decided = _decides_anything(config)
        return config

    file = LiveFile(path, parse)
    file.last_good()
    return file
