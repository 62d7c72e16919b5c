"""HTTP callers that cost little, since they share the cores with what they measure."""

import json
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from typing import TypeVar
from urllib.parse import urlsplit

from benchmarks.harness.figures import Failed

Result = TypeVar("Result")


class Caller:
    """One connection, which is kept alive."""

    def __init__(self, endpoint: str, headers: Mapping[str, str]) -> None:
        self._connection = HTTPConnection(urlsplit(endpoint).netloc, timeout=120)
        self._headers = dict(headers)
        self.last_headers: Mapping[str, str] = {}

    def call(self, method: str, path: str, body: object = None, *, expects: int = 200) -> bytes:
        headers, content = self._headers, None
        if body is not None:
            headers = headers | {"Content-Type": "application/json"}
            content = json.dumps(body).encode()
        self._connection.request(method, path, content, headers)
        answer = self._connection.getresponse()
        data, self.last_headers = answer.read(), answer.headers
        if answer.status != expects:
            raise Failed(f"{method} {path} gave {answer.status}: {data[:500]!r}")
        return data

    def close(self) -> None:
        self._connection.close()


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def side_by_side(
    connect: Callable[[], Caller], clients: int, work: Callable[[Caller], Result]
) -> list[Result]:
    def run(_: int) -> Result:
        with closing(connect()) as caller:
            return work(caller)

    with ThreadPoolExecutor(clients) as threads:
        return list(threads.map(run, range(clients)))


def closed_loop(
    connect: Callable[[], Caller], call: Callable[[Caller], object], clients: int, seconds: float
) -> tuple[int, float]:
    """Each client calls again once it has its answer. Returns the calls, and the time they took."""
    began = time.perf_counter()

    def keep_calling(caller: Caller) -> int:
        calls = 0
        while time.perf_counter() - began < seconds:
            call(caller)
            calls += 1
        return calls

    return sum(side_by_side(connect, clients, keep_calling)), time.perf_counter() - began
