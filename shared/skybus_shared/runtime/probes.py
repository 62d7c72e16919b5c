"""The health and metrics routes that every process serves."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NoReturn, Protocol

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from skybus_shared.runtime.metrics import LOOP_LAG

log = logging.getLogger(__name__)

_GAUGE_SECONDS = 4
_TICK_SECONDS = 1


class Runnable(Protocol):
    """A service, or the load balancer."""

    @property
    def name(self) -> str: ...

    @property
    def api(self) -> Starlette | None: ...

    def running(self) -> AbstractAsyncContextManager[None]: ...

    async def trouble(self) -> str | None: ...


def probe_routes(services: Sequence[Runnable], *, with_metrics: bool = True) -> list[Route]:
    reading: asyncio.Future[list[None]] | None = None

    async def alive(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(_: Request) -> Response:
        troubles = await asyncio.gather(*(service.trouble() for service in services))
        states = {s.name: trouble or "ok" for s, trouble in zip(services, troubles, strict=True)}
        status, code = ("not ready", 503) if any(troubles) else ("ok", 200)
        return JSONResponse({"status": status, "services": states}, code)

    async def metrics(_: Request) -> Response:
        """Scrapes that overlap share a reading: they need no token, and connections are few."""
        nonlocal reading
        if reading is None or reading.done():
            reading = asyncio.gather(*map(_read_gauges, services))
        await asyncio.shield(reading)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    health = [Route("/healthz", alive), Route("/readyz", ready)]
    return [*health, Route("/metrics", metrics)] if with_metrics else health


async def _read_gauges(service: Runnable) -> None:
    """A scrape matters most during an outage, so it answers with the last values then.

    They take turns, or each would keep a connection to Postgres open for itself.
    """
    deadline = asyncio.get_running_loop().time() + _GAUGE_SECONDS
    for read in service.trouble, *getattr(service, "gauges", ()):
        try:
            async with asyncio.timeout_at(deadline):
                await read()
        except Exception as error:
            log.warning("Some gauges keep their last values: %r", error)


async def measure_loop_lag() -> NoReturn:
    while True:
        due = time.perf_counter() + _TICK_SECONDS
        await asyncio.sleep(_TICK_SECONDS)
        LOOP_LAG.observe(max(time.perf_counter() - due, 0))
