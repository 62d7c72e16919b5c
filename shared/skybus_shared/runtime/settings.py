"""Where a process finds its servers. These come from the environment, and last until it exits."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl

from skybus_shared import tls
from skybus_shared.contracts.base import ServiceName, new_id
from skybus_shared.home import Home, named_config
from skybus_shared.runtime.nats_access import NatsAccess
from skybus_shared.runtime.nats_accounts import url_variable
from skybus_shared.runtime.nats_rights import ADMIN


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
        if named := named_config():
            home.config_file = named
            if not named.is_file():
                raise SettingError(f"SKYBUS_CONFIG is {named}, which is not a file.")
        return cls(home, os.environ.get("SKYBUS_INSTANCE") or new_id(), dict(os.environ))

    def nats(self, process: str) -> NatsAccess:
        own = url_variable(process)
        self._require(own, "SKYBUS_NATS_URL")
        try:
            return NatsAccess.read(
                self.environ, own if self.environ.get(own) else "SKYBUS_NATS_URL"
            )
        except ValueError as error:
            raise SettingError(str(error)) from None

    @property
    def nats_admin(self) -> NatsAccess | None:
        return self.nats(ADMIN) if self.environ.get(url_variable(ADMIN)) else None

    @property
    def nats_replicas(self) -> int | None:
        """How many servers keep each stream. None leaves that as it is."""
        if not (text := self.environ.get("SKYBUS_NATS_REPLICAS")):
            return None
        if text not in ("1", "3", "5"):  # An even number survives no more than the odd one below.
            raise SettingError(f"SKYBUS_NATS_REPLICAS is {text}, and must be 1, 3 or 5.")
        return int(text)

    @property
    def subscriber_nats_url(self) -> str | None:
        """For outsiders, as they reach it."""
        return self.environ.get("SKYBUS_SUBSCRIBER_NATS_URL")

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
        variable = own if self.environ.get(own) else "SKYBUS_DATABASE_URL"
        return _checked_database_url(variable, self._require(own, "SKYBUS_DATABASE_URL"))

    @property
    def admin_database_url(self) -> str | None:
        url = self.environ.get("SKYBUS_ADMIN_DATABASE_URL")
        return _checked_database_url("SKYBUS_ADMIN_DATABASE_URL", url) if url else None

    @property
    def log_level(self) -> str:
        level = (self.environ.get("SKYBUS_LOG_LEVEL") or "info").upper()
        if level not in ("DEBUG", "INFO", "WARNING", "ERROR"):
            raise SettingError("SKYBUS_LOG_LEVEL must be debug, info, warning or error.")
        return level

    @property
    def stop_seconds(self) -> int:
        """How long the calls that are open may go on once the process is told to stop."""
        text = self.environ.get("SKYBUS_STOP_SECONDS") or "1"
        if not (text.isdecimal() and len(text) <= 4):
            raise SettingError(f"SKYBUS_STOP_SECONDS is {text}, and must be from 0 to 9999.")
        return int(text)

    def _require(self, *names: str) -> str:
        for name in names:
            if value := self.environ.get(name):
                return value
        raise SettingError(f"Set {' or '.join(names)}.")


def _checked_database_url(variable: str, url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise SettingError(f"{variable} must start with postgresql://.")
    for option, path in parse_qsl(url.partition("?")[2]):
        if option in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
            tls.require_readable(f"{option} in {variable}", path)
    return url
