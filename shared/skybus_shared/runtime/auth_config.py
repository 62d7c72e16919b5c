"""The `auth` section of config.yaml. It names where secrets are, and holds none."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    StringConstraints,
    model_validator,
)

from skybus_shared.runtime.alert_config import LOOPBACK, web_address
from skybus_shared.spec.errors import Invalid


def private_address(text: str) -> str:
    """One that codes and cookies can be sent to."""
    url = urlsplit(web_address(text))
    if url.scheme != "https" and not LOOPBACK.fullmatch(url.hostname or ""):
        raise Invalid("expected an https:// address", "Plain HTTP is only for loopback.")
    return text


def _origin(text: str) -> str:
    """As a browser writes it in `Origin`."""
    url = urlsplit(private_address(text))
    if url.path.strip("/") or url.query or url.fragment or "@" in url.netloc:
        raise Invalid("expected an address with no path, as https://skybus.example.com")
    usual_port = ":443" if url.scheme == "https" else ":80"
    return f"{url.scheme}://{url.netloc.lower().removesuffix(usual_port)}"


def _domain(text: str) -> str:
    domain = text.strip().lower().removeprefix("@")
    if not domain or any(mark in domain for mark in "*@/ "):
        raise Invalid("expected a whole domain, as example.com")
    return domain


Domain = Annotated[str, AfterValidator(_domain)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[-0-9A-Za-z]{1,100}$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Oidc(_Section):
    issuer: Annotated[str, AfterValidator(private_address)]
    client_id: str = Field(min_length=1)
    client_secret_file: Path | None = None
    ca_file: Path | None = None
    scopes: list[str] = ["email"]  # Besides openid.
    allowed_domains: list[Domain] = []
    allowed_groups: list[str] = []
    groups_claim: str = "groups"
    require_verified_email: bool = True


class Proxy(_Section):
    header: HeaderName = "X-Auth-Request-Email"
    addresses: list[IPvAnyNetwork] = []
    secret_header: HeaderName = "X-Skybus-Proxy-Secret"
    secret_file: Path | None = None
    allowed_domains: list[Domain] = []


class Auth(_Section):
    url: Annotated[str, AfterValidator(_origin)] | None = None
    default_role: Literal["viewer", "user", "admin"] = "viewer"
    default_workspaces: list[str] = []
    session_hours: float = Field(default=12, gt=0, le=24 * 90)
    login_days: float = Field(default=30, gt=0, le=365)
    forwarded_by: list[IPvAnyNetwork] = []
    oidc: Oidc | None = None
    proxy: Proxy | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.oidc and self.proxy:
            raise Invalid("has both oidc and proxy", "Keep the one that signs people in.")
        if (self.oidc or self.proxy) and not self.url:
            raise Invalid("needs a url", "Give the address at which browsers reach the gateway.")
        return self
