"""Where a process finds its servers. These come from the environment, and last until it exits."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from skybus_shared.contracts.base import ServiceName, new_id
from skybus_shared.home import Home


class SettingError(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    home: Home
    instance: str  # A restarted process that keeps this name takes its leases back at once.
    environ: Mapping[str, str] = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        home = Home.current()
        if named := os.environ.get("SKYBUS_CONFIG"):
            home.config_file = Path(named).expanduser().absolute()
            # A missing file would count as empty, and so drop the policy and the limits in it.
            if not home.config_file.is_file():
                raise SettingError(f"SKYBUS_CONFIG is {named}, which is not a file.")
        return cls(home, os.environ.get("SKYBUS_INSTANCE") or new_id(), dict(os.environ))

    @property
    def nats_url(self) -> str:
        return self._require("SKYBUS_NATS_URL")

    @property
    def subscriber_nats_url(self) -> str | None:
        """For outsiders, as they reach it."""
        return self.environ.get("SKYBUS_SUBSCRIBER_NATS_URL")

    @property
    def object_store(self) -> Path:
        return Path(self.environ.get("SKYBUS_OBJECT_STORE") or self.home.objects)

    @property
    def is_shared(self) -> bool:
        """Whether others than the account that it runs under may send it work."""
        return self.environ.get("SKYBUS_SHARED", "").lower() not in ("0", "false", "no")

    @property
    def allows_host_jobs(self) -> bool:
        """Whether tasks may run on the server's own host, where they can read all that it can."""
        is_asked = self.environ.get("SKYBUS_UNSAFE_HOST_JOBS", "").lower() in ("1", "true", "yes")
        return is_asked or not self.is_shared

    def database_url(self, service: ServiceName) -> str:
        own = f"SKYBUS_{service.upper().replace('-', '_')}_DATABASE_URL"
        url = self._require(own, "SKYBUS_DATABASE_URL")
        if not url.startswith(("postgresql://", "postgres://")):
            raise SettingError(f"{own} or SKYBUS_DATABASE_URL must start with postgresql://.")
        return url

    @property
    def log_level(self) -> str:
        level = (self.environ.get("SKYBUS_LOG_LEVEL") or "info").upper()
        if level not in ("DEBUG", "INFO", "WARNING", "ERROR"):
            raise SettingError("SKYBUS_LOG_LEVEL must be debug, info, warning or error.")
        return level

    def _require(self, *names: str) -> str:
        for name in names:
            if value := self.environ.get(name):
                return value
        raise SettingError(f"Set {' or '.join(names)}.")
