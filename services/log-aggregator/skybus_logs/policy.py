"""What config.yaml now says about logs."""

from typing import Self, get_args

from pydantic import ConfigDict, model_validator

from skybus_logs.limits import Limits
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime import slips
from skybus_shared.runtime.config import Config, provisioners_sections
from skybus_shared.runtime.live_file import LiveFile
from skybus_shared.runtime.log_config import Logs, StoreName
from skybus_shared.runtime.settings import Settings
from skybus_shared.spec import load_settings
from skybus_shared.spec.errors import Invalid, did_you_mean

_LIMITS = "keep_days", "max_log_gb", "max_total_gb"


class _File(Config):
    """The providers' sections are the provisioner's to check, unless a limit has strayed there."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _loses_no_limit(self) -> Self:
        for key, section in (self.model_extra or {}).items():
            if key not in provisioners_sections():
                raise Invalid("is not a section", did_you_mean(key, Config.model_fields), at=(key,))
            if slips.holds(section, _LIMITS):
                raise Invalid("has a setting that belongs under logs", at=(key,))
        return self


class Policy:
    """While the file has a mistake, nothing is removed and nothing is sent away.

    After a restart its last good form is unknown, and the defaults could delete what it keeps.
    """

    def __init__(self, settings: Settings) -> None:
        path = settings.home.config_file
        parse = slips.never_emptied(lambda t: load_settings(t, _File, filename=path.name).logs)
        self._config = LiveFile(path, parse)

    def section(self) -> Logs | None:
        try:
            return self._config.current()
        except Refusal:
            return None

    def limits(self) -> Limits:
        section = self.section()
        return Limits.of(section) if section else Limits()

    def possible_stores(self) -> list[StoreName]:
        """Those that new output may be owed to."""
        section = self.section()
        return sorted(set(section.store if section else get_args(StoreName)))
