"""The `alerts` section of config.yaml. No error here may quote a value: many are secrets."""

import base64
import binascii
import re
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    model_validator,
)

from skybus_shared.contracts.alerts import DESTINATION_NAME, Channel, Condition
from skybus_shared.contracts.events import types_matching
from skybus_shared.runtime.config_values import (
    LOOPBACK,
    SecretUrl,
    Section,
    checked_by,
)
from skybus_shared.spec.errors import Invalid, did_you_mean
from skybus_shared.spec.values import ONE_OR_MANY

CONDITIONS: tuple[Condition, ...] = get_args(Condition)
_INTERVAL_SECONDS: dict[Channel, float] = {"webhook": 1, "slack": 30, "email": 300}


def signing_key(text: str) -> bytes:
    try:
        key = base64.b64decode(text.removeprefix("whsec_") + "=" * (-len(text[6:]) % 4))
    except (binascii.Error, ValueError):
        key = b""
    if not (re.fullmatch(r"whsec_[A-Za-z0-9+/]+=*", text) and 24 <= len(key) <= 64):
        hint = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        raise Invalid("expected whsec_ and then 24 to 64 bytes in base64", hint)
    return key


def _matching(pattern: str, what: str) -> AfterValidator:
    def validate(text: str) -> str:
        if len(text) > 254 or not re.fullmatch(pattern, text):
            raise Invalid(f"expected {what}")
        return text

    return AfterValidator(validate)


def _trigger(text: str) -> str:
    if "." in text:
        types_matching(text)
    elif text not in CONDITIONS:
        listed = f"The conditions are {', '.join(CONDITIONS)}; a type is as cluster.up or pool.*."
        raise Invalid("is no condition or event type", did_you_mean(text, CONDITIONS) or listed)
    return text


_SOME = Field(min_length=1, max_length=100)
Key = Annotated[SecretStr, checked_by(signing_key)]
Name = Annotated[str, _matching(DESTINATION_NAME, "up to 63 letters, digits, '-' and '_'")]
Address = Annotated[
    str, _matching(r"[-A-Za-z0-9_.+'=]+@[-A-Za-z0-9.]+", "one plain address, as ann@example.com")
]


class Smtp(Section):
    host: Annotated[str, _matching(r"[-A-Za-z0-9_.:]+", "a host's name or address")]
    """The mail server."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """By default the usual one for `security`."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """`none` takes a password only on loopback."""
    username: str | None = None
    """To sign in with."""
    password: SecretStr | None = None
    """The text itself, or `file:PATH`."""
    sender: Address
    """The From address."""

    @model_validator(mode="after")
    def _can_sign_in_safely(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise Invalid("needs both 'username' and 'password', or neither")
        if self.password and self.security == "none" and not LOOPBACK.fullmatch(self.host):
            raise Invalid("would send its password in the clear", "Use starttls or tls.")
        return self


class Destination(Section):
    webhook: SecretUrl | None = None
    """A URL that gets signed JSON, or `file:PATH`."""
    secret: Annotated[list[Key], ONE_OR_MANY, Field(max_length=4)] = []
    """Up to four `whsec_` keys that sign it. Each may be `file:PATH`."""
    slack: SecretUrl | None = None
    """An incoming webhook's URL, or `file:PATH`."""
    email: Annotated[list[Address], ONE_OR_MANY, Field(max_length=50)] = []
    """Up to 50 addresses."""
    interval_seconds: float | None = Field(default=None, ge=0.1, le=86_400)
    """The least time between messages. By default 1 for a webhook, 30 for Slack and 300 for
    e-mail."""

    @model_validator(mode="after")
    def _has_one_channel(self) -> Self:
        if sum(map(bool, (self.webhook, self.slack, self.email))) != 1:
            raise Invalid("needs exactly one of 'webhook', 'slack' and 'email'")
        if self.webhook and not self.secret:
            hint = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'
            raise Invalid("needs a 'secret' to sign with", hint)
        if self.secret and not self.webhook:
            raise Invalid("is only for a webhook", at=("secret",))
        return self

    @property
    def channel(self) -> Channel:
        return "webhook" if self.webhook else "slack" if self.slack else "email"

    @property
    def interval(self) -> float:
        return self.interval_seconds or _INTERVAL_SECONDS[self.channel]


class Rule(Section):
    """What is left out is all."""

    when: Annotated[list[Annotated[str, AfterValidator(_trigger)]], ONE_OR_MANY, _SOME] = list(
        CONDITIONS
    )
    """Conditions, or patterns of event types."""
    to: Annotated[list[Name], ONE_OR_MANY, _SOME] = []
    """Destinations. By default all."""
    workspaces: Annotated[list[Name], ONE_OR_MANY, _SOME] = []
    """Whose events count. By default all."""
    users: Annotated[list[str], ONE_OR_MANY, _SOME] = []
    """Whose events count. By default all."""


class Alerts(Section):
    destinations: dict[Name, Destination] = Field(default={}, max_length=100)
    """Up to 100, each with one of `webhook`, `slack` and `email`."""
    rules: list[Rule] = Field(default=[Rule()], max_length=100)
    """Up to 100. By default every condition goes to every destination; `[]` raises nothing."""
    smtp: Smtp | None = None
    """How e-mail is sent."""
    ca_file: Path | None = None
    """An authority to trust besides the system's."""
    max_retry_seconds: float = Field(default=60, ge=0.1, le=86_400)
    """The longest pause between tries."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for name in (name for rule in self.rules for name in rule.to):
            if name not in self.destinations:
                hint = did_you_mean(name, self.destinations)
                raise Invalid(f"no destination is named {name}", hint, at=("rules",))
        if self.smtp is None and any(each.email for each in self.destinations.values()):
            raise Invalid("e-mail needs 'smtp', with a 'host' and a 'sender'")
        return self
