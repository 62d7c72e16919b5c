"""How uvicorn is set up, whether it serves a port or a job's connection over the bus."""

import asyncio

import uvicorn
from starlette.types import ASGIApp

from skybus_shared.runtime.limit_config import MAX_FRAME_KIB


def server_config(
    app: ASGIApp, protocol: type[asyncio.Protocol], *, idle_seconds: int
) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=protocol,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws_max_size=MAX_FRAME_KIB * 1024,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # A pong waits behind data that the client has not read.
        timeout_keep_alive=idle_seconds,
    )
    config.load()
    return config
