"""The health and metrics routes that every process serves."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


class Runnable(Protocol):
    """A service, or the load balancer."""

    @property
    def name(self) -> str: ...

    @property
    def api(self) -> Starlette | None: ...

    def running(self) -> AbstractAsyncContextManager[None]: ...

    async def trouble(self) -> str | None: ...


def probe_routes(services: Sequence[Runnable]) -> list[Route]:
    async def alive(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(_: Request) -> Response:
        troubles = await asyncio.gather(*(service.trouble() for service in services))
        states = {s.name: trouble or "ok" for s, trouble in zip(services, troubles, strict=True)}
        status, code = ("not ready", 503) if any(troubles) else ("ok", 200)
        return JSONResponse({"status": status, "services": states}, code)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", metrics)]
