"""What config.yaml now says about logs."""

from typing import get_args

from skybus_logs.limits import Limits
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.config import Config, live_config
from skybus_shared.runtime.log_config import Logs, StoreName
from skybus_shared.runtime.settings import Settings


class Policy:
    """While the file has a mistake, nothing is removed and nothing is sent away.

    After a restart its last good form is unknown, and the defaults could delete what it keeps.
    """

    def __init__(self, settings: Settings) -> None:
        self._config = live_config(settings.home.config_file, Config)

    def section(self) -> Logs | None:
        try:
            return self._config.current().logs
        except Refusal:
            return None

    def limits(self) -> Limits:
        section = self.section()
        return Limits.of(section) if section else Limits()

    def possible_stores(self) -> list[StoreName]:
        """Those that new output may be owed to."""
        section = self.section()
        return sorted(set(section.store if section else get_args(StoreName)))
