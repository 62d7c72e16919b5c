"""From the SKYBUS_OBJECT_STORE settings to a client of that bucket."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from obstore.exceptions import BaseError
from obstore.store import GCSStore, S3Store

from skybus_shared.runtime.aws_session import VARIABLES as AWS_VARIABLES
from skybus_shared.runtime.objects import signing_keys
from skybus_shared.runtime.objects.bucket import BucketStore
from skybus_shared.runtime.objects.direct import Direct, Location
from skybus_shared.runtime.settings import SettingError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, GCSConfig, RetryConfig, S3Config, S3Credential

_SETTING = "SKYBUS_OBJECT_STORE"
_URL = re.compile(r"(s3|gs)://([A-Za-z0-9][\w.-]*)((?:/[\w=+@-][\w.=+@-]*)*)/?")
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?(/[^\s?#]*)?")
_TRUTHS = {
    **dict.fromkeys(("", "true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_AWS_ENDPOINTS = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
_CLOUDS_OWN = re.compile(r"https://([\w.-]+\.)?(amazonaws\.com(\.cn)?|googleapis\.com)")
_GOOGLE = "https://storage.googleapis.com"
# Enough for a hiccup. Those who can wait out more do so themselves.
_RETRIES: "RetryConfig" = {
    "max_retries": 3,
    "retry_timeout": timedelta(seconds=10),
    "backoff": {
        "init_backoff": timedelta(seconds=0.1),
        "max_backoff": timedelta(seconds=1),
        "base": 2,
    },
}


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    prefix: str
    endpoint: str
    node_endpoint: str
    is_direct: bool
    region: str
    ca_file: str
    credentials_file: str
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> Self:
        def setting(name: str) -> str:
            return environ.get(f"{_SETTING}_{name}", "").strip()

        if not (url := _URL.fullmatch(environ[_SETTING].strip())):
            forms = "a folder, s3://bucket/prefix or gs://bucket/prefix"
            raise SettingError(f"{_SETTING} must be {forms}, with no credentials in it.")
        if (is_direct := _TRUTHS.get(setting("DIRECT").lower())) is None:
            raise SettingError(f"{_SETTING}_DIRECT must be true or false.")
        address = cls(
            scheme=url[1],
            bucket=url[2],
            prefix=url[3].strip("/"),
            endpoint=setting("ENDPOINT").rstrip("/"),
            node_endpoint=setting("NODE_ENDPOINT").rstrip("/"),
            is_direct=is_direct,
            region=setting("REGION"),
            ca_file=setting("CA_FILE"),
            credentials_file=setting("CREDENTIALS_FILE"),
            access_key_id=setting("ACCESS_KEY_ID"),
            secret_access_key=setting("SECRET_ACCESS_KEY"),
        )
        keys = f"{_SETTING}_ACCESS_KEY_ID and {_SETTING}_SECRET_ACCESS_KEY"
        for name in "ENDPOINT", "NODE_ENDPOINT":
            if setting(name) and not _ENDPOINT.fullmatch(setting(name)):
                raise SettingError(f"{_SETTING}_{name} must be like https://host:port.")
        if bool(address.access_key_id) != bool(address.secret_access_key):
            raise SettingError(f"Set both {keys}, or neither.")
        if address.credentials_file and (address.scheme != "gs" or address.access_key_id):
            raise SettingError(f"{_SETTING}_CREDENTIALS_FILE is for gs://, in place of {keys}.")
        ambient = AWS_VARIABLES if address.scheme == "s3" else ["GOOGLE_APPLICATION_CREDENTIALS"]
        has_identity = address.access_key_id or address.credentials_file
        if address.endpoint and not has_identity and not any(map(environ.get, ambient)):
            # The machine's own identity would be fetched, and shown to that other server.
            raise SettingError(f"With {_SETTING}_ENDPOINT, also set {keys}.")
        return address

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/")


@cache
def open_bucket(address: Address) -> BucketStore:
    options: ClientConfig = {
        "allow_http": address.endpoint.startswith("http://"),
        "connect_timeout": "5s",
        "read_timeout": "60s",
        "timeout": "1h",  # For a whole body, which a slow node may be reading.
    }
    try:
        if address.ca_file:
            options["root_certificate"] = Path(address.ca_file).read_bytes()
        is_s3 = address.scheme == "s3" or address.access_key_id  # GCS takes HMAC keys that way.
        client = (_s3 if is_s3 else _gcs)(address, options)
        return BucketStore(client, str(address), _direct(address) if address.is_direct else None)
    except (OSError, BaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise SettingError(f"The settings of {_SETTING} cannot be used: {cause}") from None


def _direct(address: Address) -> Direct:
    """What is not set is taken from this process's variables, as obstore takes it."""

    def ambient(*names: str) -> str:
        return next(filter(None, map(os.environ.get, names)), "").rstrip("/")

    if address.scheme == "gs":
        region, endpoint = address.region or "auto", address.endpoint or _GOOGLE
    else:
        region = address.region or ambient("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = address.endpoint or ambient(*_AWS_ENDPOINTS)
        endpoint = endpoint or f"https://s3.{region}.amazonaws.com"
    location = Location(
        name=str(address),
        bucket=address.bucket,
        prefix=address.prefix and f"{address.prefix}/",
        region=region,
        endpoint=endpoint,
        node_endpoint=address.node_endpoint or endpoint,
        authority=_certificates(address.ca_file) if address.ca_file else None,
        is_third_party=not _CLOUDS_OWN.fullmatch(endpoint),
    )
    return Direct(location, partial(_find_keys, address))


def _certificates(path: str) -> str:
    """Nodes get these, and so nothing else that the file may hold."""
    text = Path(path).read_text(errors="replace")
    return "\n".join(re.findall("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text))


def _find_keys(address: Address) -> signing_keys.KeySource:
    if address.access_key_id:
        return signing_keys.of_keys(address.access_key_id, address.secret_access_key)
    if address.scheme == "s3":
        return signing_keys.of_aws_identity()
    return signing_keys.of_google_identity(address.credentials_file)


def _s3(address: Address, options: "ClientConfig") -> S3Store:
    def own_keys() -> "S3Credential":
        """As settings, they would be joined by a provider's AWS_SESSION_TOKEN."""
        return {
            "access_key_id": address.access_key_id,
            "secret_access_key": address.secret_access_key,
            "expires_at": None,
        }

    config: S3Config = {}
    endpoint, region = address.endpoint, address.region
    if address.scheme == "gs":
        endpoint, region = endpoint or _GOOGLE, region or "auto"
        config["disable_bulk_delete"] = True
    if endpoint:
        config |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    if region:
        config["region"] = region
    return S3Store(
        address.bucket,
        prefix=address.prefix or None,
        config=config,
        client_options=options,
        retry_config=_RETRIES,
        credential_provider=own_keys if address.access_key_id else None,
    )


def _gcs(address: Address, options: "ClientConfig") -> GCSStore:
    config: GCSConfig = {}
    if address.endpoint:
        config["base_url"] = address.endpoint
    if address.credentials_file:
        config["service_account"] = address.credentials_file
    return GCSStore(
        address.bucket,
        prefix=address.prefix or None,
        config=config,
        client_options=options,
        retry_config=_RETRIES,
    )
