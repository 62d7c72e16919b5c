"""HTTP to the gateway: finding it, keeping a connection alive, and retrying while it is away."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import NamedTuple, TypeVar
from urllib.parse import SplitResult, quote, urlencode, urlsplit

from skybus._errors import (
    AccessError,
    InvalidRequestError,
    SkybusError,
    UnavailableError,
    from_problem,
)
from skybus._patience import Patience, ServerAway, ServerBusy
from skybus._proxies import find_proxy, proxy_headers
from skybus._resources import Json, Report
from skybus_shared import versions

Query = Mapping[str, object]
Result = TypeVar("Result")
PAGE_SIZE = 100
LARGEST_PAGE = 1000
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's codes.


class Gateway(NamedTuple):
    endpoint: str
    token: str
    pids: dict[str, int] | None = None
    certificate: str | None = None  # The file that this home's own server serves.


class Reply(NamedTuple):
    body: HTTPResponse
    socket: socket.socket


class Transport:
    def __init__(
        self,
        locate: Callable[[], Gateway],
        *,
        workspace: str,
        timeout: float,
        retry_for: float,
        report: Report,
        was_stopped_since: Callable[[float], bool],
        root: str = "/v1",
    ) -> None:
        self._root = root
        self._was_stopped_since = was_stopped_since
        self.timeout = timeout
        self._locate = locate
        self._workspace = workspace
        self._retry_for = retry_for
        self._report = report
        self._gateway: Gateway | None = None
        self._idle: list[HTTPConnection] = []

    @property
    def gateway(self) -> Gateway:
        gateway = self._gateway = self._gateway or self._locate()
        return gateway

    def close(self) -> None:
        """Drops the connections. The next call finds the gateway afresh."""
        idle, self._idle, self._gateway = self._idle, [], None
        for connection in idle:
            connection.close()

    def patience(self) -> Patience:
        return Patience(
            self._retry_for, self._report, partial(self._was_stopped_since, time.time())
        )

    def retry(self, attempt: Callable[[], Result]) -> Result:
        patience = self.patience()
        while True:
            try:
                result = attempt()
            except ServerAway as away:
                patience.wait(away)
            else:
                patience.recovered()
                return result

    def call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: object = None,
        *,
        wait: float = 0,
    ) -> Json:
        """Sends JSON or bytes, and returns JSON. The server may hold its answer for `wait`."""
        headers = {} if method == "GET" else {"Idempotency-Key": os.urandom(16).hex()}
        content = None
        if isinstance(body, bytes):
            content = body
        elif body is not None:
            content = json.dumps(body).encode()
            headers["Content-Type"] = "application/json"

        def attempt() -> Json:
            with self.open(method, path, query, headers, content, self.timeout + wait) as reply:
                return self._json(reply.body.read())

        return self.retry(attempt)

    def pages(
        self, path: str, query: Query, limit: int | None = None, *, size: int = PAGE_SIZE
    ) -> Iterator[Json]:
        """Asks for no more than `limit` items."""
        after, left = None, sys.maxsize if limit is None else limit
        while left > 0:
            page = self.call("GET", path, {**query, "after": after, "limit": min(left, size)})
            yield from page["items"]
            left -= len(page["items"])
            if (after := page.get("next")) is None:
                return

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        headers: Mapping[str, str] = {},
        body: bytes | Iterable[bytes] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Reply]:
        """One try. An OSError inside the block counts as a broken connection."""
        gateway = self.gateway
        url = urlsplit(self.url(path, query or {}))
        proxy = find_proxy(url)
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _connection(gateway, url, proxy)
        target = f"{url.path}?{url.query}"
        bearer = {"Authorization": f"Bearer {gateway.token}"} if gateway.token else {}
        headers = {**bearer, **versions.stated(), **headers}
        if proxy and url.scheme == "http":
            target, headers = url.geturl(), headers | proxy_headers(proxy)
        reusable = False
        try:
            connection.timeout = self.timeout
            if connection.sock is None:
                connection.connect()
            sock = connection.sock
            sock.settimeout(timeout or self.timeout)
            # A server that refuses a large body hangs up early, and its answer says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, headers)
            # Left to its finalizer, the closing would swallow a Ctrl-C that came just then.
            with connection.getresponse() as response:
                if response.length is None and not response.chunked and not response.peek(1):
                    raise HTTPException("the reply was cut short")  # Within its headers.
                if response.status >= 300:
                    answered = {name.lower(): value for name, value in response.getheaders()}
                    raise self.refusal(response.status, response.read(), answered)
                yield Reply(response, sock)
                reusable = response.isclosed() and self._gateway is gateway
        except SkybusError:
            raise
        except (OSError, HTTPException) as error:
            raise self.broken(gateway, error) from None
        finally:
            if reusable:
                self._idle.append(connection)
            else:
                connection.close()

    def url(self, path: str, query: Query) -> str:
        given = {**query, "workspace": self._workspace}
        values = {key: _in_query(value) for key, value in given.items() if value is not None}
        options = urlencode(values, doseq=True, errors="replace")
        return f"{self.gateway.endpoint}{self._root}{path}?{options}"

    def broken(self, gateway: Gateway, error: Exception) -> ServerAway | SkybusError:
        self.close()
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        message = f"No answer from the server at {gateway.endpoint}: {cause.rstrip('.')}."
        if hasattr(error, "verify_code"):  # A certificate that fails the check.
            hint = "SKYBUS_CA_FILE, or ca.pem in SKYBUS_HOME, can name a private authority."
            is_unknown = getattr(error, "verify_code", None) in _UNKNOWN_ISSUER
            cause = getattr(error, "verify_message", cause).rstrip(".")
            message = f"The certificate of {gateway.endpoint} is refused: {cause}."
            return UnavailableError(message, hint if is_unknown else None)
        if isinstance(error, ValueError):
            return UnavailableError(message)
        if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return UnavailableError(f"{gateway.endpoint} does not speak TLS.", "Try http://.")
        return ServerAway(message)

    def refusal(
        self, status: int, content: bytes, headers: Mapping[str, str]
    ) -> ServerAway | SkybusError:
        try:
            error = from_problem(json.loads(content))
        except (ValueError, KeyError, TypeError):
            error = self._stranger(f"HTTP status {status}")
            if status in (302, 303, 307, 401, 403):
                error.hint = f"{error.hint} A proxy that signs users in must let the CLI pass."
        if status == 429:
            return ServerBusy(error, headers.get("retry-after"))
        if status in (502, 503, 504) and error.request_id is None:
            self.close()  # Finding the standalone server again also restarts what died.
            return ServerAway(error.message)
        server = versions.Version.parse(headers.get(versions.VERSION_HEADER.lower()))
        if server and versions.Version().is_newer_than(server) and _may_be_new(status, error):
            older = f"The server is Skybus {server.release}, and this client is {versions.RELEASE}."
            error.hint = f"{error.hint or ''}\n{older} If this is new, upgrade the server.".strip()
        return error

    def _json(self, content: bytes) -> Json:
        try:
            answer: Json = json.loads(content)
        except ValueError:
            raise self._stranger("something other than JSON") from None
        return answer

    def _stranger(self, answer: str) -> SkybusError:
        return SkybusError(
            f"{self.gateway.endpoint} answered with {answer}.",
            "Check that this is the address of a Skybus gateway.",
        )


def _in_query(value: object) -> object:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.3f}s"
    return str(value).lower() if isinstance(value, bool) else value


def _may_be_new(status: int, error: SkybusError) -> bool:
    """A route, an option or a key of a task file that an older server would not know."""
    is_no_route = status == 404 and "/openapi.json" in (error.hint or "")
    return is_no_route or error.code in ("invalid", "invalid-task", "unsupported")


def segment(name: object) -> str:
    """One part of a path, whatever characters it has."""
    text = str(name)
    if not text.strip(".") or "/" in text:
        raise InvalidRequestError(f"{text!r} is not a valid name.")
    return quote(text, safe="", errors="replace")


def checked_endpoint(endpoint: str) -> str:
    try:
        url = urlsplit(endpoint)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not endpoint.isascii() or any(mark in endpoint for mark in " @?#"):
        raise InvalidRequestError(
            "The endpoint is not a plain http:// or https:// address.",
            "SKYBUS_ENDPOINT and `api login -e` take one like https://skybus.example.com.",
        )
    return endpoint


def remote_gateway(endpoint: str, token: str | None) -> Gateway:
    endpoint, token = checked_endpoint(endpoint), (token or "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise AccessError(
            f"There is no usable token for {endpoint}.",
            f"Run `skybus api login -e {endpoint}`, or set SKYBUS_TOKEN.",
        )
    return Gateway(endpoint, token)


def _connection(gateway: Gateway, url: SplitResult, proxy: SplitResult | None) -> HTTPConnection:
    peer = f"{proxy.hostname}:{proxy.port or 80}" if proxy else url.netloc
    if url.scheme == "http":
        return HTTPConnection(peer)
    from http.client import HTTPSConnection

    from skybus._trust import context_for

    connection = HTTPSConnection(peer, context=context_for(gateway.certificate))
    if proxy:
        connection.set_tunnel(url.netloc, headers=proxy_headers(proxy))
    return connection
