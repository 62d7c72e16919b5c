"""Gives back the connections that a burst has left in a pool. Each is 3 MB in Postgres."""

import asyncio
from typing import Any

from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncEngine

IDLE_SECONDS = 40
_TIMER = "skybus.idle_timer"


def close_when_idle(engine: AsyncEngine, seconds: float = IDLE_SECONDS) -> None:
    """We close them, and not Postgres, which might do so just as one is taken. The pool replaces
    a closed one when it comes to it."""

    @event.listens_for(engine.sync_engine, "checkin")
    def start_timer(connection: Any, record: Any) -> None:
        if connection is not None:
            close = connection.driver_connection.terminate
            record.info[_TIMER] = asyncio.get_running_loop().call_later(seconds, close)

    @event.listens_for(engine.sync_engine, "checkout")
    def stop_timer(connection: Any, record: Any, *_: object) -> None:
        if timer := record.info.pop(_TIMER, None):
            timer.cancel()
