"""An identity provider on loopback, and a browser that signs in with it."""

import base64
import hashlib
import re
from contextlib import contextmanager
from operator import attrgetter
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import flask
import httpx
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from joserfc import jwt
from joserfc.jwk import RSAKey
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

from tests.threads import served


class Provider:
    """oidc-provider-mock, which is also made to check PKCE and to spoil its ID tokens on demand."""

    def __init__(self):
        self.app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
        self.app.before_request(self._check_pkce)
        self.app.after_request(self._amend)
        self.server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.spoil = None  # Takes the header, the claims and the key, and returns a token.
        self._challenges = {}

    def register(self, gateway_url):
        terms = {"redirect_uris": [f"{gateway_url}/auth/callback"]}
        client = httpx.post(f"{self.url}/oauth2/clients", json=terms, trust_env=False).json()
        self.client_id, self.client_secret = client["client_id"], client["client_secret"]

    def account(self, subject, email=None, **claims):
        claims = {"email": email or f"{subject}@example.com", "email_verified": True} | claims
        httpx.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()
        return subject

    def _check_pkce(self):
        if flask.request.path != "/oauth2/token":
            return None
        digest = hashlib.sha256(flask.request.form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if self._challenges.get(flask.request.form["code"]) != ("S256", challenge):
            return {"error": "invalid_grant", "error_description": "PKCE"}, 400
        return None

    def _amend(self, response):
        asked = flask.request.args
        for code in parse_qs(urlsplit(response.location or "").query).get("code", []):
            self._challenges[code] = asked["code_challenge_method"], asked["code_challenge"]
        if flask.request.path == "/oauth2/token" and self.spoil and response.status_code == 200:
            key = _signing_key()
            token = jwt.decode(response.json["id_token"], key)
            spoilt = self.spoil(token.header, token.claims, key)
            response.data = flask.json.dumps(response.json | {"id_token": spoilt})
        return response


def _signing_key():
    return RSAKey.import_key(flask.g.oidc_provider_mock_storage.jwk.as_dict(is_private=True))


@contextmanager
def _as_before_authlib_1_10():
    """The mock's latest release, 0.3.4, uses parts of Authlib's server that are gone."""
    moved = {name: property(attrgetter(f"payload.{name}")) for name in ("redirect_uri", "data")}
    with (
        mock.patch.multiple(FlaskOAuth2Request, create=True, **moved),
        mock.patch.multiple(
            OpenIDCode,
            get_client_claims=lambda *_: {"iss": flask.request.host_url.rstrip("/")},
            resolve_client_private_key=lambda *_: _signing_key(),
        ),
    ):
        yield


@contextmanager
def identity_provider(gateway_url):
    with mock.patch.dict("os.environ", AUTHLIB_INSECURE_TRANSPORT="1"), _as_before_authlib_1_10():
        provider = Provider()
        with provider.server, served(provider.server):
            provider.register(gateway_url)
            yield provider


def use_provider(bus, provider, oidc=(), **auth):
    secret_file = bus.folder / "client-secret"
    secret_file.write_text(f"{provider.client_secret}\r\n", "utf-8-sig")
    client = {"client_id": provider.client_id, "client_secret_file": str(secret_file)}
    oidc = {"issuer": provider.url, **client, **dict(oidc)}
    bus.configure(auth={"url": bus.url("gateway"), "oidc": oidc, **auth})


class Browser(httpx.Client):
    def __init__(self, url, **options):
        options = {"timeout": 60, "trust_env": False, "verify": False} | options  # There is no TLS.
        super().__init__(base_url=url, follow_redirects=True, **options)

    def approve(self, subject, start="/auth/login"):
        """Goes as far as the provider's redirect, and returns where that leads."""
        form = self.get(start)
        assert form.url.path == "/oauth2/authorize", form.text
        answer = self.post(form.url, data={"sub": subject}, follow_redirects=False)
        return answer.headers["location"]

    def sign_in(self, subject, start="/auth/login"):
        return self.get(self.approve(subject, start))

    def user(self):
        return self.get("/v1/info").json().get("user")


def code_on(page):
    return re.search(r'id="code">([-A-Z0-9]+)<', page.text)[1]
