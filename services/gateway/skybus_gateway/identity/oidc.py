"""The gateway as an OpenID Connect client, through Authlib. It is loaded at the first sign-in."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from skybus_gateway.identity.flows import Flow
from skybus_shared.contracts.base import ProblemCode, Refusal
from skybus_shared.runtime.auth_config import Oidc, private_address
from skybus_shared.runtime.config_values import LOOPBACK
from skybus_shared.spec.errors import Invalid

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LEEWAY_SECONDS = 60
_DISCOVERY_SECONDS = 600  # So that a key that was withdrawn is not trusted for long.
_UNUSABLE = "Its discovery document cannot be used"
_ENDPOINTS = "authorization_endpoint", "token_endpoint", "jwks_uri"


class _App(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    client_cls = OAuth2Session


class Provider:
    """Its methods block."""

    def __init__(self, oidc: Oidc, secret: str, redirect_uri: str) -> None:
        self._oidc = oidc
        self._secret = secret
        self._redirect_uri = redirect_uri

    def address_for(self, flow: Flow) -> str:
        """Where the browser goes to sign in."""
        with self._explained(_UNUSABLE, "provider-failed"):
            terms = {"state": flow.state, "nonce": flow.nonce, "code_verifier": flow.verifier}
            return str(self._app().create_authorization_url(self._redirect_uri, **terms)["url"])

    def claims_for(self, flow: Flow, code: str) -> dict[str, Any]:
        with self._explained(_UNUSABLE, "provider-failed"):
            app = self._app()
        with self._explained("It did not take the code"):
            token = app.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=flow.verifier
            )
        with self._explained("Its ID token is not valid"):
            claims = app.parse_id_token(
                token, flow.nonce, claims_cls=CodeIDToken, leeway=_LEEWAY_SECONDS
            )
            if claims is None:
                raise ValueError("there is none")
        wanted = {"email", *([self._oidc.groups_claim] if self._oidc.allowed_groups else [])}
        wanted |= {"email_verified"} if self._oidc.require_verified_email else set()
        if wanted <= claims.keys() or "userinfo_endpoint" not in app.server_metadata:
            return dict(claims)
        # Some providers keep their ID tokens small. Authlib checks that the subject is the same.
        with self._explained("Its user information is not valid"):
            more = dict(app.userinfo(token={**token, "userinfo": claims}))
        if claims.get("email", more.get("email")) != more.get("email"):
            more.pop("email_verified", None)  # It is about another address.
        return more | dict(claims)

    def _app(self) -> _App:
        period = int(time.monotonic() // _DISCOVERY_SECONDS)
        return _discover(self._oidc.model_dump_json(), self._secret, period)

    @contextmanager
    def _explained(self, what: str, code: ProblemCode = "unauthorized") -> Iterator[None]:
        failed = f"Signing in with {self._oidc.issuer} failed."
        try:
            yield
        except requests.RequestException as error:
            status = getattr(error.response, "status_code", None)
            cause = f"HTTP status {status}" if status else type(error).__name__
            log.warning("%s It gave no usable answer: %s", failed, cause)
            detail = f"{failed} It gave no usable answer: {cause}."
            raise Refusal("provider-failed", detail, "Try again, or tell the admin.") from None
        except (AuthlibBaseError, JoseError, Invalid, ValueError, KeyError, TypeError) as error:
            cause = str(error).replace(self._secret or "\0", "***")[:300].rstrip(".: ")
            log.warning("%s %s: %s", failed, what, cause)
            raise Refusal(code, f"{failed} {what}: {cause}.") from None


@lru_cache(maxsize=1)
def _discover(settings: str, secret: str, _period: int) -> _App:
    oidc = Oidc.model_validate_json(settings)
    session = {
        "scope": " ".join(dict.fromkeys(["openid", *oidc.scopes])),
        "code_challenge_method": "S256",
        "default_timeout": _TIMEOUT_SECONDS,
        "trust_env": not LOOPBACK.fullmatch(urlsplit(oidc.issuer).hostname or ""),
    }
    if oidc.ca_file:
        session |= {"verify": str(oidc.ca_file.expanduser())}
    app = _App(
        FrameworkIntegration("oidc"),
        client_id=oidc.client_id,
        client_secret=secret or None,
        client_kwargs=session,
        server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
        issuer=oidc.issuer,
    )
    metadata = app.load_server_metadata()
    for endpoint in _ENDPOINTS:
        private_address(metadata[endpoint])
    private_address(metadata.get("userinfo_endpoint", oidc.issuer))
    methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if secret and "client_secret_basic" not in methods:
        app.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return app
