"""What the sections of config.yaml are made of. No error here may quote a value."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr

from skybus_shared.spec.errors import Invalid

LOOPBACK = re.compile(r"localhost|::1|127(\.[0-9]+){3}")
_FILE = "file:"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def reveal(secret: SecretStr) -> str:
    """`file:PATH` stands for what that file holds now."""
    text = secret.get_secret_value()
    if not text.startswith(_FILE):
        return text
    path = Path(text.removeprefix(_FILE).strip()).expanduser()
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(8192).strip()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise Invalid(f"{path} cannot be read: {cause}") from None


def web_address(text: str) -> str:
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch(r"[!-~]{1,2000}", text)):
        raise Invalid("expected an http:// or https:// address")
    return text


def _plain_address(text: str) -> str:
    # A password or a signed query would end up in logs and error messages.
    if not re.fullmatch(r"https?://[!-~]+", text) or any(mark in text for mark in "@?#"):
        raise ValueError("expected a plain http:// or https:// address, with no login or query")
    return text


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    def validate(secret: SecretStr) -> SecretStr:
        if not secret.get_secret_value().startswith(_FILE):  # Only its service may read that.
            check(secret.get_secret_value())
        return secret

    return AfterValidator(validate)


PlainUrl = Annotated[str, AfterValidator(_plain_address)]
SecretUrl = Annotated[SecretStr, checked_by(web_address)]
