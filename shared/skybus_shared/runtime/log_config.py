"""The `logs` section of config.yaml."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from skybus_shared.runtime.config_values import (
    PlainUrl,
    Section,
)
from skybus_shared.spec.values import ONE_OR_MANY

StoreName = Literal["otlp", "aws"]


def _no_switch(limit: object) -> object:
    if isinstance(limit, bool):  # `true` would pass for 1.
        raise ValueError("expected a number, or null for no limit")
    return limit


Word = Annotated[str, Field(min_length=1, max_length=256)]
Tags = Annotated[dict[Word, Word], Field(max_length=20)]
Gigabytes = Annotated[float, Field(ge=0.001, le=1e6), BeforeValidator(_no_switch)]
Days = Annotated[float, Field(gt=0, le=36_500), BeforeValidator(_no_switch)]


class _Store(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # As a tag's value may be.


class OtlpStore(_Store):
    endpoint: PlainUrl | None = None
    """With its path, usually `/v1/logs`. By default from `OTEL_EXPORTER_OTLP_*`."""
    additional_tags: Tags = {}
    """Up to 20, for every line."""


class AwsStore(_Store):
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")] | None = None
    """By default `AWS_REGION`, or the profile's."""
    profile: Word | None = None
    """In place of the server's usual AWS credentials."""
    credentials_file: Annotated[str, Field(pattern=r"^[/~][^\x00]*$")] | None = None
    """In place of AWS's usual file."""
    endpoint: PlainUrl | None = None
    """In place of AWS's own."""
    log_group_name: str = Field(default="skybus-logs", pattern=r"^[-._/#A-Za-z0-9]{1,512}$")
    """The group that gets the streams."""
    log_stream_prefix: str = Field(default="skybus-", pattern=r"^[^:*]{0,200}$")
    """The start of each stream's name."""
    auto_create_group: bool = True
    """Makes the group if there is none."""
    additional_tags: Tags = {}
    """Up to 20, for every line."""


class Logs(Section):
    """A limit that is null does not apply."""

    keep_days: Days | None = 90
    """Older output is removed. `null` lifts this limit, as it does the next two."""
    max_log_gb: Gigabytes | None = 5
    """A longer log loses its middle."""
    max_total_gb: Gigabytes | None = 50
    """Past this, the oldest output of all workspaces is removed."""
    store: Annotated[list[StoreName], ONE_OR_MANY] = []
    """Where lines are also sent."""
    otlp: OtlpStore = OtlpStore()
    """For an OTLP receiver."""
    aws: AwsStore = AwsStore()
    """For CloudWatch Logs."""
