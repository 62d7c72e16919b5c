"""Credentials that go with a browser's call unasked: the session cookie, and a proxy's header."""

import hmac
import logging
from collections.abc import Mapping
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from skybus_gateway import addresses
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.auth_config import Auth, Proxy
from skybus_shared.saved_text import decode_saved

log = logging.getLogger(__name__)

PEER = "skybus.peer"  # In a scope: the other end of the socket, whatever it says of its clients.
SESSION = "session"
_SHORTEST_SECRET = 16


def cookie_name(auth: Auth, purpose: str) -> str:
    """With the prefix, a browser lets no neighbouring host set it."""
    return f"{'__Host-' if is_secure(auth) else ''}skybus_{purpose}"


def is_secure(auth: Auth) -> bool:
    return (auth.url or "").startswith("https:")


def read_secret(environ: Mapping[str, str], variable: str, file: Path | None) -> str:
    """Empty if neither is set. A file that is named must hold one."""
    if (secret := environ.get(variable, "").strip()) or file is None:
        return secret
    try:
        content = file.expanduser().read_bytes()
        if secret := decode_saved(content).strip():
            return secret
        cause = "it is empty"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is not text")
    log.error("The secret in %s cannot be read: %s", file, cause)
    raise _misconfigured(f"the file that stands for {variable} cannot be read: {cause}")


def named_by_proxy(
    headers: Headers, peer: str, proxy: Proxy, environ: Mapping[str, str]
) -> str | None:
    """Whom the proxy vouches for. Each proof that is set up must hold, and there must be one."""
    names = headers.getlist(proxy.header)
    if not any(names):
        return None
    distrusted = f"{proxy.header} is taken only from the trusted proxy"
    if proxy.addresses and not addresses.is_within(peer, proxy.addresses):
        raise Refusal("unauthorized", f"{distrusted}, which {peer} is not.")
    secret = read_secret(environ, "SKYBUS_PROXY_SECRET", proxy.secret_file)
    if not (secret or proxy.addresses):
        raise Refusal("unauthorized", f"{distrusted}, and auth.proxy has no addresses or secret.")
    if secret and len(secret) < _SHORTEST_SECRET:
        raise _misconfigured(f"the proxy's secret is shorter than {_SHORTEST_SECRET} characters")
    shown = headers.get(proxy.secret_header, "").encode("latin-1")
    if secret and not hmac.compare_digest(shown, secret.encode()):
        raise Refusal("unauthorized", f"{distrusted}, and this call lacks its secret.")
    if len(names) > 1:  # The proxy added its own to one that the caller made up.
        raise Refusal("unauthorized", f"This call has {proxy.header} more than once.")
    return names[0]


def refuse_other_sites(
    connection: HTTPConnection, auth: Auth, *, needs_origin: bool, at_any_address: bool = False
) -> None:
    """SameSite is not enough: to a browser, another port or subdomain is the same site.

    `at_any_address` also takes pages from wherever this call went. That is not for a proxy's
    word, which a page could borrow by pointing its own name at the proxy.
    """
    headers, is_read = connection.headers, connection.scope.get("method") in ("GET", "HEAD")
    if "origin" in headers:
        is_ours = headers["origin"] == auth.url or (at_any_address and _is_same_origin(headers))
    elif headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        is_ours = is_read and headers.get("sec-fetch-dest") == "document"  # A link was followed.
    else:
        is_ours = is_read or not needs_origin
    if not is_ours:
        place = "this server" if at_any_address else auth.url
        detail = f"A browser's sign-in counts only for calls from pages of {place}."
        raise Refusal("forbidden", detail, "Other callers send a bearer token.")


def _is_same_origin(headers: Headers) -> bool:
    """Browsers say so only over HTTPS and to loopback. A proxy may change Host, but not that."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    return headers["origin"] in [
        f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")
    ]


def _misconfigured(cause: str) -> Refusal:
    return Refusal("unavailable", f"Sign-in is not set up right: {cause}.", "Tell the admin.")
