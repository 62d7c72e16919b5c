"""Calls to one API server, as plain JSON: the library's typed layer takes seconds to load."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp
from kubernetes.aio.client.rest import RESTClientObject

from skybus_provisioner.providers.kubernetes import credentials
from skybus_provisioner.providers.kubernetes.errors import ApiError
from skybus_provisioner.providers.kubernetes.kubeconfig import Context
from skybus_provisioner.providers.kubernetes.merging import Json
from skybus_provisioner.providers.protocol import ByteStream, ProviderError
from skybus_provisioner.providers.remote import shell
from skybus_provisioner.providers.remote.shell import Unreachable

CONNECT_SECONDS = 5
CALL_SECONDS = 30
EXEC_SECONDS = 15
WATCH_SECONDS = 60  # Then it is renewed, which is also how a silent end is noticed.
PAGE_SECONDS, MAX_PAGE_BYTES = 8, 8 * 2**20
_STDIN, _STATUS = 0, 3  # Each frame begins with the number of its channel.


class Api:
    def __init__(self, context: Context, environ: Mapping[str, str], folder: Path) -> None:
        self.context, self._environ, self._folder = context, environ, folder
        self._client: Any = None
        self._signed_as: Context | None = None
        self._good_until = 0.0
        self._signing = asyncio.Lock()
        self._uses = 0
        self._is_closing = False

    async def close(self) -> None:
        """If it is in use, that happens after the last use."""
        self._is_closing = True
        if self._client and not self._uses:
            client, self._client = self._client, None
            await client.close()

    async def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        async with self._response(method, path, body, query, CALL_SECONDS) as response:
            return dict(json.loads(await response.read()))

    async def page(self, address: str) -> str:
        """Text from one of its paths, or from a URL, which is sent none of our credentials."""
        if address.startswith("/"):
            async with self._response("GET", address, None, {}, PAGE_SECONDS) as response:
                return await _text_of(response)
        timeout = aiohttp.ClientTimeout(total=PAGE_SECONDS)
        try:
            async with aiohttp.request(
                "GET", address, timeout=timeout, allow_redirects=False
            ) as got:
                if got.status == 200:
                    return await _text_of(got)
                cause = f"HTTP {got.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = type(error).__name__
        raise ProviderError(f"reading {address.partition('?')[0]} failed: {cause}")

    async def watch(self, path: str, **query: object) -> AsyncGenerator[Json, None]:
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        async with self._response("GET", path, None, query, WATCH_SECONDS + 15) as response:
            async for line in response.content:
                yield json.loads(line)

    @asynccontextmanager
    async def execute(
        self, pod_path: str, container: str, command: Sequence[str]
    ) -> AsyncIterator[ByteStream]:
        query = dict.fromkeys(("stdin", "stdout", "stderr"), "true") | {"container": container}
        arguments = urlencode([*query.items(), *(("command", word) for word in command)])
        async with self._in_use() as (client, headers):
            with self._explained():
                socket = await asyncio.wait_for(
                    client.pool_manager.ws_connect(
                        f"{self.context.server}{pod_path}/exec?{arguments}",
                        protocols=["v4.channel.k8s.io"],
                        headers=headers,
                        proxy=client.proxy,
                        server_hostname=client.configuration.tls_server_name,
                        timeout=aiohttp.ClientWSTimeout(ws_close=0.2),
                    ),
                    EXEC_SECONDS,
                )

            async def receive() -> bytes:
                while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
                    if data := _output_in(message.data):
                        return data
                return b""

            try:
                async with shell.bridged(
                    receive, lambda data: socket.send_bytes(bytes([_STDIN]) + data)
                ) as ends:
                    yield ends
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(socket.close(), 1)

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, body: Json | None, query: Json, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = f"{self.context.server}{path}?{urlencode(query)}".rstrip("?")
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        async with self._in_use() as (client, headers):
            if method == "PATCH":
                headers["Content-Type"] = "application/apply-patch+yaml"
            with self._explained():
                answer = await client.request(method, url, headers, body, _request_timeout=timeout)
                async with answer.response as response:
                    if response.status >= 300:
                        raise self._refusal(response, await response.read())
                    yield response

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[tuple[Any, dict[str, str]]]:
        self._uses += 1
        try:
            async with self._signing:
                is_stale = self._signed_as != self.context or time.time() > self._good_until
                if self._client is None or is_stale:
                    await self._sign_in()
            token = self._client.configuration.api_key.get("BearerToken")
            yield self._client, {"Authorization": token.strip()} if token else {}
        finally:
            self._uses -= 1
            if self._is_closing:
                await self.close()

    async def _sign_in(self) -> None:
        context = self.context
        settings, good_until = await credentials.configure(context, self._environ, self._folder)
        try:
            if self._client is None:
                client: Any = await asyncio.to_thread(RESTClientObject, settings)
                # No limit, since each node's link holds a connection.
                connector = aiohttp.TCPConnector(limit=0, ssl=client.ssl_context)
                client.pool_manager = aiohttp.ClientSession(connector=connector, read_bufsize=2**21)
                self._client = client
            elif settings.cert_file:
                self._client.ssl_context.load_cert_chain(settings.cert_file, settings.key_file)
        except OSError as error:
            raise Unreachable(f"its certificates cannot be read: {error}") from None
        self._client.configuration = settings
        self._signed_as, self._good_until = context, good_until

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ApiError:
        status: Json = {}
        with suppress(ValueError, TypeError):
            status = dict(json.loads(body))
        message = shell.last_words(str(status.get("message") or f"HTTP {response.status}")[:600])
        if response.status == 401:
            self._good_until, message = 0, "it does not accept the context's credentials"
        pause = response.headers.get("Retry-After", "")
        reason = str(status.get("reason"))
        return ApiError(response.status, reason, message, float(pause) if pause.isdigit() else 0)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """aiohttp's own messages may hold headers."""
        server, name = self.context.server, self.context.name
        hint = f"See that the cluster is up and in reach: `kubectl --context {name} get pods`."
        try:
            yield
        except aiohttp.WSServerHandshakeError as error:
            self._good_until *= error.status != 401
            raise ApiError(error.status, "", f"exec was refused with HTTP {error.status}") from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"{server} did not answer in {CONNECT_SECONDS} s", hint) from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise Unreachable(
                f"the certificate of {server} is not trusted: {cause}", hint
            ) from None
        except aiohttp.ClientConnectorError as error:
            inner = error.os_error
            is_plain = (inner.errno or 0) > 0 and not isinstance(inner, ssl.SSLError)
            cause = os.strerror(inner.errno or 0) if is_plain else inner.strerror or "it failed"
            raise Unreachable(f"no connection to {server}: {cause}", hint) from None
        except TimeoutError:
            raise ProviderError(f"{server} gave no answer in time") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise ProviderError(f"the call to {server} broke off: {type(error).__name__}") from None


async def _text_of(response: aiohttp.ClientResponse) -> str:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > MAX_PAGE_BYTES:
            raise ProviderError(f"the page is over {MAX_PAGE_BYTES >> 20} MiB")
    return body.decode(errors="replace")


def _output_in(frame: bytes) -> bytes:
    """A failure to start the command comes as its last words."""
    if frame[:1] == bytes([_STATUS]) and frame[1:]:
        status = json.loads(frame[1:])
        is_ordinary = status.get("status") == "Success" or status.get("reason") == "NonZeroExitCode"
        return b"" if is_ordinary else f"{status.get('message')}\n".encode()
    return frame[1:]
