"""A store's entry under `storage.stores` in config.yaml. No secret is written there."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from skybus_provisioner.providers.gcp.settings import PROJECT_PATTERN
from skybus_provisioner.providers.remote.ssh_target import shaped
from skybus_shared.spec.stores import kind_of

# Each of these may be put into a URL or rclone.conf, so none can hold a line's end.
Endpoint = Annotated[
    str,
    shaped(
        r"https?://(\[[0-9a-fA-F:]+\]|[-\w.]+)(:\d{1,5})?(/[-\w.]+)*/?",
        "a URL such as https://s3.example.com, with no password or query",
    ),
    AfterValidator(lambda url: url.rstrip("/")),
]
Word = Annotated[str, shaped(r"[A-Za-z0-9][-A-Za-z0-9_]{0,62}", "letters, digits, '-' and '_'")]
Line = Annotated[str, shaped(r"[^\x00-\x1f]{1,1024}", "one line")]
Role = Annotated[str, shaped(r"arn:[!-~]{16,2044}", "an ARN, as arn:aws:iam::ACCOUNT:role/NAME")]


class StoreSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    endpoint: Endpoint | None = None
    """Its address."""
    node_endpoint: Endpoint | None = None
    """The one that nodes use, if that is another."""
    addressing: Literal["path", "virtual"] | None = None
    """How an S3 endpoint takes a bucket's name."""
    region: Word | None = None
    """Of new buckets."""
    cloud: Word | None = None
    """That an S3 endpoint is on, for egress prices."""
    account: Word | None = None
    """R2's account id, OCI's namespace, or Azure's storage account."""
    project: Annotated[str, shaped(PROJECT_PATTERN, "a project's id")] | None = None
    """On GCS, of new buckets."""

    credentials_file: Line | None = None
    """A file of AWS profiles, or Google's JSON."""
    profile: Line | None = None
    """In place of the usual one."""
    machine_identity: bool = False
    """Lets the server use its machine's own identity."""

    temporary_credentials: bool | None = None
    """`true` never gives nodes more than their task needs, and `false` always gives keys."""
    lifetime_seconds: int | None = Field(default=None, ge=900, le=366 * 86_400)
    """Of temporary credentials, cut to what the store allows."""
    role: Role | None = None
    """The ARN of a role to assume for nodes."""
    sts_endpoint: Endpoint | None = None
    """Where temporary credentials come from."""
    node_profile: Line | None = None
    """Keys that nodes get in place of the server's."""


_EVERYWHERE = {"endpoint", "node_endpoint", "region", "temporary_credentials"}
_S3 = {"addressing", "credentials_file", "profile", "node_profile"}
_STS = {"role", "sts_endpoint", "lifetime_seconds"}
_OF_KIND = {
    "s3": _S3 | _STS | {"cloud", "machine_identity"},
    "gcs": {"project", "credentials_file", "machine_identity", "sts_endpoint"},
    "azure": {"account", "machine_identity", "lifetime_seconds"},
    "r2": _S3 | {"account", "lifetime_seconds"},
    "oci": _S3 | {"account"},
    "vastdata": _S3 | _STS,
}


def misfit(name: str, settings: StoreSettings) -> str | None:
    """Names the settings that are given, and mean nothing to this store."""
    allowed = _EVERYWHERE | _OF_KIND.get(kind_of(name), _S3)
    others = [
        key
        for key, field in StoreSettings.model_fields.items()
        if key not in allowed and getattr(settings, key) != field.default
    ]
    return f"{name} takes no {' or '.join(f'`{key}`' for key in others)}" if others else None
