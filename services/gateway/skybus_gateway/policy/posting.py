"""Asks a policy at a URL."""

import asyncio
import json
import logging
import re
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from skybus_gateway.policy.errors import MAX_REPLY_BYTES, PolicyFailed, refusal
from skybus_shared.runtime.config_values import LOOPBACK, reveal, web_address
from skybus_shared.runtime.policy_config import AdminPolicy

_REFUSING = 400, 403

for _library in "httpx", "httpcore":  # They log each request's address, which may be a secret.
    logging.getLogger(_library).setLevel(logging.WARNING)


async def ask(policy: AdminPolicy, question: bytes, folder: Path) -> Any:
    """A redirect is not followed: only an admin chooses where tasks are sent."""
    url, headers, trust = await asyncio.to_thread(_prepare, policy, folder)
    try:
        by_proxy = not LOOPBACK.fullmatch(httpx.URL(url).host)
        async with (
            httpx.AsyncClient(verify=trust, trust_env=by_proxy, timeout=None) as client,
            client.stream("POST", url, content=question, headers=headers) as response,
        ):
            if response.status_code not in (200, *_REFUSING):
                raise PolicyFailed(f"its server answered with status {response.status_code}")
            content = await _read(response)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ImportError) as error:
        details = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise PolicyFailed("its server cannot be reached", details) from None
    answer = None
    with suppress(ValueError, RecursionError):
        answer = await asyncio.to_thread(json.loads, content)
    if response.status_code == 200:
        return answer
    # Without one it is not the policy that says no, but something in front of it.
    if not (isinstance(answer, dict) and isinstance(answer.get("refused"), str)):
        raise PolicyFailed(f"its server answered with status {response.status_code} and no reason")
    raise refusal(answer["refused"])


def _prepare(policy: AdminPolicy, folder: Path) -> tuple[str, dict[str, str], ssl.SSLContext]:
    assert policy.url is not None
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    try:
        url = web_address(reveal(policy.url))
        if policy.token:
            if not re.fullmatch("[!-~]+", token := reveal(policy.token)):
                raise ValueError("the token must be ASCII, with no spaces")
            headers["Authorization"] = f"Bearer {token}"
        if url.lower().startswith("http:"):  # Loading the authorities takes longer than a post.
            return url, headers, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not policy.ca_file:
            return url, headers, httpx.create_ssl_context()
        authorities = folder / Path(policy.ca_file).expanduser()
        return url, headers, ssl.create_default_context(cafile=authorities)
    except (ValueError, OSError) as error:
        raise PolicyFailed("its url, token or ca_file cannot be used", str(error)) from None


async def _read(response: httpx.Response) -> bytearray:
    content = bytearray()
    async for piece in response.aiter_raw():  # Not unpacked, which would defeat the limit.
        content += piece
        if len(content) > MAX_REPLY_BYTES:
            raise PolicyFailed(f"its answer is over {MAX_REPLY_BYTES >> 20} MiB")
    return content
