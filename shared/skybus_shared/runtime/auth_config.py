"""The `auth` section of config.yaml. It names where secrets are, and holds none."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    StringConstraints,
    model_validator,
)

from skybus_shared.runtime.config_values import (
    LOOPBACK,
    Section,
    web_address,
)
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


class Oidc(Section):
    issuer: Annotated[str, AfterValidator(private_address)]
    """Exactly as the provider's discovery document has it."""
    client_id: str = Field(min_length=1)
    """As registered there."""
    client_secret_file: Path | None = None
    """Holds the client's secret, unless `SKYBUS_OIDC_CLIENT_SECRET` does."""
    ca_file: Path | None = None
    """A private authority behind the provider's certificate."""
    scopes: list[str] = ["email"]
    """Besides `openid`."""
    allowed_domains: list[Domain] = []
    """Of the e-mail address. With neither this nor groups, every account gets in."""
    allowed_groups: list[str] = []
    """The account must be in one of these."""
    groups_claim: str = "groups"
    """The claim that lists its groups."""
    require_verified_email: bool = True
    """Refuses an account whose address the provider has not verified."""


class Proxy(Section):
    header: HeaderName = "X-Auth-Request-Email"
    """Holds the user's name or e-mail address."""
    addresses: list[IPvAnyNetwork] = []
    """From which the proxy connects. It needs these or a secret."""
    secret_header: HeaderName = "X-Skybus-Proxy-Secret"
    """In which the proxy sends its secret."""
    secret_file: Path | None = None
    """Holds that secret, unless `SKYBUS_PROXY_SECRET` does."""
    allowed_domains: list[Domain] = []
    """Of the e-mail address. By default any."""


class Auth(Section):
    url: Annotated[str, AfterValidator(_origin)] | None = None
    """Where browsers reach the gateway, with no path. HTTPS, but for loopback."""
    default_role: Literal["viewer", "user", "admin"] = "viewer"
    """Of a user who signs in for the first time."""
    default_workspaces: list[str] = []
    """Which such a user joins."""
    session_hours: float = Field(default=12, gt=0, le=24 * 90)
    """How long a browser's session lasts."""
    login_days: float = Field(default=30, gt=0, le=365)
    """How long the token of `api login` lasts."""
    forwarded_by: list[IPvAnyNetwork] = []
    """Proxies whose `X-Forwarded-For` is believed."""
    oidc: Oidc | None = None
    """An OpenID Connect provider. Not with `proxy`."""
    proxy: Proxy | None = None
    """A proxy that signs people in, and names them in a header."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.oidc and self.proxy:
            raise Invalid("has both oidc and proxy", "Keep the one that signs people in.")
        if (self.oidc or self.proxy) and not self.url:
            raise Invalid("needs a url", "Give the address at which browsers reach the gateway.")
        return self
