"""Posts JSON to an address that is itself a secret."""

import logging
import re
import ssl
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses

import httpx
from pydantic import SecretStr

from skybus_alerts.channels.connecting import failure, tls_context
from skybus_alerts.records import Rejected, Unreachable
from skybus_shared.contracts.base import now
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.config_values import LOOPBACK, reveal, web_address

_LONGEST_RETRY_AFTER = 3600
_ABOUT_THE_BODY = 400, 413, 422

for _library in "httpx", "httpcore":  # They log each request's address.
    logging.getLogger(_library).setLevel(logging.WARNING)


async def post(address: SecretStr, body: bytes, headers: dict[str, str], settings: Alerts) -> None:
    """A redirect is not followed: only an admin chooses where alerts go."""
    headers = {"Content-Type": "application/json", "User-Agent": "skybus", **headers}
    url = web_address(reveal(address))
    # For plain HTTP, one that trusts nobody: loading the authorities takes longer than a post.
    is_plain = url.lower().startswith("http:")
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else await tls_context(settings)
    try:
        by_proxy = not LOOPBACK.fullmatch(httpx.URL(url).host)
        async with (
            httpx.AsyncClient(verify=verify, trust_env=by_proxy, timeout=None) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            if response.is_success:
                return
            said = (await anext(response.aiter_raw(64), b"")).decode(errors="replace")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
        raise failure(error) from None
    status = response.status_code
    why = f"it answered {status} {responses.get(status, '')}".rstrip()
    # Slack names the cause in a word. Any more than that may echo the address.
    if re.fullmatch("[a-z_]{1,40}", said) and said not in url:
        why += f" ({said})"
    if status in _ABOUT_THE_BODY:
        raise Rejected(why)
    raise Unreachable(why, retry_after(response.headers.get("Retry-After", "")))


def retry_after(header: str) -> float:
    seconds = 0.0
    with suppress(ValueError, TypeError, OverflowError):
        is_number = header.isdigit()
        seconds = (
            int(header) if is_number else (parsedate_to_datetime(header) - now()).total_seconds()
        )
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
