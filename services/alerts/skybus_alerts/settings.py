"""The part of config.yaml that this service reads."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from skybus_shared.contracts.base import SERVER, Refusal
from skybus_shared.runtime import slips
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.spec import load_settings
from skybus_shared.spec.errors import Invalid, did_you_mean


class _File(BaseModel):
    """A mistake in another section is not ours, unless it may be a piece of this one."""

    model_config = ConfigDict(extra="allow")

    alerts: Alerts = Alerts()
    workspaces: dict[str, object] = {}

    @model_validator(mode="after")
    def _loses_nothing(self) -> Self:
        for key, section in {"workspaces": self.workspaces, **(self.model_extra or {})}.items():
            if key in Alerts.model_fields:
                raise Invalid("belongs under alerts", at=(key,))
            if guess := did_you_mean(key, ["alerts"]):
                raise Invalid("is not a section", guess, at=(key,))
            if slips.holds(section, ["destinations"]):
                raise Invalid("has a setting that belongs under alerts", at=(key,))
        known = {SERVER["workspace"], *self.workspaces}
        for name in (name for rule in self.alerts.rules for name in rule.workspaces):
            if name not in known:
                cause = f"no workspace is named {name}"
                raise Invalid(cause, did_you_mean(name, known), at=("alerts", "rules"))
        return self


class AlertSettings(LiveFile[Alerts]):
    def __init__(self, path: Path) -> None:
        parse = slips.never_emptied(lambda t: load_settings(t, _File, filename=path.name).alerts)
        super().__init__(path, parse)

    def read(self) -> tuple[Alerts, str | None]:
        """The last good settings, and what is wrong with the file now."""
        try:
            return self.current(), None
        except Refusal as refusal:
            return self.last_good(), refusal.problem.detail
