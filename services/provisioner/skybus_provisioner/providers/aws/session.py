"""The clients of AWS's services, made anew whenever the user signs in."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skybus_provisioner.providers.aws.settings import AwsSettings
from skybus_provisioner.providers.vm import calling
from skybus_provisioner.providers.vm.provider import NotSignedIn
from skybus_shared.runtime import aws_session

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


def has_credentials(environ: Mapping[str, str]) -> bool:
    return any(map(environ.get, aws_session.VARIABLES)) or any(stamps(environ))


def stamps(environ: Mapping[str, str]) -> tuple[int, ...]:
    paths = (Path(environ.get(name, usual)).expanduser() for name, usual in _FILES.items())
    return tuple(path.stat().st_mtime_ns if os.path.isfile(path) else 0 for path in paths)


class Clients:
    """Makes each client once, which blocks."""

    def __init__(self, settings: AwsSettings, environ: Mapping[str, str]) -> None:
        self._settings, self._environ = settings, environ
        self._lock = threading.Lock()
        self._stamps: tuple[int, ...] | None = None
        self._session: Any = None
        self._clients: dict[tuple[str, str | None], Any] = {}

    def get(self, service: str, region: str | None) -> Any:
        """With no region, in the profile's own."""
        with self._lock:
            if (latest := self.stamp()) != self._stamps:  # The user has signed in anew.
                self._session, self._clients = self._sign_in(), {}
                self._stamps = latest
            region = region or self._session.region_name or "us-east-1"
            if (service, region) not in self._clients:
                self._clients[service, region] = self._client(service, region)
            return self._clients[service, region]

    def stamp(self) -> tuple[int, ...]:
        return stamps(self._environ)

    def endpoint(self, service: str) -> str | None:
        return self._settings.endpoint or aws_session.endpoint(self._environ, service)

    def _client(self, service: str, region: str) -> Any:
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},  # botocore would repeat a refusal for capacity.
            connect_timeout=calling.CONNECT_SECONDS,
            read_timeout=calling.READ_SECONDS,
            max_pool_connections=calling.THREADS,
            user_agent_extra="skybus",
        )
        url = self.endpoint(service)
        return self._session.client(service, region, endpoint_url=url, config=config)

    def _sign_in(self) -> Any:
        settings, sts = self._settings, self.endpoint("sts")
        try:
            return aws_session.sign_in(
                self._environ, settings.profile, sts=sts, instance_role=bool(settings.enabled)
            )
        except aws_session.NoCredentials as error:
            raise NotSignedIn(str(error)) from None
